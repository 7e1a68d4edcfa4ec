"""Fitting a model space to evoked responses."""

from pathlib import Path
from typing import Any

from bidsbayes.dcm import DcmFit, EvokedData, Network, fit_evoked
from bidsbayes.dcm.model_space import models_of
from bidsbayes.inputs.dcm_file import read_model_file
from bidsbayes.inputs.errors import naming
from bidsbayes.io.evoked import read_evoked
from bidsbayes.steps.dcm import with_reduced

_RIVALS = 3


def fit_evoked_file(
    model_file: Path, evoked: Path, forward: Path | None = None, *, seed: int = 0, n_threads: int | None = None
) -> list[DcmFit]:
    """Fit every model of a file."""
    space = read_model_file(model_file)
    models = list(models_of(space, model_file).values())
    data = read_evoked(evoked, [region.sphere for region in space.regions.values()], space.conditions, forward)
    with naming(evoked):
        return fit_evoked_models(models, data, window=space.window, onset=space.onset, seed=seed, n_threads=n_threads)


def fit_evoked_models(models: list[Network], data: EvokedData, **options: Any) -> list[DcmFit]:
    """Fit each model, and then again from the best others' estimates, so that none loses by a poorer peak."""
    whole = [model for model in models if not model.reduced_from]
    fits = {model.name: fit_evoked(model, data, **options) for model in whole}

    def again(model: Network) -> DcmFit:
        rivals = sorted((fit for fit in fits.values() if fit.model != model.name), key=lambda fit: -fit.free_energy)
        found = fit_evoked(model, data, n_starts=0, starts=rivals[:_RIVALS], **options)
        return max(fits[model.name], found, key=lambda fit: fit.free_energy)

    for _ in range(2 if len(whole) > 1 else 0):
        before, fits = fits, {model.name: again(model) for model in whole}
        if all(fits[name].free_energy < fit.free_energy + 1 for name, fit in before.items()):
            break
    return with_reduced(models, fits)
