"""A group design, with a mean for each site."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import orth

from bidsbayes.inference.covariates import check_covariates, check_within_sites, redundant_columns, site_members
from bidsbayes.inputs.choices import MAX_GROUP_COLUMNS
from bidsbayes.inputs.errors import InputError

FEWEST_DEGREES_OF_FREEDOM = 2


@dataclass(frozen=True, eq=False)
class SiteDesign:
    """The user's columns, recast as site means and covariates that those means cannot leak into.

    Attributes
    ----------
    columns, sites : names
    members : (S, n) which site each subject is at
    matrix : (n, M + K) the M site means (none if there is one site and no constant), then K centred covariates
    to_model : (1 + K, P) from a contrast of the user's columns to its weights on the mean and the covariates
    """

    columns: tuple[str, ...]
    sites: tuple[str, ...]
    members: np.ndarray
    matrix: np.ndarray
    to_model: np.ndarray

    @property
    def n_means(self) -> int:
        """M."""
        return self.matrix.shape[1] + 1 - len(self.to_model)

    def recast(self, rows: np.ndarray) -> np.ndarray:
        """Weights ``(Q, P)`` on the user's columns, as weights on those of ``matrix``. Sites count alike."""
        on_mean, on_covariates = np.split(rows @ self.to_model.T, [1], axis=1)
        return np.hstack([np.tile(on_mean / max(self.n_means, 1), self.n_means), on_covariates])

    @classmethod
    def from_table(cls, design: pd.DataFrame, sites: Sequence[object] | None) -> SiteDesign:
        """Refuses a design that is incomplete, singular, too large for its subjects, or confounded with site."""
        given = check_covariates(design)
        names = tuple(map(str, design.columns))
        labels, members = site_members(sites, len(given))
        n = len(given)
        ones = np.ones((len(given), 1))
        lengths = np.linalg.norm(given, axis=0)
        if len(labels) == 1 and not redundant_columns(np.hstack([given, ones])):
            means = members[:0]
            covariates = given / lengths * np.sqrt(n)
        else:
            centred = given - given.mean(axis=0)
            spread = np.linalg.norm(centred, axis=0)
            varies = spread > 1e-9 * lengths
            means = members
            covariates = orth(centred[:, varies] / spread[varies], 1e-7) * np.sqrt(n) if varies.any() else given[:, :0]
            check_within_sites(design, members)
        matrix = np.hstack([means.T, covariates])
        if n < matrix.shape[1] + FEWEST_DEGREES_OF_FREEDOM or matrix.shape[1] > MAX_GROUP_COLUMNS:
            raise InputError(
                f"There are {n} subjects for {matrix.shape[1]} site means and covariates. The model needs "
                f"{FEWEST_DEGREES_OF_FREEDOM} more subjects than those, which are limited to {MAX_GROUP_COLUMNS}."
            )
        # The weights that the user's columns would get, were the data the constant or one of the covariates.
        full = given if redundant_columns(np.hstack([given, ones])) or not len(means) else np.hstack([given, ones])
        scales = np.linalg.norm(full, axis=0)
        weights = np.linalg.lstsq(full / scales, np.hstack([ones * (len(means) > 0), covariates]))[0] / scales[:, None]
        return cls(names, labels, members, matrix, weights[: len(names)].T)
