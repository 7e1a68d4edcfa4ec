"""The first-level GLM: designs, AR noise, contrasts and posterior probability maps."""

from bidsbayes.glm.any_effect import AnyEffect
from bidsbayes.glm.bad_scans import BadScans, find_bad_scans
from bidsbayes.glm.comparison import compare_designs
from bidsbayes.glm.design import Design, make_design
from bidsbayes.glm.fit import GlmFit, fit_glm
from bidsbayes.glm.observer import ideal_observer
from bidsbayes.glm.ppm import ContrastMaps, VoxelClass
from bidsbayes.glm.region import RegionEffect

__all__ = [
    "AnyEffect",
    "BadScans",
    "ContrastMaps",
    "Design",
    "GlmFit",
    "RegionEffect",
    "VoxelClass",
    "compare_designs",
    "find_bad_scans",
    "fit_glm",
    "ideal_observer",
    "make_design",
]
