"""What every group's result says of its cohort."""

from typing import Any

from bidsbayes.analyses.cohort.selector import Cohort
from bidsbayes.derivatives.folders import CohortFolder
from bidsbayes.derivatives.group_records import Scale
from bidsbayes.derivatives.store import Stage
from bidsbayes.io.files import write_table


def write_cohort(stage: Stage, saved: CohortFolder[Any], cohort: Cohort) -> None:
    """The table of people and visits, and that of who is left out."""
    write_table(stage(saved.file("visits")), cohort.table)
    write_table(stage(saved.file("excluded")), cohort.left_out)


def scales_of(cohort: Cohort) -> dict[str, Scale]:
    """The mean and sd of each continuous covariate, for a record."""
    return {name: Scale(Mean=mean, SD=sd) for name, (mean, sd) in cohort.design.scales.items()}
