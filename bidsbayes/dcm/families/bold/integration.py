"""The neural and haemodynamic equations, solved by fourth-order Runge-Kutta for eight parameter sets at once.

Steps end exactly where an input changes or a region is sampled. The states of a region are activity z, signal s,
flow f, ``w = volume^(1/8)`` and deoxyhaemoglobin q. With Grubb's exponent of 0.32 the outflow is then ``w^25``, which
needs only products.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bidsbayes.compute.jit import inlined, kernel
from bidsbayes.compute.lanes import WIDTH, exp, load, store
from bidsbayes.dcm.balloon import AUTOREGULATION, DECAY, EXTRACTION, TRANSIT_SECONDS
from bidsbayes.dcm.families.bold.parameters import SELF_INHIBITION_HZ, Matrices
from bidsbayes.dcm.inputs import Inputs

Array = np.ndarray

_LONGEST_STEP = 0.55
# A step spans at most this many time constants of the fastest process.
_REACH = 1.3
# Faster processes than this, in Hz, belong to parameters that no data support.
_FASTEST = 200.0
# Strong inhibition would drive the flow below zero, where the balloon model has no solution. A search may pass there.
_LEAST_FLOW = 0.02
_LOG_REMAINING = float(np.log(1 - EXTRACTION))


@dataclass(frozen=True, eq=False)
class Timeline:
    """The stops of one run: the seconds to each, the row of ``values`` until then, and what is sampled there.

    ``slots`` counts through a ``(scans, regions)`` array, and is -1 where an input changes.
    """

    gaps: Array
    rows: Array
    slots: Array
    values: Array
    shape: tuple[int, int]

    @classmethod
    def from_inputs(cls, inputs: Inputs, sample_times: Array) -> Timeline:
        """For ``(scans, regions)`` times. The states are at rest until the first input, or the first scan."""
        changes = inputs.times[inputs.times < sample_times.max()]
        times = np.concatenate([changes, sample_times.ravel()])
        order = np.argsort(times, kind="stable")
        slots = np.maximum(order - len(changes), -1)
        # Row 0 is for the time before any input.
        rows: Array = np.cumsum(slots < 0) - (slots < 0)
        values = np.vstack([0 * inputs.values[:1], inputs.values])
        return cls(np.diff(times[order], prepend=times.min()), rows, slots, values, sample_times.shape)


def integrate(matrices: Matrices, timeline: Timeline) -> tuple[Array, Array, Array]:
    """Activity, volume and deoxyhaemoglobin, each ``(B, scans, regions)``. All are NaN if the first set is unstable.

    All sets take the steps that the first one needs, so that their differences are smooth.
    """
    count = len(matrices.fixed)
    padded = np.minimum(np.arange(-(-count // WIDTH) * WIDTH), count - 1).reshape(-1, WIDTH)
    parts = [
        np.ascontiguousarray(np.moveaxis(part[padded], 1, -1))
        for part in (
            matrices.fixed,
            matrices.modulation,
            matrices.drive,
            matrices.gating,
            np.exp(-matrices.transit) / TRANSIT_SECONDS,
            DECAY * np.exp(matrices.decay)[:, None],
        )
    ]
    steps = np.zeros(len(timeline.gaps), np.int64)
    out = np.full((len(padded), 3, *timeline.shape, WIDTH), np.nan)
    for index, bundle in enumerate(zip(*parts, strict=True)):
        stops = (timeline.gaps, timeline.rows, timeline.slots, timeline.values)
        if not _integrate(*bundle, matrices.gates, *stops, steps, index == 0, out[index]):
            break
    activity, root, deoxyhaemoglobin = out.transpose(1, 0, 4, 2, 3).reshape(3, -1, *timeline.shape)[:, :count]
    return activity, np.square(np.square(np.square(root))), deoxyhaemoglobin


@inlined
def _set_rates(coupling: Array, gating: Array, gates: Array, state: Array, rates: Array) -> None:
    """The couplings in Hz, at the present activity of the gating regions."""
    n = len(coupling)
    for entry in range(n * n):
        store(rates, entry, load(coupling, entry))
    for term in range(len(gates)):
        entry = gates[term, 1] * n + gates[term, 2]
        store(rates, entry, load(rates, entry) + load(gating, term) * load(state, 5 * gates[term, 0]))
    for i in range(n):
        store(rates, i * n + i, exp(load(rates, i * n + i)) * -SELF_INHIBITION_HZ)


@inlined
def _slopes(state: Array, rates: Array, drive: Array, speed: Array, decay: Array, i: int) -> Any:
    n = len(rates)
    neural = load(drive, i)
    for j in range(n):
        neural = neural + load(rates, i * n + j) * load(state, 5 * j)
    z = load(state, 5 * i)
    s = load(state, 5 * i + 1)
    f = load(state, 5 * i + 2)
    w = load(state, 5 * i + 3)
    q = load(state, 5 * i + 4)
    flow = max(f, _LEAST_FLOW)
    w2 = w * w
    w4 = w2 * w2
    w7 = w4 * w2 * w
    w8 = w4 * w4
    w17 = w8 * w8 * w
    inverse = 1 / (flow * w7)
    extracted = flow * (1 - exp(inverse * w7 * _LOG_REMAINING)) * (1 / EXTRACTION)
    return (
        neural,
        z - load(decay, 0) * s - (f - 1) * AUTOREGULATION,
        s,
        (flow - w17 * w8) * (inverse * flow) * load(speed, i) * (1 / 8),
        (extracted - w17 * q) * load(speed, i),
    )


@inlined
def _fastest_rate(state: Array, rates: Array, speed: Array) -> float:
    """A bound for the first parameter set, in Hz. It is NaN or huge if that set has diverged."""
    fastest = 0.0
    check = 0.0
    for i in range(len(rates)):
        neural = 0.0
        for j in range(len(rates)):
            neural += abs(rates[i, j, 0])
        # The volume's rate grows with the flow that it is catching up with, to the power 0.68.
        fastest = max(fastest, neural, 3.125 * speed[i, 0] * (0.4 + 0.6 * max(state[i, 2, 0], 1.0)))
        check += abs(state[i, 0, 0]) + abs(state[i, 3, 0])
    return fastest if check < 1e3 else np.inf


@kernel
def _integrate(
    fixed: Array,
    modulation: Array,
    driving: Array,
    gating: Array,
    speed: Array,
    decay: Array,
    gates: Array,
    gaps: Array,
    rows: Array,
    slots: Array,
    values: Array,
    steps: Array,
    leader: bool,
    out: Array,
) -> bool:
    """Fill ``out`` for one bundle. The ``leader`` chooses the ``steps`` to each stop. Returns whether it is stable."""
    n = len(fixed)
    n_slots = out.shape[1] * out.shape[2]
    states = np.zeros((4, n, 5, WIDTH))
    states[0, :, 2:] = 1
    state = states[0]
    total = states[1]
    stages = (states[2], states[3])
    coupling = np.zeros((n, n, WIDTH))
    rates = np.zeros((n, n, WIDTH))
    drive = np.zeros((n, WIDTH))
    row = -1
    for stop in range(len(gaps)):
        if rows[stop] != row:
            row = rows[stop]
            for entry in range(n * n):
                value = load(fixed, entry)
                for k in range(values.shape[1]):
                    value = value + load(modulation, k * n * n + entry) * values[row, k]
                store(coupling, entry, value)
            for i in range(n):
                value = load(speed, i) * 0
                for k in range(values.shape[1]):
                    value = value + load(driving, k * n + i) * values[row, k]
                store(drive, i, value)
            _set_rates(coupling, gating, gates, state, rates)
        if leader and gaps[stop] > 1e-9:
            fastest = _fastest_rate(state, rates, speed)
            if not fastest < _FASTEST:
                out[:] = np.nan
                return False
            steps[stop] = int(np.ceil(gaps[stop] * max(1 / _LONGEST_STEP, fastest / _REACH)))
        for _ in range(steps[stop]):
            h = gaps[stop] / steps[stop]
            for stage in range(4):
                source = state if stage == 0 else stages[stage % 2]
                target = stages[(stage + 1) % 2]
                if len(gates):
                    _set_rates(coupling, gating, gates, source, rates)
                weight = h / 6 if stage % 3 == 0 else h / 3
                reach = h if stage == 2 else h / 2
                for i in range(n):
                    slopes = _slopes(source, rates, drive, speed, decay, i)
                    for k in range(5):
                        start = load(state, 5 * i + k)
                        summed = (start if stage == 0 else load(total, 5 * i + k)) + slopes[k] * weight
                        store(state if stage == 3 else total, 5 * i + k, summed)
                        store(target, 5 * i + k, start + slopes[k] * reach)
        if slots[stop] >= 0:
            first = 5 * (slots[stop] % n)
            store(out, slots[stop], load(state, first))
            store(out, n_slots + slots[stop], load(state, first + 3))
            store(out, 2 * n_slots + slots[stop], load(state, first + 4))
    return True
