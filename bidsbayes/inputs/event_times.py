"""Signs that the times of events are not what they claim to be. Each is a guess, which an option can overrule."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

# A response has died away after this long, so a run has no need to last longer than that after its last event.
_USUAL_TAIL_SECONDS = 32.0
_FEWEST_ONSETS = 3


@dataclass(frozen=True, eq=False)
class EventSpan:
    """Where a table's events lie: their distinct ``onsets`` in rising order, and the ``end`` of the last one."""

    onsets: np.ndarray
    end: float

    @classmethod
    def from_timing(cls, timing: pd.DataFrame) -> EventSpan:
        """From ``onset`` and ``duration``, of which at least one onset is known."""
        timed = timing.dropna(subset="onset")
        ends = timed["onset"] + timed["duration"].fillna(0).clip(lower=0)
        return cls(np.unique(timed["onset"]), float(ends.max()))

    def look_like_scans(self, n_scans: int, repetition_time: float) -> bool:
        """Whether the events would fill the run if their times counted scans, and do not as seconds."""
        # A few events may end early by chance, and fractions of a scan are unusual.
        least_share = 0.6 if len(self.onsets) >= 8 and _are_whole(self.onsets) else 0.7
        if len(self.onsets) < _FEWEST_ONSETS or not least_share * n_scans <= self.end <= 1.05 * n_scans:
            return False
        in_scans = self.onsets / repetition_time
        if _are_whole(in_scans) and not _are_whole(self.onsets):
            # Fractional times that all fall on the start of a scan are seconds.
            return False
        run_seconds = n_scans * repetition_time
        end_early = self.end < 0.7 * run_seconds and run_seconds - self.end > 1.25 * _USUAL_TAIL_SECONDS
        end_late = np.mean(self.onsets >= run_seconds) > 0.1
        return bool(end_early or end_late)

    def are_crammed(self, run_seconds: float) -> bool:
        """Whether many events all lie in the run's first moments, as times in minutes do."""
        return len(self.onsets) > _FEWEST_ONSETS and self.end < min(0.05 * run_seconds, _USUAL_TAIL_SECONDS)

    def fit_better(self, other_seconds: float, run_seconds: float) -> bool:
        """Whether the events do not fit a run of ``run_seconds``, and do fit one of the other length."""
        if len(self.onsets) < _FEWEST_ONSETS or self.onsets[-1] >= other_seconds:
            return False
        if self.onsets[-1] >= run_seconds:
            return self.end > 0.7 * other_seconds
        tail = run_seconds - self.end
        return tail > max(_USUAL_TAIL_SECONDS, 0.1 * run_seconds) and other_seconds - self.end < 0.6 * tail


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(np.allclose(numbers, np.rint(numbers), rtol=0, atol=1e-3))


def durations_look_like_milliseconds(timing: pd.DataFrame, run_seconds: float) -> bool:
    """Whether one condition's events outlast the run, or are long and each run over the next ones."""
    durations = timing["duration"].to_numpy()
    if durations.max(initial=0) > 2 * run_seconds:
        return True
    gaps = np.diff(np.unique(timing["onset"]))
    return len(gaps) >= _FEWEST_ONSETS and bool(np.median(durations) >= max(50, 2 * np.median(gaps)))


def crowded_onsets(onsets: pd.Series) -> list[float]:
    """Onsets that far more rows share than is usual in their table, as placeholders for unknown times do."""
    values, counts = np.unique(onsets.dropna(), return_counts=True)
    if counts.max(initial=0) < 3:
        return []
    others = np.sort(counts)[:-1]
    usual = np.median(others) if len(others) else 1
    at_start = (values <= 0) & (counts >= 3 * usual)
    elsewhere = counts >= 5 * usual
    if elsewhere.sum() > 2:
        # Many such onsets are blocks that list each of their stimuli.
        return values[at_start & (counts > 2 * np.median(counts[elsewhere]))].tolist()
    return values[at_start | elsewhere].tolist()
