"""Where data lie: the places of a domain, the graph that joins them, and the regions that group them."""

from bidsbayes.geometry.domain import Domain
from bidsbayes.geometry.graph import Graph, VoxelGraph
from bidsbayes.geometry.grid import MaskedGrid, common_grid
from bidsbayes.geometry.parcels import Parcels
from bidsbayes.geometry.surface import SurfaceGrid

__all__ = ["Domain", "Graph", "MaskedGrid", "Parcels", "SurfaceGrid", "VoxelGraph", "common_grid"]
