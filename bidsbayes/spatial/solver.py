"""The one linear solver: a likelihood joined with a spatial prior."""

import numpy as np

from bidsbayes.spatial import kernels
from bidsbayes.spatial.bundles import bundle_of, empty_bundle
from bidsbayes.spatial.field import Field
from bidsbayes.spatial.noise import DataPrecision

MAX_ITERATIONS = 1000
# The preconditioner stands in for the data's precision with its value at this eigenvalue of the Laplacian.
_MATCHED_EIGENVALUE = 0.5


class Solver:
    """Solves ``Q x = r`` for the posterior precision ``Q = D + P``, without forming Q.

    The method is preconditioned conjugate gradients. With A the strength and H a diagonal near D, an
    order-2 system ``L A L + H`` is close to ``(L + S) A (L + S)`` for ``S = sqrt(H / A)`` (Pearson and
    Wathen 2012, Numer. Linear Algebra Appl. 19:816), so one incomplete factorisation of a seven-point
    matrix serves every order.

    Attributes
    ----------
    converged : whether every solve so far has reached its tolerance
    """

    def __init__(self, field: Field, data: DataPrecision) -> None:
        self.field = field
        self.data = data
        self.converged = True
        neighbours, weights, diagonal = field.stencil
        if field.order == 2:
            self._weakness = 1 / field.strengths
            shift = np.sqrt((data.own + _MATCHED_EIGENVALUE * data.stiffness) * self._weakness)
        else:
            # The data's Laplacian adds to the prior's. Here the preconditioner is symmetric only for one strength.
            self._weakness = 1 / (field.strengths + data.stiffness.mean())
            shift = data.own * self._weakness
        self._pivots = kernels.incomplete_pivots(neighbours, weights, diagonal + shift)

    def solve(
        self, rhs: np.ndarray, start: np.ndarray | None = None, *, tolerance: float, reduction: float = 0.0
    ) -> np.ndarray:
        """Solve for a bundle, overwriting ``start`` if one is given.

        It stops when the error is about ``tolerance`` posterior standard deviations (root mean square), or
        has shrunk by the factor ``reduction``.
        """
        field = self.field
        solution = empty_bundle(field.graph.size) if start is None else start
        iterations = kernels.conjugate_gradients(
            *field.stencil,
            field.order == 2,
            field.strengths,
            self._weakness,
            self.data.diagonal,
            self.data.edges,
            self._pivots,
            rhs,
            solution,
            tolerance,
            reduction,
            MAX_ITERATIONS,
        )
        if iterations < 0:
            self.converged = False
        return solution

    def posterior_mean(self, estimate: np.ndarray, tolerance: float = 3e-4) -> np.ndarray:
        """``Q^-1 D estimate`` for one map, ``(N,)``."""
        return self.solve(self.data.apply(bundle_of(estimate[None])), tolerance=tolerance)[:-1, 0]
