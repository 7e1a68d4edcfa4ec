"""The first-level GLM: designs, AR noise, contrasts and posterior probability maps."""

from bidsbayes.glm.any_effect import AnyEffect
from bidsbayes.glm.bad_scans import BadScans, find_bad_scans
from bidsbayes.glm.comparison import compare_designs
from bidsbayes.glm.design import Design, make_design
from bidsbayes.glm.fit import GlmFit, fit_glm
from bidsbayes.glm.observer import ideal_observer
from bidsbayes.glm.ppi import with_ppi
from bidsbayes.glm.ppm import ContrastMaps, VoxelClass
from bidsbayes.glm.region import RegionEffect
from bidsbayes.glm.single_trials import SingleTrials, fit_single_trials

__all__ = [
    "AnyEffect",
    "BadScans",
    "ContrastMaps",
    "Design",
    "GlmFit",
    "RegionEffect",
    "SingleTrials",
    "VoxelClass",
    "compare_designs",
    "find_bad_scans",
    "fit_glm",
    "fit_single_trials",
    "ideal_observer",
    "make_design",
    "with_ppi",
]
