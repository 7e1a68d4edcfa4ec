"""Nipype graphs, each with an ``inputnode`` and an ``outputnode``, and the functions that run them."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bidsbayes.analyses.configuration import GroupConfiguration, ParticipantConfiguration
from bidsbayes.workflows.levels import run_group, run_participant

if TYPE_CHECKING:
    from bidsbayes.workflows.anat import init_anat_wf
    from bidsbayes.workflows.first_level import init_first_level_wf
    from bidsbayes.workflows.group import init_group_wf

# Nipype would otherwise ask a server for its latest version, and wait for it on a node with no network.
os.environ.setdefault("NO_ET", "1")
os.environ.setdefault("NIPYPE_NO_ET", "1")

__all__ = [
    "GroupConfiguration",
    "ParticipantConfiguration",
    "init_anat_wf",
    "init_first_level_wf",
    "init_group_wf",
    "run_group",
    "run_participant",
]


def __getattr__(name: str) -> Any:
    """Nipype takes a second to import, which a dry run or a finished one does without."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{name.removeprefix('init_').removesuffix('_wf')}"), name)
