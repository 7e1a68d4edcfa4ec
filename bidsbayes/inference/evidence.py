"""Comparing models by their log evidence (Kass and Raftery 1995, JASA 90:773)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax


def bayes_factor(log_evidence: ArrayLike, alternative: ArrayLike) -> np.ndarray:
    """How many times likelier the data are under one model than under another.

    Parameters
    ----------
    log_evidence, alternative : array_like
        The two models' log evidences, in nats.

    Returns
    -------
    ndarray
        The Bayes factor, which is infinite past 709 nats.

    Examples
    --------
    >>> bayes_factor(-100, -103).round(1)
    np.float64(20.1)
    """
    with np.errstate(over="ignore"):
        return np.exp(np.subtract(log_evidence, alternative))


def model_probabilities(log_evidence: ArrayLike) -> np.ndarray:
    """Posterior probabilities of models that are equally likely beforehand.

    Parameters
    ----------
    log_evidence : array_like
        ``(..., models)`` in nats.

    Returns
    -------
    ndarray
        ``(..., models)``, which sum to one.

    Examples
    --------
    >>> model_probabilities([-100, -103]).round(2)
    array([0.95, 0.05])
    """
    return softmax(np.asarray(log_evidence, float), axis=-1)
