"""The posterior of a map whose effect may be exactly zero. docs/glm.md has the model."""

from dataclasses import dataclass, fields

import numpy as np

from bidsbayes.compute.threads import serial_blas
from bidsbayes.inference import probability_above
from bidsbayes.spatial.excursions import joint_by_draws
from bidsbayes.spatial.posterior import MapPosterior
from bidsbayes.spatial.shared_noise import discount_shared_noise
from bidsbayes.spatial.smoothing import local_variance, smooth
from bidsbayes.spatial.zeros import ExactZeros, learn_zeros

Array = np.ndarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProtectedPosterior(MapPosterior):
    """A Gaussian posterior of the field, widened for its shrinkage, and the places where the effect is zero instead.

    Attributes
    ----------
    stretch : ndarray
        ``(2, N)`` what the field's error is multiplied by where it is positive, and where it is negative.
    """

    zeros: ExactZeros
    stretch: Array

    @property
    def interval_variance(self) -> Array:
        """The variance ``(N,)`` of the wider side."""
        return self.variance * np.square(self.stretch.max(axis=0))

    def tails(self, threshold: float, added_variance: Array | None = None) -> tuple[Array, Array]:
        """P(effect > threshold) and P(effect < -threshold), each ``(N,)``."""
        limit = self.zeros.field_limit(threshold)
        above, below = self._beyond(self._unstretched(limit), self._unstretched(-limit), added_variance)
        return self.zeros.probability_above(threshold, above), self.zeros.probability_below(threshold, below)

    def negligible(self, threshold: float) -> Array:
        """The lower of two probabilities ``(N,)``: the field's and the unshrunk data's. Zeros lend it nothing."""
        unshrunk = self.zeros.local_mean, np.hypot(self.zeros.local_sd, self.unpooled_sd)
        beyond = [
            probability_above(mean, sd, threshold) + probability_above(-mean, sd, threshold)
            for mean, sd in ((self.mean, np.sqrt(self.interval_variance)), unshrunk)
        ]
        return 1 - np.maximum(*beyond)

    def joint_probability(self, threshold: float) -> Array:
        """For each voxel, the probability that it and every surer voxel exceed the threshold."""
        limit = self._unstretched(self.zeros.field_limit(threshold))
        order = np.lexsort(((limit - self.mean) / np.sqrt(self.variance), -self.tails(threshold)[0]))
        if threshold >= 0:
            return self._all_exceed(limit, order) * self.zeros.rises.all_real(order)
        # Zero exceeds a negative threshold, so the field's failures count only in real dips.
        if self.chains:
            return joint_by_draws(self.draws(len(self.chains.pooled)), threshold, order)
        return self._bound_all_exceed(limit, order, self.zeros.dips)

    def draws(self, count: int, seed: int = 0, n_threads: int | None = None) -> Array:
        """``(count, N)`` whole maps, which are exactly zero wherever the effect is absent."""
        maps = np.array(super().draws(count, seed, n_threads), copy=True if self.chains else None)
        rng = np.random.default_rng([self.model.likelihood.own_seed(seed), 1])
        for field in maps:
            errors = field - self.mean
            field[:] = self.zeros.imposed(self.mean + errors * np.where(errors > 0, *self.stretch), rng)
        return maps

    def _unstretched(self, values: Array | float) -> Array:
        """Where values of the widened field lie in the Gaussian one."""
        errors = values - self.mean.astype(float)
        return self.mean + errors / np.where(errors > 0, *self.stretch)


def protect(posterior: MapPosterior, seed: int = 0, n_threads: int | None = None) -> ProtectedPosterior:
    """Give "nothing is here" its weight, and allow for what the prior has shrunk."""
    model = posterior.model
    graph = posterior.model.data.graph
    with serial_blas():
        likelihood = model.likelihood if model.prior else discount_shared_noise(model.likelihood, n_threads)[0]
        zeros = learn_zeros(likelihood, graph, posterior.mean, model.unit, posterior.noise_kept, seed, n_threads)

    def protected(field: MapPosterior, variational: MapPosterior | None) -> ProtectedPosterior:
        parts = {part.name: getattr(field, part.name) for part in fields(field) if part.name != "variational"}
        return ProtectedPosterior(**parts, variational=variational, zeros=zeros, stretch=_stretch(field))

    variational = protected(posterior.variational, None) if posterior.variational else None
    return protected(posterior, variational)


def _stretch(posterior: MapPosterior) -> Array:
    """A prior flattens peaks and blurs edges, and is sure of the result. So the side away from zero is widened.

    Its variance gains the squared local mean of the residuals, and the local variance of the posterior mean. It stops
    at the unshrunk estimate's own mean squared distance from the posterior mean, which needs no prior to be right.
    """
    model = posterior.model
    graph = posterior.model.data.graph
    if model.prior is None:
        return np.ones((2, graph.size))
    mean = posterior.mean / model.unit
    variance = posterior.variance / model.unit**2
    residuals = model.likelihood.estimate - mean
    ((local_residuals,),) = smooth(graph, residuals[None], [1])
    widened = variance + np.square(local_residuals) + local_variance(graph, mean)
    unshrunk = model.likelihood.null_sd**2 / model.likelihood.precision + np.square(residuals)
    wide = np.sqrt(np.maximum(np.minimum(widened, unshrunk) / variance, 1))
    return np.where([mean > 0, mean <= 0], wide, 1)
