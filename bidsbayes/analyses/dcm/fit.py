"""Fitting a model space to tables of regional series, and saving the fits."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bidsbayes.analyses.subject.timing import sidecar_number
from bidsbayes.compute.threads import serial_blas, thread_map
from bidsbayes.dcm import DcmFit, Network, bayes_factors, compare_fits, fit_dcm, reduce_fit
from bidsbayes.dcm.inputs import conditions_of
from bidsbayes.inputs.confounds import ConfoundsTable
from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.inputs.events import read_events
from bidsbayes.inputs.model import EventRules
from bidsbayes.inputs.tables import read_table
from bidsbayes.inputs.text import read_json
from bidsbayes.io import spm_files
from bidsbayes.io.dcm_fits import save_fits
from bidsbayes.io.files import write_table
from bidsbayes.io.names import sidecar_of

_SIDECAR_KEYS = {"tr": "RepetitionTime", "echo_time": "EchoTime", "field_strength": "MagneticFieldStrength"}
_MOST_PAIRED_MODELS = 64


def read_runs(
    regions: Sequence[str],
    timeseries: Sequence[Path],
    events: Sequence[Path],
    confounds: Sequence[Path],
    acquisition: Mapping[str, Any],
    *,
    rules: EventRules | None = None,
    models: Sequence[Network] = (),
) -> dict[str, Any]:
    """The arguments of ``fit_dcm``, from one file of each kind for each run.

    ``acquisition`` holds ``tr``, ``echo_time``, ``field_strength`` and ``delays``, each for all runs or as a list. What
    it leaves as ``None`` comes from each table's JSON sidecar, or from an ``SPM.mat`` that is given as events.
    Events are read by the ``rules``, and checked only for the conditions that the ``models``, if any, use.
    """
    if all(map(spm_files.is_mat, timeseries)):
        series, nuisance, sessions = spm_files.read_regions(timeseries)
        sidecars: list[dict[str, Any]] = [{} for _ in series]
    else:
        series = [_read_series(path, regions) for path in timeseries]
        nuisance = [pd.DataFrame(index=run.index) for run in series]
        sessions = list(range(1, len(series) + 1))
        sidecars = [_read_sidecar(sidecar_of(path)) for path in timeseries]
    inputs: list[Any] = [None] * len(series)
    if len(events) == 1 and spm_files.is_mat(events[0]):
        (inputs, tr) = spm_files.read_inputs(events[0], sessions)
        events = []
        sidecars = [{"tr": tr} | sidecar for sidecar in sidecars]
    for kind, paths in (("events", events), ("confounds", confounds)):
        if paths and len(paths) != len(series):
            raise UsageError(
                f"There are {len(series)} runs of series, but {len(paths)} {kind} files. Give one for each."
            )

    settings: dict[str, list[Any]] = {}
    for name in (*_SIDECAR_KEYS, "delays"):
        given = acquisition.get(name)
        per_run = given if isinstance(given, list) else [given] * len(series)
        settings[name] = [
            sidecar.get(name) if value is None else value for value, sidecar in zip(per_run, sidecars, strict=True)
        ]
    if None in settings["tr"]:
        raise UsageError("Give the repetition time in seconds, with --tr.")
    conditions = {name for model in models for names in conditions_of(model) for name in names} if models else None
    for index, path in enumerate(events):
        tr = settings["tr"][index]
        inputs[index], _ = read_events(
            path, len(series[index]) * tr, repetition_time=tr, rules=rules, conditions=conditions
        )
    for index, path in enumerate(confounds):
        table = ConfoundsTable.read(path, len(series[index]))
        columns = pd.DataFrame({name: table.column(name) for name in table.table.columns})
        nuisance[index] = pd.concat([nuisance[index], columns], axis=1)
    return {"timeseries": series, "events": inputs, "confounds": nuisance, **settings}


def _read_series(path: Path, regions: Sequence[str]) -> pd.DataFrame:
    table = read_table(path, required=regions)
    return pd.DataFrame({name: table.complete_numbers(name).to_numpy() for name in regions})


def _read_sidecar(path: Path) -> dict[str, float]:
    content = read_json(path) if path.is_file() else {}
    return {name: sidecar_number(content[key], key, path) for name, key in _SIDECAR_KEYS.items() if key in content}


def fit_models(
    problems: Sequence[tuple[Network, Mapping[str, Any]]], *, n_threads: int | None = None, **options: Any
) -> list[DcmFit]:
    """Fit each model to its data. Those, like the ``options``, are arguments of ``fit_dcm``."""
    names = [model.name for model, _ in problems]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two models are called '{name}'. Rename one.")

    def fitted(problem: tuple[Network, Mapping[str, Any]]) -> DcmFit:
        fit = fit_dcm(problem[0], **problem[1], **options, n_threads=n_threads)
        if fit.sampling:
            fit.sampling.mixing.require(f"the model '{fit.model}'")
        return fit

    with serial_blas():
        whole = [problem for problem in problems if not problem[0].reduced_from]
        # A sampler gives the threads to its chains.
        fits = {
            fit.model: fit for fit in thread_map(fitted, whole, 1 if options.get("inference") == "mcmc" else n_threads)
        }
        return with_reduced([model for model, _ in problems], fits)


def with_reduced(models: Sequence[Network], fits: Mapping[str, DcmFit]) -> list[DcmFit]:
    """Each model's fit: its own, or else the reduction of the one that it is nested in."""
    return [reduce_fit(fits[model.reduced_from], model) if model.reduced_from else fits[model.name] for model in models]


def write_fits(fits: Sequence[DcmFit], path_of: Callable[[str], Path]) -> None:
    """Write the ``DCM_FITS`` outputs, each to the path given for its key."""
    write_table(path_of("models"), compare_fits(fits), digits=10)
    tables = {fit.model: fit.parameters for fit in fits}
    write_table(path_of("parameters"), pd.concat(tables, names=["model"]).reset_index(level=0))
    best = sorted(fits, key=lambda fit: -fit.free_energy)[:_MOST_PAIRED_MODELS]
    write_table(path_of("bayes_factors"), bayes_factors(fit for fit in fits if fit in best))
    save_fits(path_of("fits"), fits)
