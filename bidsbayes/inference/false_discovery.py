"""The probability that each of many findings is real, with a weight on "nothing" that the findings choose."""

import numpy as np
from scipy.optimize import isotonic_regression


def probability_real(expected: np.ndarray) -> np.ndarray:
    """One less the local false discovery rate (Efron et al. 2001, JASA 96:1151), for findings of one sign.

    The rate is the slope of the greatest convex minorant of the expected count against the observed one (Strimmer 2008,
    BMC Bioinformatics 9:303). Where nothing is real, the chance that any finding passes a probability p is then at most
    1 - p. One more finding is taken to be false, which halves that chance, and so shares it between the two signs.

    Parameters
    ----------
    expected : ndarray
        ``(K,)`` for each finding, how many as strong as it noise alone gives on average.
    """
    order = np.argsort(expected, kind="stable")
    counts = expected[order] * (1 + 1 / np.arange(1, len(order) + 1))
    real = np.zeros(len(order))
    if len(order):
        real[order] = 1 - isotonic_regression(np.diff(counts, prepend=0)).x.clip(0, 1)
    return real
