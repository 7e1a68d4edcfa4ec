"""Each subject's mean in a region."""

import numpy as np
import pandas as pd

from bidsbayes.group.stack import Stack


def subject_means(stack: Stack, places: np.ndarray) -> pd.DataFrame:
    """For each subject, the ``value`` that its own map averages over the ``voxels`` that it has at these places."""
    effects = stack.effects[:, places]
    counts = np.isfinite(effects).sum(axis=1)
    means = np.nansum(effects, axis=1, dtype=float) / np.where(counts, counts, np.nan)
    return pd.DataFrame({"voxels": counts, "value": means})
