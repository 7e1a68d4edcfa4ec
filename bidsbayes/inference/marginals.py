"""One parameter's posterior round a peak, from Laplace's method over the others at each of its values.

On a curved ridge, the curvature at the peak can miss a long shoulder that holds much of the mass.
"""

from itertools import islice

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import softmax

from bidsbayes.inference.peaks import Landscape, Place

Array = np.ndarray

# In the peak's own sds.
_OFFSETS = (1.0, 2.0, 3.0, 4.2, 5.7, 7.5, 10.0, 13.0, 17.0, 22.0)
# In nats: how far the density must fall for a walk to end, and the tolerance of each climb on it.
_DEPTH = 6.0
_TOLERANCE = 0.02
_LONGEST_CLIMB = 12


def marginal_moments(landscape: Landscape, peak: Array, index: int, covariance: Array) -> tuple[float, float]:
    """The mean and sd of one parameter, given its ``(size,)`` covariance with each of them at the peak."""
    sd = float(np.sqrt(covariance[index]))
    if (top := _held(landscape, peak, index)) is None:
        return float(peak[index]), sd
    densities = {0.0: top.evidence}
    for side in (-1, 1):
        position = top.position
        slope = covariance / sd
        last = 0.0
        for offset in side * np.array(_OFFSETS):
            if (place := _held(landscape, position + (offset - last) * slope, index)) is None:
                densities[offset] = top.evidence - _DEPTH
                break
            densities[offset] = place.evidence
            if place.evidence < max(densities.values()) - _DEPTH:
                break
            slope = (place.position - position) / (offset - last)
            position = place.position
            last = offset
    offsets = sorted(densities)
    grid = np.linspace(offsets[0], offsets[-1], 400)
    weights = softmax(PchipInterpolator(offsets, [densities[offset] for offset in offsets])(grid))
    mean = weights @ grid
    return float(peak[index] + sd * mean), float(sd * np.sqrt(weights @ (grid - mean) ** 2))


def _held(landscape: Landscape, position: Array, index: int) -> Place | None:
    place = None
    with np.errstate(all="ignore"):
        for place in islice(landscape.ascend(position, held=index), _LONGEST_CLIMB):
            if place.remaining < _TOLERANCE:
                break
    return place
