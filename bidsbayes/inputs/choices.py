"""The named options and the limits of size. Light enough for ``--help`` to import."""

from typing import Literal

PriorName = Literal["adaptive", "tissue", "laplacian", "global", "flat"]
PpmName = Literal["protected", "gaussian"]
HrfName = Literal["canonical", "derivative", "dispersion", "fir"]
Scaling = Literal["voxel", "brain"]
BadScanRule = Literal["censor", "keep-outliers", "keep"]
RESPONSES = {
    "canonical": "spm",
    "derivative": "spm + derivative",
    "dispersion": "spm + derivative + dispersion",
    "fir": "fir",
}

EventUnits = Literal["seconds", "scans", "milliseconds", "millisecond-durations"]
RepeatedEvents = Literal["once", "drop", "keep"]

FigureFormat = Literal["svg", "pdf", "png"]

Conventions = Literal["default", "spm"]
Inference = Literal["vb", "mcmc"]
DEFAULT_DRAWS = 2000

MAX_AR_ORDER = 12
MAX_CONDITIONS = 100
MAX_TRIALS = 5000
MAX_COLUMNS = 1000
MAX_SCANS = 20_000
MAX_VERTICES = 1_000_000
MAX_GRID_VOXELS = 2**26
MAX_SERIES_VALUES = 2**32
MAX_REGIONS = 32
MAX_MODELS = 1024
MAX_DCM_PARAMETERS = 1500
MAX_GROUP_COLUMNS = 120
MAX_NODES = 100
MAX_COMPARED = 32
MAX_PEB_EFFECTS = 6000
MAX_ATLAS_REGIONS = 1200
FEWEST_DRAWS = 200
MAX_DRAWS = 100_000
