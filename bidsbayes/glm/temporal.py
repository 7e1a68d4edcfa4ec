"""One run's time series, reduced to a likelihood at each voxel by generalised least squares."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsbayes.compute.threads import blocks, serial_blas, thread_map
from bidsbayes.geometry import Domain, Graph
from bidsbayes.glm.basis import derivative_columns
from bidsbayes.glm.estimability import check_design
from bidsbayes.glm.fir import effect_weights, lagged_effects
from bidsbayes.glm.likelihood import Likelihood, join_blocks
from bidsbayes.glm.null_maps import sham_regressors
from bidsbayes.inference import autoregression as ar
from bidsbayes.inference.batched import solve_packed
from bidsbayes.inputs.choices import MAX_CONDITIONS
from bidsbayes.inputs.errors import InputError
from bidsbayes.spatial.bundles import bundle_of
from bidsbayes.spatial.field import Field
from bidsbayes.spatial.noise import DataPrecision
from bidsbayes.spatial.solver import Solver

logger = logging.getLogger(__name__)

# About how much a voxel's own series counts in its regularised AR coefficients.
_OWN_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class _OrdinaryFit:
    """Least squares for a block of voxels. All but ``usable`` hold only the usable ones."""

    usable: np.ndarray
    coefficients: np.ndarray
    residuals: np.ndarray
    scale: np.ndarray
    partials: np.ndarray


def fit_run(
    series: np.ndarray,
    design: pd.DataFrame,
    grid: Domain,
    *,
    effects: Sequence[str],
    ar_order: int = 3,
    seed: int = 0,
    n_threads: int | None = None,
) -> Likelihood:
    """Fit ``Y = X B + E``, with AR noise whose coefficients vary smoothly (Penny et al. 2007, HBM 28:275).

    Parameters
    ----------
    series : ndarray
        ``(T, N)`` the grid's voxels; those that are constant or not finite are left out of the result.
    design : DataFrame
        ``(T, P)``; columns other than ``effects`` are nuisance, and are marginalised. Those called
        ``<effect>_derivative`` or ``<effect>_dispersion`` are kept, as the likelihood's ``basis``.
    """
    columns = [*effects, *derivative_columns(effects, design.columns)]
    if len(effects) <= MAX_CONDITIONS < len(columns):
        logger.warning(f"Effects and derivatives are over {MAX_CONDITIONS} columns, so derivatives are only nuisance.")
        columns = list(effects)
    matrix = check_design(design, columns, len(series), ar_order)
    n_scans, n_columns = matrix.shape
    n_effects = len(columns)
    degrees_of_freedom = n_scans - n_columns
    with serial_blas():
        # With the effects last, they are a function of the last coefficients of the orthonormal basis.
        basis, triangle = np.linalg.qr(matrix)
        to_effects = np.linalg.inv(triangle[-n_effects:, -n_effects:])
        bias = ar.residual_bias(basis, ar_order)
        size = int(np.clip(min(2**22 // n_columns**2, max(2**19 // n_scans, 512)), 64, 2048))
        fits = thread_map(
            lambda block: _fit_ordinary(series[:, block], basis, bias), blocks(series.shape[1], size), n_threads
        )
        grid = grid.restricted(np.concatenate([fit.usable for fit in fits]))
        if not grid.size:
            raise InputError("Every voxel in the mask is constant or not finite. Check the image and its mask.")
        fits = [fit for fit in fits if fit.usable.any()]
        partials = _regularise(np.hstack([fit.partials for fit in fits]), grid.graph, degrees_of_freedom, n_threads)

        typical = partials.mean(axis=1, keepdims=True)
        filters = np.repeat(ar.whitening_filters(typical), n_columns, axis=1)
        weighted = ar.apply_precision(filters, np.ascontiguousarray(basis, np.float32))
        estimator = np.linalg.solve(basis.T @ weighted, weighted.T)[-n_effects:].T @ to_effects.T
        noise = ar.autocorrelations(typical.astype(float), n_scans)[:, 0]
        estimator = estimator[:, : len(effects)]
        if lagged := lagged_effects(effects):
            # What is mapped is the sum of several lags, whose noise is slower than that of each.
            estimator = estimator @ np.transpose([effect_weights({name: 1}, effects) for name in lagged])
        shams = sham_regressors(basis, estimator, noise, np.random.default_rng(seed))
        model = _RunModel(basis, to_effects, shams, ar_order)
        pieces = map(
            np.ascontiguousarray,
            np.split(partials, np.cumsum([len(fit.scale) for fit in fits[:-1]], dtype=int), axis=1),
        )
        parts = thread_map(lambda pair: model.fit(*pair), zip(fits, pieces, strict=True), n_threads)
    return join_blocks(grid, columns, parts, degrees_of_freedom).with_derivatives_aside(effects)


def _fit_ordinary(series: np.ndarray, basis: np.ndarray, bias: np.ndarray) -> _OrdinaryFit:
    """Residuals are scaled to unit mean square, which makes single precision safe from here on."""
    with np.errstate(invalid="ignore"):
        values = series.astype(float)
        coefficients = basis.T @ values
        values -= basis @ coefficients
        scale = np.sqrt(np.einsum("tn,tn->n", values, values) / len(values))
        usable = (scale > 1e-12 * np.abs(coefficients).max(axis=0)) & (series != series[0]).any(axis=0)
    if not usable.all():
        values = values[:, usable]
        coefficients = coefficients[:, usable]
        scale = scale[usable]
    residuals = np.empty(values.shape, np.float32)
    np.multiply(values, 1 / scale, out=residuals, casting="same_kind")
    partials = ar.estimate_partials(ar.lagged_products(residuals, len(bias)), bias)
    return _OrdinaryFit(usable, coefficients, residuals, scale, partials)


def _regularise(partials: np.ndarray, graph: Graph, degrees_of_freedom: int, n_threads: int | None) -> np.ndarray:
    """Posterior means of the partial autocorrelations under Laplacian priors with learnt strengths."""

    def shrink(partial: np.ndarray) -> np.ndarray:
        # The arcsine gives every estimate a variance near 1 / dof, so the strength follows from one moment.
        angle = np.arcsin(partial)
        field = Field(graph, 1, 0.0, 1.0)
        roughness = degrees_of_freedom * field.energies(bundle_of(angle[None]))[:, 0].sum(dtype=float)
        # Smooth noise hides true differences between neighbours, so the strength stops at the data's weight.
        strength = graph.size / max(roughness - graph.degree.sum(), graph.size)
        return np.sin(
            Solver(field.with_strength(strength), DataPrecision(graph, np.ones(graph.size))).posterior_mean(angle, 1e-3)
        )

    smoothed = np.array(thread_map(shrink, partials, n_threads), np.float32).reshape(partials.shape)
    return np.clip(smoothed, -ar.LARGEST_CORRELATION, ar.LARGEST_CORRELATION)


class _RunModel:
    """What all voxels of a run share, and generalised least squares for a block of them."""

    def __init__(self, basis: np.ndarray, to_effects: np.ndarray, shams: np.ndarray, ar_order: int) -> None:
        self.degrees_of_freedom = len(basis) - basis.shape[1]
        self.to_effects = to_effects
        self.shams = shams.T.astype(np.float32)
        # The same span, but with the effects themselves as the last coefficients.
        n_effects = len(to_effects)
        basis = np.hstack([basis[:, :-n_effects], basis[:, -n_effects:] @ np.linalg.inv(to_effects)])
        self.basis = basis.T.astype(np.float32)
        self.pairs = np.triu_indices(ar_order + 1)
        self.terms = ar.precision_terms(basis, ar_order)[(slice(None), *np.tril_indices(basis.shape[1]))].T
        self.sham_products = 2 * ar.lagged_products(shams, min(ar.LAGS, len(shams))).T.astype(np.float32)
        self.sham_products[:, 0] /= 2
        # A sham is part of the residuals that give its variance, and a real estimate is not. Unless that is put
        # right, real estimates scatter a little more than null maps do, which a prior would take for signal.
        self.sham_products /= 1 + 2 * (1 + _OWN_WEIGHT * ar_order) / self.degrees_of_freedom

    def fit(self, ordinary: _OrdinaryFit, partials: np.ndarray) -> list[np.ndarray]:
        """The arrays of a ``Likelihood``, for these voxels."""
        n_effects = len(self.to_effects)
        filters = ar.whitening_filters(partials)
        residuals = ordinary.residuals
        weighted = ar.apply_precision(filters, residuals)
        gram = self.terms @ (filters[self.pairs[0]].astype(float) * filters[self.pairs[1]])
        change, inverse, explained = solve_packed(gram, (self.basis @ weighted).astype(float), n_effects)
        innovation_variance = (np.einsum("tn,tn->n", weighted, residuals) - explained) / self.degrees_of_freedom

        variance = (innovation_variance / np.prod(1 - partials**2, axis=0)).astype(np.float32)
        correlations = ar.autocorrelations(partials, self.sham_products.shape[1])
        sham_variance = np.maximum(self.sham_products @ correlations, 0.01) * variance
        return [
            self.to_effects @ ordinary.coefficients[-n_effects:] + change * ordinary.scale,
            (inverse * (innovation_variance * ordinary.scale**2)).astype(np.float32),
            self.shams @ residuals / np.sqrt(sham_variance),
            np.sqrt(variance) * ordinary.scale,
            correlations[1],
        ]
