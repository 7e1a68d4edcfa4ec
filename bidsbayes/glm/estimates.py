"""Contrasts of some runs, and contrasts of those: what the nodes of a model make within a subject."""

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from bidsbayes.glm.likelihood import Likelihood
from bidsbayes.inputs.description import Description

Matrix = tuple[tuple[float, ...], ...]


class Estimate(Description):
    """``rows`` of weights on the ``conditions`` of pooled ``runs`` (default: all), or else on the columns of a
    ``design`` that is fitted to independent ``parts``, each weighted by its precision."""

    rows: Matrix
    conditions: tuple[str, ...] = ()
    runs: tuple[int, ...] | None = None
    parts: tuple[Estimate, ...] = ()
    design: Matrix = ()
    test: Literal["t", "F"] = "t"

    @classmethod
    def from_weights(cls, weights: Mapping[str, float]) -> Estimate:
        """A t contrast of all runs."""
        return cls(rows=(tuple(weights.values()),), conditions=tuple(weights))

    @property
    def weights(self) -> dict[str, float]:
        """The first row, by condition."""
        return dict(zip(self.conditions, self.rows[0], strict=False))

    @property
    def effects(self) -> set[str]:
        """The conditions that it gives any weight to."""
        used = {name for row in self.rows for name, weight in zip(self.conditions, row, strict=False) if weight}
        return used.union(*(part.effects for part in self.parts))

    @property
    def is_plain(self) -> bool:
        """Whether it is a t contrast of all runs, and so no more than its ``weights``."""
        return self.test == "t" and self.runs is None and not self.parts

    @property
    def weight_rows(self) -> list[dict[str, float]]:
        """Each row, by condition."""
        return [dict(zip(self.conditions, row, strict=False)) for row in self.rows]

    def is_same_as(self, other: Estimate) -> bool:
        """Whether they differ at most in the order of their conditions."""
        rest = {"runs", "parts", "design", "test"}
        return self.weight_rows == other.weight_rows and self.model_dump(include=rest) == other.model_dump(include=rest)

    def moments(self, likelihood_of: Callable[[tuple[int, ...] | None], Likelihood]) -> tuple[np.ndarray, np.ndarray]:
        """The rows' estimates ``(N, Q)`` and covariances ``(N, Q, Q)``, given each set of runs' likelihood."""
        if not self.parts:
            return likelihood_of(self.runs).of_rows(self.conditions, np.array(self.rows))
        means, variances = (
            np.stack(arrays) for arrays in zip(*(p.moments(likelihood_of) for p in self.parts), strict=True)
        )
        design = np.array(self.design)
        rows = np.array(self.rows)
        weights = 1 / variances[..., 0, 0].astype(float)
        solved = rows @ np.linalg.inv(np.einsum("un,ui,uj->nij", weights, design, design, optimize=True))
        return np.einsum("nqi,ni->nq", solved, (weights * means[..., 0]).T @ design), solved @ rows.T
