"""The group level: subjects within sites."""

from bidsbayes.group.fit import GroupFit, GroupMaps, fit_group
from bidsbayes.group.regional import RegionalMaps

__all__ = ["GroupFit", "GroupMaps", "RegionalMaps", "fit_group"]
