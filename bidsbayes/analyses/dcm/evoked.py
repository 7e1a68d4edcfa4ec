"""Fitting a model space to evoked responses."""

from pathlib import Path
from typing import Any

from bidsbayes.analyses.dcm.fit import with_reduced
from bidsbayes.dcm import DcmFit, EvokedData, Network
from bidsbayes.dcm.families.evoked.fitting import fit_evoked_together
from bidsbayes.dcm.model_space import models_of
from bidsbayes.inputs.dcm_file import read_model_file
from bidsbayes.inputs.errors import error_context
from bidsbayes.io.evoked import read_evoked


def fit_evoked_file(
    model_file: Path, evoked: Path, forward: Path | None = None, *, seed: int = 0, n_threads: int | None = None
) -> list[DcmFit]:
    """Fit every model of a file."""
    space = read_model_file(model_file)
    models = list(models_of(space, model_file).values())
    data = read_evoked(evoked, [region.sphere for region in space.regions.values()], space.conditions, forward)
    with error_context(evoked):
        return fit_evoked_models(models, data, window=space.window, onset=space.onset, seed=seed, n_threads=n_threads)


def fit_evoked_models(models: list[Network], data: EvokedData, **options: Any) -> list[DcmFit]:
    """Fit the models that are not reduced from others, and then score those that are."""
    fits = fit_evoked_together([model for model in models if not model.reduced_from], data, **options)
    return with_reduced(models, {fit.model: fit for fit in fits})
