"""What every sampler shares: its settings, and whether its chains have mixed."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from bidsbayes.inputs.choices import DEFAULT_DRAWS, FEWEST_DRAWS, MAX_DRAWS, Inference
from bidsbayes.inputs.errors import NotMixedError, UsageError, suggest

N_CHAINS = 4
# Chains that have not mixed go on, and keep only one draw in so many.
THINNINGS = (1, 4)
LARGEST_R_HAT = 1.05
FEWEST_EFFECTIVE_DRAWS = 100


@dataclass(frozen=True)
class Sampler:
    """How many draws to keep, over all chains. They depend on the seed, but not on the number of threads."""

    n_draws: int = DEFAULT_DRAWS
    seed: int = 0
    n_threads: int | None = None

    def __post_init__(self) -> None:
        if not FEWEST_DRAWS <= self.n_draws <= MAX_DRAWS:
            raise UsageError(f"Ask for from {FEWEST_DRAWS} to {MAX_DRAWS:,} draws, not {self.n_draws}.")

    @classmethod
    def from_options(cls, inference: Inference, n_draws: int, seed: int, n_threads: int | None) -> Sampler | None:
        """``None`` for variational inference."""
        if inference not in get_args(Inference):
            raise UsageError(f"There is no inference '{inference}'. {suggest(str(inference), get_args(Inference))}")
        return cls(n_draws, seed, n_threads) if inference == "mcmc" else None

    @property
    def length(self) -> int:
        """The draws that each chain keeps."""
        return -(-self.n_draws // N_CHAINS)

    def generators(self, count: int = N_CHAINS) -> list[np.random.Generator]:
        """Independent streams, the first of which are the chains'."""
        return np.random.default_rng([self.seed, 11]).spawn(count)


@dataclass(frozen=True, eq=False)
class Mixing:
    """The rank-normalised split R-hat and bulk effective sample size of K quantities, each ``(K,)``.

    Both are ArviZ's (Vehtari et al. 2021, Bayesian Analysis 16:667).
    """

    r_hat: np.ndarray
    effective_draws: np.ndarray

    def __repr__(self) -> str:
        return (
            f"<Mixing | R-hat up to {self.r_hat.max():.3f}, at least {self.effective_draws.min():.0f} effective draws>"
        )

    @classmethod
    def from_draws(cls, draws: np.ndarray) -> Mixing:
        """For ``(chains, draws, K)`` values."""
        from arviz_stats.base import array_stats

        series = np.ascontiguousarray(np.moveaxis(draws, -1, 0), float)
        with np.errstate(all="ignore"):
            # A chain that never moved has no variance, and so no R-hat.
            return cls(
                np.nan_to_num(array_stats.rhat(series), nan=99, posinf=99), np.nan_to_num(array_stats.ess(series))
            )

    @property
    def mixed(self) -> bool:
        """Whether every R-hat is at most 1.05, and every quantity has 100 effective draws."""
        return bool(self.r_hat.max() <= LARGEST_R_HAT and self.effective_draws.min() >= FEWEST_EFFECTIVE_DRAWS)

    @property
    def summary(self) -> dict[str, float]:
        """For a sidecar."""
        return {
            "LargestRHat": round(float(self.r_hat.max()), 3),
            "FewestEffectiveDraws": round(float(self.effective_draws.min())),
            "MedianEffectiveDraws": round(float(np.median(self.effective_draws))),
        }

    def require(self, subject: str) -> None:
        """Refuse to let chains that have not mixed pass for a result."""
        if not self.mixed:
            raise NotMixedError(
                f"The chains of {subject} have not mixed, so there is no result. The largest R-hat is "
                f"{self.r_hat.max():.2f} (at most {LARGEST_R_HAT} is needed), and the fewest effective draws are "
                f"{self.effective_draws.min():.0f} (at least {FEWEST_EFFECTIVE_DRAWS}). Raise --draws. If R-hat stays "
                "high, the posterior has several modes, and a variational answer describes only one of them."
            )


def some_draws(draws: np.ndarray, count: int | None) -> np.ndarray:
    """``count`` of ``(chains, draws, K)`` values, as far apart as they can be, as ``(count, K)``. Default: all."""
    pooled = draws.reshape(-1, draws.shape[-1])
    if count is not None and not 0 < count <= len(pooled):
        raise UsageError(f"The chains hold {len(pooled):,} draws. Ask for at most that many, or fit with more n_draws.")
    return pooled[np.linspace(0, len(pooled) - 1, count or len(pooled)).round().astype(int)]
