"""People who are given to an interface as lists of files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from nipype.interfaces.base import traits

from bidsbayes.analyses.cohort.results import Results
from bidsbayes.analyses.cohort.selector import Cohort
from bidsbayes.derivatives.subject_maps import SavedMaps
from bidsbayes.inputs.errors import InputError
from bidsbayes.interfaces.base import StepInputSpec


class PeopleInputSpec(StepInputSpec):
    sites = traits.List(traits.Str, desc="each person's site")
    seed = traits.Int(0, usedefault=True)


def people_of(
    files: Sequence[Mapping[str, Path]], design: pd.DataFrame | None, sites: Sequence[str] | None
) -> tuple[Cohort, Results]:
    """A cohort, numbered from one, and each person's named files as saved results. With no design there is a mean."""
    design = pd.DataFrame({"mean": [1.0] * len(files)}) if design is None else design
    if len(design) != len(files) or (sites and len(sites) != len(files)):
        raise InputError(f"There are files of {len(files)} people. Give each one row of the design, and one site.")
    cohort = Cohort.from_design(design, sites)
    results = [
        (person, SavedMaps({"sub": person.label}, (), {name: [(path, None)] for name, path in own.items()}))
        for person, own in zip(cohort.people, files, strict=True)
    ]
    return cohort, results
