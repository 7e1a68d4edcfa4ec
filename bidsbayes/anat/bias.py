"""The smooth field that multiplies an image, as cosines of its logarithm (Ashburner and Friston 2005)."""

import numpy as np

Array = np.ndarray

# The shortest half period, in mm.
_CUTOFF = 30.0
# The prior's precision on the log field's third derivatives is learnt between these, in mm^3.
_STIFFNESS_LIMITS = (3e6, 3e8)
# Anatomy makes the errors of nearby voxels alike, so about this many of them count as one.
_REDUNDANCY = 25.0
_OVERSHOOT = 1.5


class BiasField:
    """One channel's log gain over a box, which grids of any spacing can sample.

    Parameters
    ----------
    low, high : ndarray
        ``(3,)`` the box's corners in mm.
    """

    def __init__(self, low: Array, high: Array) -> None:
        self._low = low
        self._waves = [np.pi / side * np.arange(int(side / _CUTOFF) + 1) for side in high - low]
        self.weights = np.zeros([len(waves) for waves in self._waves])
        squares = sum(np.ix_(*(waves**2 for waves in self._waves)))
        self._roughness = np.prod(high - low) / 8 * np.ravel(squares) ** 3
        self.stiffness = 10 * _STIFFNESS_LIMITS[0]

    def _bases(self, shape: tuple[int, ...], affine: Array) -> list[Array]:
        places = (affine[axis, 3] + affine[axis, axis] * np.arange(shape[axis]) - self._low[axis] for axis in range(3))
        return [
            np.cos(np.outer(line, waves)).astype(np.float32) for line, waves in zip(places, self._waves, strict=True)
        ]

    def on(self, shape: tuple[int, ...], affine: Array) -> Array:
        """The log gain at an upright grid's voxels, ``(N,)``."""
        return _contract(self.weights.astype(np.float32), [basis.T for basis in self._bases(shape, affine)]).ravel()

    def update(self, slope: Array, curvature: Array, affine: Array) -> None:
        """A Newton step, from the log likelihood's ``(X, Y, Z)`` derivatives in the log gain; then MacKay's update."""
        bases = self._bases(slope.shape, affine)
        size = self.weights.size
        weight = np.linalg.det(affine) / 27
        pairs = _contract(curvature, [(basis[:, :, None] * basis[:, None]).reshape(len(basis), -1) for basis in bases])
        hessian = pairs.reshape(np.repeat(self.weights.shape, 2)).transpose(0, 2, 4, 1, 3, 5).reshape(size, size)
        precision = self.stiffness * self._roughness + 1e-3
        covariance = np.linalg.inv(weight * hessian.astype(float) / _OVERSHOOT + np.diag(precision))
        weights = self.weights.ravel()
        weights += covariance @ (weight * _contract(slope, bases).ravel() - precision * weights)
        determined = size - precision @ np.diag(covariance)
        self.stiffness = float(
            np.clip(_REDUNDANCY * determined / (self._roughness @ weights**2 + 1e-30), *_STIFFNESS_LIMITS)
        )


def _contract(values: Array, matrices: list[Array]) -> Array:
    for matrix in matrices:
        values = np.tensordot(values, matrix, (0, 0))
    return values
