"""A search for the highest of a posterior's many peaks.

Climbs from random starts rarely reach the top, but high peaks lie near other high ones. So most climbs start near the
peaks found so far, and a climb ends early once it is bound for a known peak or is too slow to matter.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import solve_triangular

from bidsbayes.compute.threads import thread_map

Array = np.ndarray

# Climbs in a round know nothing of each other, so the number of threads does not change the result.
_ROUND = 6
_LONGEST_CLIMB = 150
# In nats, for the search and for the peaks that it reports.
_TOLERANCE = 0.03
_FINE_TOLERANCE = 1e-3
# In prior sds: the spread of random starts, and the distance within which a climb is bound for a known peak.
_SPREAD = 1.3
_SAME = 1.5
# A climb must promise to pass the peak of this rank.
_CONTENDERS = 12
# Peaks count as neighbours within this mean squared difference, in prior variances.
_NEIGHBOURS = 2.5
_MOVES = ("random", "shake", "kick", "redraw", "slide", "slide", "graft", "midpoint")
_WITH_MATE = ("graft", "midpoint")
_MATES = 30
_PATIENCE = 10
# In nats below the best peak: where others are as good, have no weight, and are still a sign of better ones.
_AS_GOOD = 3.0
_WEIGHTLESS = 8.0
_CLOSE = 30.0
_MOST_MIXED = 16
_MOST_REGIONS = 8


class Place(NamedTuple):
    """A place on a climb.

    Attributes
    ----------
    position : ndarray
        ``(size,)`` in prior standard deviations from the prior mean.
    height, evidence : float
        The log joint density, and Laplace's log evidence, in nats and each less a constant.
    remaining : float
        What a full step promises to gain, in nats.
    factor : ndarray
        The curvature's lower Cholesky factor. It may have further parameters after those of the position.
    """

    position: Array
    height: float
    evidence: float
    remaining: float
    factor: Array


class Landscape(Protocol):
    """A posterior over ``size`` parameters, whose prior is the standard normal."""

    size: int

    def ascend(self, position: Array, held: int | None = None) -> Iterator[Place]:
        """Ever higher places, starting with this one. There are none if the model fails there.

        A ``held`` parameter stays as it is, and the evidence is then that for its value.
        """


@dataclass(eq=False)
class Peak:
    """A summit.

    Attributes
    ----------
    origins : frozenset of int
        The given or random starts to which its first finding owes anything.
    found_twice : bool
        Whether a climb that owes nothing to those has reached it too.
    uses : int
        How many climbs have started near it.
    """

    place: Place
    origins: frozenset[int]
    found_twice: bool = False
    uses: int = 0


class _Start(NamedTuple):
    position: Array
    origins: frozenset[int] = frozenset()
    # The height that the climb must promise.
    bar: float = -np.inf
    is_random: bool = False


def _climb(landscape: Landscape, known: Array, tolerance: float, start: _Start) -> tuple[Place | None, int | None, int]:
    """A new peak, or else the index of a known one, or neither; and the number of steps."""
    heights: list[float] = []
    place = None
    with np.errstate(all="ignore"):
        for place in islice(landscape.ascend(start.position), _LONGEST_CLIMB):
            heights.append(place.height)
            if (same := _nearby(known, place.position)) is not None:
                return None, same, len(heights)
            gain = heights[-1] - heights[-4] if len(heights) > 3 else np.inf
            # Climbs slow down, and few gain more from here than this allows.
            if len(heights) > 5 and place.height + 3 * gain + 8 < start.bar:
                return None, None, len(heights)
            if min(gain, place.remaining) < tolerance:
                break
    return place, None, max(len(heights), 1)


def _nearby(known: Array, position: Array) -> int | None:
    distances = np.vecdot(known - position, known - position)
    return int(distances.argmin()) if len(known) and distances.min() < _SAME**2 else None


class PeakSearch:
    """The peaks found so far, and the steps that they cost.

    Parameters
    ----------
    parts : ndarray
        ``(P, size)`` masks of the parameters that work together, such as those of one source.
    """

    def __init__(self, landscape: Landscape, parts: Array, rng: np.random.Generator, n_threads: int | None) -> None:
        self._landscape = landscape
        self._parts = parts
        self._rng = rng
        self._n_threads = n_threads
        self.peaks: list[Peak] = []
        self.steps = self._origins = self._climbs = self._last_gain = self._random_climbs = 0
        self._random_ends: list[float] = []
        self._first_best = -np.inf

    @property
    def best(self) -> Peak:
        """The peak with the most evidence."""
        return max(self.peaks, key=lambda peak: peak.place.evidence)

    def climb_from(self, positions: Iterable[Array]) -> None:
        """Climb to the top from each of these."""
        self._run([_Start(position, self._new_origin()) for position in positions])

    def climb_at_random(self, count: int) -> None:
        """Climb from draws of a widened prior."""
        for done in range(0, count, _ROUND):
            self._run([self._random_start(-np.inf) for _ in range(min(_ROUND, count - done))])

    def explore(self, limit: int) -> None:
        """Climb from near the best peaks, until nothing more is likely or the steps reach the limit."""
        if self.peaks and self._first_best == -np.inf:
            self._first_best = self.best.place.evidence
        while self.peaks and self.steps < limit:
            if self._settled():
                # The last small steps can change which peak is the best.
                self._polish()
                if self._settled():
                    return
            self._run(self._next_starts())

    def leaders(self, count: int, depth: float = np.inf) -> list[Peak]:
        """The best peak of each of the best regions, down to this many nats below the first."""
        found: list[Peak] = []
        for peak in self._within(depth):
            offsets = [peak.place.position - other.place.position for other in found]
            if len(found) < count and all(np.mean(offset**2) > _NEIGHBOURS for offset in offsets):
                found.append(peak)
        return found

    def summits(self) -> tuple[list[Peak], bool]:
        """The peaks that the posterior mixes, best first, and whether they are rivals that the search cannot rank.

        Until the best has been found twice, unseen peaks may beat it by as much as it beat those of the first starts,
        and by more after a lucky start. The best peaks of other regions within that reach stand in for them.
        """
        self._polish()
        rivals = self.leaders(_MOST_REGIONS, max(self.best.place.evidence - self._first_best, _CLOSE))
        if self.best.found_twice or len(rivals) < 2:
            return self._within(_WEIGHTLESS)[:_MOST_MIXED], False
        return rivals, True

    def _within(self, depth: float) -> list[Peak]:
        lowest = self.best.place.evidence - depth if self.peaks else 0
        return sorted((p for p in self.peaks if p.place.evidence >= lowest), key=lambda peak: -peak.place.evidence)

    def _polish(self) -> None:
        """Climb the best peaks to their very tops. Some then prove to be one."""
        chosen = self._within(_WEIGHTLESS)[:_MOST_MIXED]
        climb = partial(_climb, self._landscape, np.zeros((0, self._landscape.size)), _FINE_TOLERANCE)
        ends = thread_map(climb, [_Start(peak.place.position) for peak in chosen], self._n_threads)
        kept: list[Peak] = []
        for peak, (place, _, steps) in zip(chosen, ends, strict=True):
            self.steps += steps
            peak.place = place or peak.place
            same = _nearby(self._positions(kept), peak.place.position)
            if same is None:
                kept.append(peak)
            else:
                kept[same].found_twice |= peak.found_twice or kept[same].origins.isdisjoint(peak.origins)
        self.peaks = kept + [peak for peak in self.peaks if peak not in chosen]

    def _settled(self) -> bool:
        """The best must have stood the longer, the more rarely random starts reach it and the more rivals it has."""
        best = self.best
        hits = sum(evidence > best.place.evidence - _AS_GOOD for evidence in self._random_ends)
        waited = self._climbs - self._last_gain
        if not best.found_twice or hits < 2:
            return False
        return waited > _PATIENCE * max(self._random_climbs / (hits - 1), len(self._within(_CLOSE)))

    def _new_origin(self) -> frozenset[int]:
        self._origins += 1
        return frozenset([self._origins])

    def _random_start(self, bar: float) -> _Start:
        spread = _SPREAD * self._rng.uniform(0.3, 1)
        return _Start(self._rng.normal(0, spread, self._landscape.size), self._new_origin(), bar, is_random=True)

    def _positions(self, peaks: list[Peak]) -> Array:
        return np.reshape([peak.place.position for peak in peaks], (-1, self._landscape.size))

    def _next_starts(self) -> list[_Start]:
        """Peaks share the starts by their rank, and less for each higher neighbour, so that no one region gets all.

        The rank is by height, which leads to the best evidence sooner than the evidence itself does.
        """
        self.peaks.sort(key=lambda peak: -peak.place.height)
        positions = self._positions(self.peaks)
        starts = []
        lengths = np.vecdot(positions, positions)
        close = lengths[:, None] + lengths - 2 * positions @ positions.T < _NEIGHBOURS * self._landscape.size
        shares = 1 / (np.arange(len(positions)) + 3) / (1 + np.tril(close, -1).sum(axis=1))
        mates = np.argsort(-shares)[:_MATES]
        bar = self.peaks[_CONTENDERS].place.height if len(self.peaks) > _CONTENDERS else -np.inf
        for move in self._rng.choice(_MOVES, _ROUND):
            if move == "random":
                starts.append(self._random_start(bar))
                continue
            parent = self.peaks[np.argmax(shares / [peak.uses + 1 for peak in self.peaks])]
            parent.uses += 1
            mate = self.peaks[self._rng.choice(mates)] if move in _WITH_MATE else parent
            position = self._moved(move, parent.place, mate.place.position)
            starts.append(_Start(position, parent.origins | mate.origins, min(bar, parent.place.height)))
        return starts

    def _moved(self, move: str, place: Place, mate: Array) -> Array:
        rng = self._rng
        position = place.position
        noise = rng.normal(size=len(position))
        match move:
            case "shake":
                return position + rng.uniform(0.4, 1.1) * noise
            case "kick":
                return position + 3 * noise * (rng.random(len(position)) < 0.12)
            case "redraw":
                return np.where(rng.choice(self._parts), 1.5 * noise, position)
            case "slide":
                # A widened draw of the peak's own posterior, which goes furthest along its ridges.
                draw = solve_triangular(place.factor, rng.normal(size=len(place.factor)), lower=True, trans="T")
                return position + rng.uniform(1.5, 4) * draw[: len(position)]
            case "graft":
                taken = self._parts[rng.random(len(self._parts)) < 0.4].any(axis=0)
                return np.where(taken, mate, position) + 0.2 * noise
            case _:
                return (position + mate) / 2 + 0.3 * noise

    def _run(self, starts: list[_Start]) -> None:
        climb = partial(_climb, self._landscape, self._positions(self.peaks), _TOLERANCE)
        ends = thread_map(climb, starts, self._n_threads)
        for start, (place, known, steps) in zip(starts, ends, strict=True):
            self.steps += steps
            self._climbs += 1
            self._random_climbs += start.is_random
            if place:
                peak = self._entered(place, start.origins)
            elif known is not None:
                peak = self.peaks[known]
            else:
                continue
            peak.found_twice |= peak.origins.isdisjoint(start.origins)
            if start.is_random:
                self._random_ends.append(peak.place.evidence)

    def _entered(self, place: Place, origins: frozenset[int]) -> Peak:
        if (same := _nearby(self._positions(self.peaks), place.position)) is not None:
            return self.peaks[same]
        if not self.peaks or place.evidence > self.best.place.evidence + 1:
            self._last_gain = self._climbs
        self.peaks.append(Peak(place, origins))
        return self.peaks[-1]
