"""Other settings for saved group maps. The subjects' saved maps are pooled again, and no time series is read."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bidsbayes.analyses.configuration import GroupConfiguration, PpmConfiguration
from bidsbayes.analyses.group.level import Analysis, GroupLevel, with_changes
from bidsbayes.analyses.group.plan import GroupPlan
from bidsbayes.derivatives.commands import saved_command
from bidsbayes.derivatives.folders import GroupFolder
from bidsbayes.derivatives.subject_maps import fingerprints
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.files import digest, load_table

logger = logging.getLogger(__name__)


def plan_group_remaps(
    configuration: PpmConfiguration, groups: Sequence[GroupFolder], changes: Mapping[str, Any], *, needed: bool
) -> list[GroupPlan]:
    """The plans of saved analyses, with these changes. Unless they are ``needed``, outdated ones are skipped."""
    planned: dict[str, list[Analysis]] = {}
    plans = []
    for saved in groups:
        try:
            if changes.get("prior") == "tissue":
                raise InputError("The tissue prior is for single subjects.")
            plans.append(_plan_again(configuration, saved, planned))
        except InputError as error:
            if needed:
                raise
            logger.warning(f"the group's {saved.stem} is left as it is. {error}")
    return [with_changes(plan, changes) for plan in plans]


def _plan_again(configuration: PpmConfiguration, saved: GroupFolder, planned: dict[str, list[Analysis]]) -> GroupPlan:
    command = saved_command(saved)
    if command is None:
        raise InputError(f"The log does not say which command made {saved.folder}. Run the group level again.")
    key = digest(command.Arguments)
    if key not in planned:
        place: dict[str, Any] = {"out_dir": configuration.out_dir, "name": configuration.name}
        planned[key] = GroupLevel(GroupConfiguration(**command.Arguments, **place)).plan()
    for plan in planned[key]:
        if isinstance(plan, GroupPlan) and plan.entities == saved.entities and _is_as_saved(plan, saved):
            return plan
    raise InputError(f"The subjects or covariates of {saved.folder} have changed. Run the group level again.")


def _is_as_saved(plan: GroupPlan, saved: GroupFolder) -> bool:
    people = load_table(saved.file("subjects"), text=["subject", "site"])
    then = load_table(saved.file("design")).to_numpy()
    now = plan.cohort.design.matrix.to_numpy()
    return (
        list(people["subject"]) == [*map(str, plan.cohort.people)]
        and list(people["site"]) == (plan.cohort.sites or list(people["site"]))
        and saved.record().Subjects == fingerprints(result for _, result in plan.results)
        and then.shape == now.shape
        and np.allclose(then, now, rtol=1e-4, atol=1e-9)
    )
