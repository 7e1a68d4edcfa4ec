"""Nipype interfaces. Each is a thin wrapper round a function in ``bidsbayes.analyses``."""

import os

# Nipype would otherwise ask a server for its latest version, and wait for it on a node with no network.
os.environ.setdefault("NO_ET", "1")
os.environ.setdefault("NIPYPE_NO_ET", "1")

from bidsbayes.interfaces.anat import PreprocessRun, Segment
from bidsbayes.interfaces.dcm import ExtractRegions, FitDcm, FitEvoked, FitPeb
from bidsbayes.interfaces.glm import BuildDesign, FitRun, MapContrast, PoolRuns
from bidsbayes.interfaces.group import FitGroup, SelectModels
from bidsbayes.interfaces.group_level import GroupReport, PlanGroup, RunGroupAnalysis
from bidsbayes.interfaces.outputs import CompareModels, PublishDcm, PublishFit, SubjectReport, TakeSnapshot

__all__ = [
    "BuildDesign",
    "CompareModels",
    "ExtractRegions",
    "FitDcm",
    "FitEvoked",
    "FitGroup",
    "FitPeb",
    "FitRun",
    "GroupReport",
    "MapContrast",
    "PlanGroup",
    "PoolRuns",
    "PreprocessRun",
    "PublishDcm",
    "PublishFit",
    "RunGroupAnalysis",
    "Segment",
    "SelectModels",
    "SubjectReport",
    "TakeSnapshot",
]
