"""Three populations in each source, joined with conduction delays (David et al. 2006, NeuroImage 30:1255)."""

from typing import Any, NamedTuple

import numpy as np

from bidsbayes.compute.jit import inlined, kernel
from bidsbayes.compute.lanes import WIDTH, exp, load, store

Array = np.ndarray

# The delay within a source is one step, so every input to a step is known.
STEP = 0.002
STELLATE = 0
PYRAMIDAL = 1
INTERNEURONS = 2
_SHORTEST = 0.003


class Circuit(NamedTuple):
    """A batch of B networks of n sources and L links, in seconds and mV. The batch is the last axis.

    Attributes
    ----------
    ascending, descending : ndarray
        ``(L, B)`` forward plus lateral, and backward plus lateral, strengths.
    delays : ndarray
        ``(L, B)``. Any under 3 ms counts as that, but a link from a source to itself takes 2 ms.
    drive : ndarray
        ``(n, B)``.
    gains, times : ndarray
        ``(2, n, B)`` of excitatory and inhibitory synapses.
    intrinsic : ndarray
        ``(4, B)`` the strengths within a source.
    sigmoid, bump : ndarray
        ``(2, B)`` the sigmoid's slope and threshold, and the input's time and width.
    readout : ndarray
        ``(3, B)`` the weights of stellate cells, pyramidal cells and interneurons in a source's signal.
    """

    ascending: Array
    descending: Array
    delays: Array
    drive: Array
    gains: Array
    times: Array
    intrinsic: Array
    sigmoid: Array
    bump: Array
    readout: Array

    def table(self) -> Array:
        """The parts' rows in turn, ``(rows, B)``."""
        return np.concatenate([part.reshape(-1, self.drive.shape[1]) for part in self])


def potentials(table: Array, links: Array, n_sources: int, times: Array) -> Array:
    """Each source's signal ``(n, T, B)`` for a circuit's table, at rest until time zero.

    ``links`` (L, 2) are sources and targets. Networks are solved eight at a time, so B is best a multiple of that.
    """
    return _solve(table, links, n_sources, np.maximum(times, 0) / STEP)[..., : table.shape[1]]


@inlined
def _synapse(x: Any, v: Any, rate: Any, first: Any, middle: Any, last: Any) -> tuple[Any, Any]:
    """A Runge-Kutta step of ``x'' = rate (force - 2 x' - rate x)``, given the force at its start, middle and end."""
    h = STEP
    a1 = rate * (first - 2 * v - rate * x)
    v2 = v + h / 2 * a1
    a2 = rate * (middle - 2 * v2 - rate * (x + h / 2 * v))
    v3 = v + h / 2 * a2
    a3 = rate * (middle - 2 * v3 - rate * (x + h / 2 * v2))
    v4 = v + h * a3
    a4 = rate * (last - 2 * v4 - rate * (x + h * v3))
    return x + h / 6 * (v + 2 * v2 + 2 * v3 + v4), v + h / 6 * (a1 + 2 * a2 + 2 * a3 + a4)


@inlined
def _cubic(s: float) -> tuple[float, float, float, float]:
    """Lagrange's weights at ``s``, on values at -1, 0, 1 and 2."""
    return -s * (s - 1) * (s - 2) / 6, (s * s - 1) * (s - 2) / 2, -s * (s + 1) * (s - 2) / 2, s * (s * s - 1) / 6


@kernel
def _rows(count: int) -> Array:
    """Zeros ``(count, lanes)``, with each row in one line of the cache."""
    spare = np.zeros((count + 1) * WIDTH)
    first = -np.int64(spare.ctypes.data // 8) % WIDTH
    return spare[first : first + count * WIDTH].reshape(count, WIDTH)


@kernel
def _step_weights(gains: Array, times: Array) -> Array:
    """A step is linear. For each kind of synapse, six rows of weights give its next potential, and six its slope.

    They apply to the potential, the slope, and the force at the last four steps, oldest first. The force in the middle
    of the step is interpolated from those.
    """
    weights = _rows(12 * len(gains))
    between = (0.0, 0.0, *_cubic(1.5))
    for kind in range(len(gains)):
        gain = load(gains, kind)
        rate = 1 / load(times, kind)
        for k in range(6):
            forces = gain * (k == 4), gain * between[k], gain * (k == 5)
            x, v = _synapse(0 * gain + (k == 0), 0 * gain + (k == 1), rate, forces[0], forces[1], forces[2])
            store(weights, 12 * kind + k, x)
            store(weights, 12 * kind + 6 + k, v)
    return weights


@kernel
def _delay_taps(delays: Array, links: Array, longest: int) -> tuple[Array, Array, Array]:
    """Weights on the stored firing round each link's delay, over a span of steps that serves all the lanes.

    Returns how many steps ago each span starts (L,), where its rows of weights start (L + 1,), and those rows.
    """
    lags = np.empty(delays.shape)
    wholes = np.empty(delays.shape, np.int64)
    oldest = np.zeros(len(links), np.int64)
    starts = np.zeros(len(links) + 1, np.int64)
    for link in range(len(links)):
        least = longest + 3
        for lane in range(WIDTH):
            lag = min(delays[link, lane] / STEP, longest) if delays[link, lane] > _SHORTEST else _SHORTEST / STEP
            lags[link, lane] = 1 if links[link, 0] == links[link, 1] else lag
            # The newest firing is one step old.
            wholes[link, lane] = max(np.ceil(lags[link, lane]), 3)
            oldest[link] = max(oldest[link], wholes[link, lane] + 1)
            least = min(least, wholes[link, lane])
        starts[link + 1] = starts[link] + oldest[link] - least + 3
    taps = _rows(starts[-1])
    for link in range(len(links)):
        for lane in range(WIDTH):
            first = starts[link] + oldest[link] - wholes[link, lane] - 1
            for tap, weight in enumerate(_cubic(wholes[link, lane] - lags[link, lane])):
                taps[first + tap, lane] = weight
    return oldest, starts, taps


@inlined
def _advance(state: Array, synapse: int, weights: Array, kind: int, force: Any) -> Any:
    """Step a synapse, whose five rows hold its potential, slope and last three forces. Returns its new potential."""
    row = 5 * synapse
    at = 12 * kind
    x = load(weights, at + 5) * force
    v = load(weights, at + 11) * force
    for k in range(5):
        value = load(state, row + k)
        x = x + load(weights, at + k) * value
        v = v + load(weights, at + 6 + k) * value
        if k > 2:
            store(state, row + k - 1, value)
    store(state, row, x)
    store(state, row + 1, v)
    store(state, row + 4, force)
    return x


@kernel
def _solve(table: Array, links: Array, n: int, places: Array) -> Array:
    """``places`` are times in steps."""
    n_links = len(links)
    n_steps = int(places.max()) + 3
    n_groups = -(-table.shape[1] // WIDTH)
    descending = n_links
    delays = 2 * n_links
    drive = 3 * n_links
    gains = drive + n
    times = drive + 3 * n
    intrinsic = drive + 5 * n
    sigmoid = intrinsic + 4
    bump = intrinsic + 6
    readout = intrinsic + 8
    found = np.empty((n, len(places), n_groups * WIDTH))
    own = _rows(len(table))
    # Each source's past, after as long again at rest.
    past = n_steps + 3
    history = _rows(2 * n * past)
    signal = _rows(2 * n * past)
    for group in range(n_groups):
        for row in range(len(table)):
            for lane in range(WIDTH):
                own[row, lane] = table[row, min(group * WIDTH + lane, table.shape[1] - 1)]
        weights = _step_weights(own[gains:times], own[times:intrinsic])
        oldest, starts, taps = _delay_taps(own[delays:drive], links, n_steps)
        slope = load(own, sigmoid)
        threshold = load(own, sigmoid + 1)
        resting = 1 / (1 + exp(slope * threshold))
        state = _rows(20 * n)
        arriving = _rows(2 * n)
        potential = _rows(3 * n)
        firing = _rows(3 * n)
        for now in range(-2, n_steps):
            distance = (now * STEP - load(own, bump)) / load(own, bump + 1)
            pulse = 64 * exp(max(-0.5 * distance * distance, -50.0))
            for i in range(n):
                store(arriving, 2 * i, pulse * load(own, drive + i))
                store(arriving, 2 * i + 1, 0 * pulse)
            if now <= 0:
                for i in range(n):
                    store(state, 20 * i + 4 + now, load(arriving, 2 * i))
                continue
            for link in range(n_links):
                at = (2 * links[link, 0] + 1) * past + now - oldest[link] - starts[link]
                arrived = 0 * pulse
                for tap in range(starts[link], starts[link + 1]):
                    arrived = arrived + load(taps, tap) * load(history, at + tap)
                row = 2 * links[link, 1]
                store(arriving, row, load(arriving, row) + load(own, link) * arrived)
                store(arriving, row + 1, load(arriving, row + 1) + load(own, descending + link) * arrived)
            for i in range(n):
                up = load(arriving, 2 * i)
                down = load(arriving, 2 * i + 1)
                output = load(firing, 3 * i + PYRAMIDAL)
                stellate = _advance(state, 4 * i, weights, i, up + load(own, intrinsic) * output)
                interneurons = _advance(state, 4 * i + 1, weights, i, down + load(own, intrinsic + 2) * output)
                excitation = down + load(own, intrinsic + 1) * load(firing, 3 * i + STELLATE)
                inhibition = load(own, intrinsic + 3) * load(firing, 3 * i + INTERNEURONS)
                pyramidal = _advance(state, 4 * i + 2, weights, i, excitation)
                pyramidal = pyramidal - _advance(state, 4 * i + 3, weights, n + i, inhibition)
                store(potential, 3 * i + STELLATE, stellate)
                store(potential, 3 * i + PYRAMIDAL, pyramidal)
                store(potential, 3 * i + INTERNEURONS, interneurons)
                seen = load(own, readout + STELLATE) * stellate + load(own, readout + PYRAMIDAL) * pyramidal
                store(signal, (2 * i + 1) * past + now, seen + load(own, readout + INTERNEURONS) * interneurons)
            for row in range(3 * n):
                store(firing, row, 1 / (1 + exp(slope * (threshold - load(potential, row)))) - resting)
            for i in range(n):
                store(history, (2 * i + 1) * past + now, load(firing, 3 * i + PYRAMIDAL))
        for sample, place in enumerate(places):
            shares = _cubic(place - int(place))
            for i in range(n):
                at = (2 * i + 1) * past + int(place) - 1
                between = 0 * resting
                for tap in range(4):
                    between = between + shares[tap] * load(signal, at + tap)
                store(found, (i * len(places) + sample) * n_groups + group, between)
    return found
