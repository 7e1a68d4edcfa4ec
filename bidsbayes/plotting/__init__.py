"""Figures of results. Each function returns a matplotlib ``Figure``, and none uses pyplot or changes its settings."""

from bidsbayes.plotting.dcm import plot_parameters
from bidsbayes.plotting.network import plot_network
from bidsbayes.plotting.ppm import plot_ppm
from bidsbayes.plotting.regions import plot_region_values, plot_regions
from bidsbayes.plotting.responses import plot_response_curves
from bidsbayes.plotting.time_courses import plot_time_course

__all__ = [
    "plot_network",
    "plot_parameters",
    "plot_ppm",
    "plot_region_values",
    "plot_regions",
    "plot_response_curves",
    "plot_time_course",
]
