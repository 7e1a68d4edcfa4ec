"""An ideal observer of a sequence, with a limited memory (Harrison et al. 2011, Front. Hum. Neurosci. 5:37)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsbayes.inputs.errors import InputError, listing

MEASURES = ("entropy", "surprise", "mutual_information", "mutual_surprise")
MAX_KINDS = 100


def ideal_observer(
    sequence: Sequence[object], half_life: float = np.inf, kinds: Sequence[object] | None = None
) -> pd.DataFrame:
    """Each trial's ``MEASURES`` in bits, from Dirichlet counts of the events and the transitions before it.

    Every count starts at one, and what a trial adds to it halves in ``half_life`` trials. ``mutual_surprise`` is how
    much less surprising the event is given the one before it. ``kinds`` are the possible events (default: those seen).

    Returns
    -------
    DataFrame
        One row for each trial, and one column for each measure.

    Examples
    --------
    >>> ideal_observer(events["trial_type"], half_life=4)["surprise"]
    """
    kinds = list(dict.fromkeys(sequence if kinds is None else kinds))
    if unknown := [event for event in dict.fromkeys(sequence) if event not in kinds]:
        raise InputError(f"the events {listing(unknown, 5)} are not among the possible ones, {listing(kinds)}.")
    if not half_life > 0 or len(kinds) > MAX_KINDS:
        raise InputError(f"an observer needs a positive half-life, and at most {MAX_KINDS} kinds of event.")
    seen = np.zeros(len(kinds))
    pairs = np.zeros((len(kinds), len(kinds)))
    kept = 0.5 ** (1 / half_life)
    rows = []
    previous = None
    for event in map(kinds.index, sequence):
        chances = (seen + 1) / (seen + 1).sum()
        joint = (pairs + 1) / (pairs + 1).sum()
        pointwise = np.log2(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))
        explained = 0.0 if previous is None else pointwise[previous, event]
        rows.append((-chances @ np.log2(chances), -np.log2(chances[event]), np.sum(joint * pointwise), explained))
        seen = kept * seen
        pairs = kept * pairs
        seen[event] += 1
        if previous is not None:
            pairs[previous, event] += 1
        previous = event
    return pd.DataFrame(rows, columns=list(MEASURES), dtype=float)
