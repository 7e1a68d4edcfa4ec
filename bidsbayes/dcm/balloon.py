"""The balloon model's constants and its BOLD signal (Stephan et al. 2007, NeuroImage 38:387)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidsbayes.inputs.errors import InputError

DECAY = 0.64
AUTOREGULATION = 0.32
TRANSIT_SECONDS = 2.0
GRUBB = 0.32
EXTRACTION = 0.4
RESTING_VOLUME_PERCENT = 4.0


class FieldConstants(NamedTuple):
    """What depends on the field strength. docs/dcm.md gives each number's source.

    Attributes
    ----------
    offset, slope : float
        In Hz: the frequency offset at a vessel's wall, and intravascular relaxation against extraction.
    ratio, ratio_variance : float
        Of intravascular to extravascular signal, and the prior variance of its log.
    decay_time : float
        An assumed T2* of grey matter in seconds, which only weighs the echoes of a multi-echo run.
    """

    offset: float
    slope: float
    ratio: float
    ratio_variance: float
    decay_time: float


_OFFSET_HZ_PER_TESLA = 28.265
_BY_FIELD = {
    1.5: FieldConstants(40.3, 25.0, 1.0, 1 / 256, 0.065),
    3.0: FieldConstants(3 * _OFFSET_HZ_PER_TESLA, 110.0, 0.47, 0.24**2, 0.045),
    # With so little signal from blood, the slope hardly matters, and none is known.
    7.0: FieldConstants(7 * _OFFSET_HZ_PER_TESLA, 0.0, 0.026, 0.83**2, 0.032),
}


@dataclass(frozen=True)
class Scanner:
    """The echo time in seconds, and the field strength in tesla."""

    echo_time: float = 0.04
    field_strength: float = 1.5

    @classmethod
    def checked(cls, echo_time: float | None, field_strength: float | None) -> tuple[Scanner, list[str]]:
        """A scanner, with a note on whatever had to be assumed."""
        default = cls()
        assumed = []
        if echo_time is None:
            assumed.append(f"an echo time of {1000 * default.echo_time:g} ms")
        elif not 0.001 <= echo_time <= 0.2:
            raise InputError(f"The echo time cannot be {echo_time:g}. Give it in seconds, not milliseconds.")
        if field_strength is None:
            assumed.append(f"a field of {default.field_strength:g} T")
        # Some scanners report their true field, such as 2.89 T.
        nominal = [tesla for tesla in _BY_FIELD if abs((field_strength or 0) / tesla - 1) < 0.1]
        if field_strength is not None and not nominal:
            raise InputError(f"There are haemodynamic constants for 1.5, 3 and 7 T, but not for {field_strength:g} T.")
        scanner = cls(echo_time or default.echo_time, nominal[0] if nominal else default.field_strength)
        return scanner, [f"The DCM assumes {' and '.join(assumed)}, for want of the scan's own."] if assumed else []

    @property
    def constants(self) -> FieldConstants:
        """Those of its field strength."""
        return _BY_FIELD[self.field_strength]

    def weights(self, epsilon: np.ndarray) -> np.ndarray:
        """``(3, ...)`` percent signal for unit falls in q, q / v and v, given the log scale of the signal ratio."""
        ratio = self.constants.ratio * np.exp(epsilon)
        exposure = EXTRACTION * self.echo_time
        outside = np.full_like(ratio, 4.3 * self.constants.offset * exposure)
        return RESTING_VOLUME_PERCENT * np.array([outside, ratio * self.constants.slope * exposure, 1 - ratio])

    def bold(self, volume: np.ndarray, deoxyhaemoglobin: np.ndarray, epsilon: np.ndarray) -> np.ndarray:
        """Percent signal change ``(B, ...)``, for states ``(B, ...)`` that are one at rest and ``epsilon`` (B,)."""
        first, second, third = self.weights(epsilon).reshape(3, -1, *[1] * (volume.ndim - 1))
        return first * (1 - deoxyhaemoglobin) + second * (1 - deoxyhaemoglobin / volume) + third * (1 - volume)


def combined_echo_time(echo_times: Sequence[float], field_strength: float | None) -> float:
    """The one echo time in seconds with the percent signal change of echoes weighted by ``TE exp(-TE / T2*)``."""
    if not echo_times:
        raise InputError("Its EchoTime is an empty list. Give the echo times in seconds.")
    scanners = [Scanner.checked(time, field_strength)[0] for time in echo_times]
    times = np.array(echo_times)
    # An echo's share of the combined signal is its weight times its own signal.
    return float(np.average(times, weights=times * np.exp(-2 * times / scanners[0].constants.decay_time)))


def linearised_balloon(decay: np.ndarray, transit: np.ndarray, step: float) -> np.ndarray:
    """How ``(s, ln f, ln v, ln q)`` change with ``(z, s, ln f, ln v, ln q)`` at rest, as ``(B, n, 4, 5)``.

    ``decay`` (B,) and ``transit`` (B, n) are log scales. The slopes are forward differences over ``step``.
    """

    def slope(power: float) -> float:
        return float(np.expm1(power * step) / step)

    extracted = np.exp(step) * (1 - (1 - EXTRACTION) ** np.exp(-step)) / EXTRACTION
    rates = np.zeros((*transit.shape, 4, 5))
    rates[..., 0, :3] = 1, 0, -AUTOREGULATION * slope(1)
    rates[..., 0, 1] = -DECAY * np.exp(decay)[:, None]
    rates[..., 1, 1] = 1
    outflow = slope(1 / GRUBB - 1)
    vessel = [[slope(1), slope(-1) - outflow, 0], [(extracted - 1) / step, -outflow, slope(-1)]]
    rates[..., 2:, 2:] = vessel / (TRANSIT_SECONDS * np.exp(transit))[..., None, None]
    return rates
