"""SPM's ``VOI_*.mat``, ``SPM.mat`` and ``DCM_*.mat`` files."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.io.matlab import MatReadError
from scipy.sparse import issparse

from bidsbayes.dcm import DcmFit, Network
from bidsbayes.dcm.fit import explained_percent
from bidsbayes.dcm.runs import without_confounds
from bidsbayes.dcm.spm.search import SpmOptions
from bidsbayes.inference import Gaussian, kl_divergence
from bidsbayes.inputs.choices import Conventions
from bidsbayes.inputs.errors import InputError, error_context, listing
from bidsbayes.inputs.text import require_file
from bidsbayes.io.files import digest

# SPM.mat holds this many bins of each input from before the first scan.
_LEADING_BINS = 32
_UNSUPPORTED = {"two_state": "two-state", "stochastic": "stochastic"}
_USUAL = {"hC": 1 / 128, "maxit": 128, "maxnodes": 8, "order": 8}


def is_mat(path: Path) -> bool:
    """Whether a file is MATLAB's, by its name."""
    return path.suffix.lower() == ".mat"


@contextmanager
def _structure(path: Path, name: str) -> Iterator[Any]:
    """A file's variable. A field that is absent or misshapen is reported as a fault of the file."""
    require_file(path)
    with error_context(path):
        try:
            yield loadmat(path, simplify_cells=True, spmatrix=False, variable_names=[name])[name]
        except InputError, PermissionError:
            raise
        except NotImplementedError:
            raise InputError("this is a version 7.3 file. Save it again in MATLAB with the '-v7' option.") from None
        except KeyError as error:
            raise InputError(f"it has no {error}, which SPM's {name} files hold. Is it the right file?") from None
        except AttributeError, MatReadError, IndexError, OSError, TypeError, ValueError, zlib.error:
            raise InputError(f"this is damaged, or is not a MATLAB file that holds SPM's '{name}'.") from None


def _dense(value: Any, *shape: int) -> np.ndarray:
    return np.asarray(value.toarray() if issparse(value) else value, float).reshape(shape)


def _names(value: Any) -> list[str]:
    return [str(name).strip() for name in np.ravel(value)]


def _as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, dict) else list(value)


def read_regions(paths: Sequence[Path]) -> tuple[list[pd.DataFrame], list[pd.DataFrame], list[int]]:
    """The series and confounds of each session that some ``VOI_*.mat`` files cover, and the sessions' numbers."""
    series: dict[int, dict[str, np.ndarray]] = {}
    confounds = {}
    for path in paths:
        with _structure(path, "xY") as region:
            session = int(region.get("Sess", 1))
            name = _names(region["name"])[0]
            values = _dense(region["u"], -1)
            found = series.setdefault(session, {})
            if name in found or any(len(other) != len(values) for other in found.values()):
                raise InputError(f"another file of session {session} has the region '{name}', or another length.")
            found[name] = values
            confounds[session] = _dense(region["X0"], len(values), -1)
    sessions = sorted(series)
    return [pd.DataFrame(series[k]) for k in sessions], [pd.DataFrame(confounds[k]) for k in sessions], sessions


def read_inputs(path: Path, sessions: Sequence[int]) -> tuple[list[pd.DataFrame], float]:
    """The sampled inputs of some sessions of an ``SPM.mat``, counted from one, and its repetition time."""
    with _structure(path, "SPM") as design:
        available = _as_list(design["Sess"])
        if max(sessions) > len(available):
            raise InputError(f"it has {len(available)} sessions, but the series need session {max(sessions)}.")
        tables = []
        for session in sessions:
            columns: dict[str, np.ndarray] = {}
            for cause in _as_list(available[session - 1]["U"]):
                names = _names(cause["name"])
                columns |= dict(zip(names, _dense(cause["u"], -1, len(names))[_LEADING_BINS:].T, strict=True))
            tables.append(pd.DataFrame(columns))
        return tables, float(design["xY"]["RT"])


def read_dcm(path: Path, conventions: Conventions = "default") -> tuple[Network, dict[str, Any]]:
    """The model in a ``DCM_*.mat``, and its data as the arguments of ``fit_dcm`` under these conventions."""
    with _structure(path, "DCM") as dcm:
        model = _network(dcm, path)
        options = _options(dcm)
        _require_fittable(model, options)
        data = dcm["Y"]
        runs = _runs(dcm, len(model.regions))
        if len(runs) > 1 and model.inputs:
            raise InputError(
                f"'Y.y' is a cell of {len(runs)} runs, but 'U' has one set of inputs. Join the runs, or give each "
                "with --timeseries and --events."
            )
        # An estimated file holds its data as SPM rescaled them.
        series = [pd.DataFrame(run / float(data.get("scale", 1)), columns=list(model.regions)) for run in runs]
        confounds = _confounds(data, runs)
        causes = _causes(dcm)
        arguments = {
            "timeseries": series if runs[1:] else series[0],
            "events": pd.DataFrame(_dense(dcm["U"]["u"], -1, len(causes)), columns=causes) if model.inputs else None,
            "confounds": confounds if runs[1:] else confounds[0],
            "tr": float(data["dt"]),
            "delays": _dense(dcm["delays"], -1) if "delays" in dcm else None,
            "echo_time": float(dcm["TE"]) if "TE" in dcm else None,
        }
        if conventions == "spm":
            return model, arguments | {"spm_options": _spm_options(model, options)}
        return replace(model, remarks=_replaced_options(model, options)), arguments


def _options(dcm: dict[str, Any]) -> dict[str, Any]:
    """The options that are not empty."""
    options = dcm.get("options")
    if not isinstance(options, dict):
        return {}
    return {key: value for key, value in options.items() if np.prod(np.shape(value))}


def _require_fittable(model: Network, options: dict[str, Any]) -> None:
    if np.any(options.get("hidden", 0)):
        raise InputError(
            "'options.hidden' lists regions that have no data, which bidsbayes does not fit. Remove those regions."
        )
    for key in ("pE", "pC"):
        if key in options:
            raise InputError(f"'options.{key}' sets the parameters' priors, but bidsbayes has its own. Remove it.")
    if _asks_for_spectra(options) and (model.inputs or model.gates):
        raise InputError(
            "'options.induced' or 'options.analysis' asks for cross spectra (CSD), which bidsbayes fits only at rest. "
            "Clear both options to fit the time series, or clear 'b', 'c' and 'd' to fit the spectra."
        )


def _asks_for_spectra(options: dict[str, Any]) -> bool:
    return bool(np.any(options.get("induced", 0))) or str(options.get("analysis", "")).upper() == "CSD"


def _spm_options(model: Network, options: dict[str, Any]) -> SpmOptions:
    n = len(model.regions)
    usual = SpmOptions()
    if options.get("maxnodes", n) < n:
        raise InputError(
            "'options.maxnodes' is below the number of regions, so SPM narrows the priors in a way that bidsbayes "
            "does not reproduce. Raise it, or use the default conventions."
        )
    if not model.inputs and options.get("order", _USUAL["order"]) != _USUAL["order"]:
        raise InputError("SPM's conventions cover an 'options.order' of 8. Set that, or use the default conventions.")
    # Cross spectra have one level of noise, and time series have one for each region.
    count = n if model.inputs else 1
    mean = _noise_setting(options, "hE", count) if "hE" in options else None
    variance = _noise_setting(options, "hC", count) if "hC" in options else usual.noise_variance
    if np.min(variance) <= 0:
        raise InputError("'options.hC' is a variance, so it must be above zero. SPM's usual value is 1/128.")
    return SpmOptions(mean, variance, int(options.get("maxit", usual.max_iterations)))


def _noise_setting(options: dict[str, Any], key: str, count: int) -> np.ndarray:
    values = _dense(options[key], -1)
    if key == "hC" and len(values) == count**2 and np.count_nonzero(values) == np.count_nonzero(values[:: count + 1]):
        values = values[:: count + 1]
    if len(values) not in (1, count) or not np.isfinite(values).all():
        raise InputError(f"'options.{key}' must be one number or, for a model with inputs, one for each region.")
    return values


def _replaced_options(model: Network, options: dict[str, Any]) -> tuple[str, ...]:
    """A note of the settings of SPM's estimation that someone chose, and that the default conventions do without."""
    usual = _USUAL | {"hE": 6 if model.inputs else 8}
    chosen = [key for key in usual if key in options and np.any(_dense(options[key], -1) != usual[key])]
    if not chosen:
        return ()
    return (
        f"The file of '{model.name}' sets {listing(chosen)} for SPM's estimation. The default conventions learn the "
        "noise from the data, and have their own search. '--conventions spm' applies the file's settings.",
    )


def _cells(value: Any) -> list[np.ndarray]:
    """The matrices in a cell, or else the one matrix."""
    parts = value if _is_cell(value) else [value]
    return [_dense(part, *np.shape(part)) for part in parts]


def _is_cell(value: Any) -> bool:
    return isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object)


def _runs(dcm: dict[str, Any], n: int) -> list[np.ndarray]:
    """``(T, n)`` series. A cell holds a matrix for each run, or a vector for each region."""
    parts = _cells(dcm["Y"]["y"])
    if len(parts) == n and all(part.shape == (len(parts[0]),) for part in parts):
        return [np.column_stack(parts)]
    runs = [part.reshape(len(part), -1) for part in parts]
    if any(run.shape[1] != n for run in runs):
        raise InputError(f"'Y.y' needs a column for each of the model's {n} regions.")
    return runs


def _confounds(data: dict[str, Any], runs: Sequence[np.ndarray]) -> list[pd.DataFrame | None]:
    parts = _cells(data["X0"]) if np.prod(np.shape(data.get("X0", []))) else []
    if not parts:
        return [None] * len(runs)
    lengths = [len(run) for run in runs]
    if len(parts) == 1:
        parts = np.split(parts[0], np.cumsum(lengths)[:-1]) if len(parts[0]) == sum(lengths) else parts * len(runs)
    if [len(part) for part in parts] != lengths:
        raise InputError(f"'Y.X0' needs a row for each scan of 'Y.y', whose runs have {listing(lengths)}.")
    return [pd.DataFrame(part) for part in parts]


def read_fit(path: Path) -> DcmFit:
    """An estimated ``DCM_*.mat``, as SPM fitted it. Only its couplings are kept."""
    with _structure(path, "DCM") as dcm:
        model = _network(dcm, path)
        if "Ep" not in dcm:
            raise InputError("this model has not been estimated. Fit it with 'bidsbayes-dcm fit'.")
        n = len(model.regions)
        # The options say what was asked for, and the predicted spectra what was done.
        spectral = "Hc" in dcm
        couplings = [p for p in model.couplings if p.field == "A" or not spectral]
        causes = {"A": [""], "B": _causes(dcm), "C": _causes(dcm), "D": list(model.regions)}
        # SPM strings the fields together, each with its first index running fastest.
        sizes = [_dense(value, -1).size for value in dcm["Ep"].values()]
        starts = dict(zip(dcm["Ep"], np.cumsum([0, *sizes]), strict=False))
        places = []
        for p in couplings:
            cause = causes[p.field].index(p.input)
            column = cause if p.field == "C" else model.regions.index(p.source) + n * cause
            places.append(starts[p.field] + model.regions.index(p.target) + n * column)

        def belief(mean: dict[str, Any], covariance: Any) -> Gaussian:
            full = np.diag(_strung(covariance)) if isinstance(covariance, dict) else _dense(covariance, sum(sizes), -1)
            return Gaussian(_strung(mean), full).marginal(np.array(places))

        prior = belief(dcm["M"]["pE"], dcm["M"]["pC"])
        posterior = belief(dcm["Ep"], dcm["Cp"])
        complexity = kl_divergence(posterior, prior)
        series = np.vstack(_runs(dcm, n))
        return DcmFit(
            model=re.sub(r"_?(sub|ses|run)-[A-Za-z0-9]+_?", "", model.name) or "model",
            kind="spectral" if spectral else "fmri",
            conventions="spm",
            regions=model.regions,
            free_parameters=tuple(couplings),
            prior=prior,
            posterior=posterior,
            accuracy=float(dcm["F"]) + complexity,
            complexity=complexity,
            aic=np.nan,
            bic=np.nan,
            axis=np.zeros(0),
            observed=np.zeros((0, n)),
            predicted=np.zeros((0, n)),
            explained_variance=_explained(dcm, spectral),
            iterations=0,
            converged=True,
            data_digest=digest(np.round(series / series.std(), 3).tolist()),
            data_scale=float(dcm["Y"].get("scale", 1)),
        )


def _explained(dcm: dict[str, Any], spectral: bool) -> float:
    """By the definition that our own fits have, and not by SPM's."""
    if spectral:
        return explained_percent(np.asarray(dcm["Hc"]) + np.asarray(dcm["Rc"]), np.asarray(dcm["Rc"]))
    predicted, residual = (_dense(dcm[key], len(dcm[key]), -1) for key in ("y", "R"))
    (confounds,) = _confounds(dcm["Y"], [predicted])
    nuisance = np.ones((len(predicted), 1))
    if confounds is not None:
        nuisance = np.hstack([nuisance, confounds])
    return explained_percent(without_confounds(predicted + residual, nuisance), without_confounds(residual, nuisance))


def _strung(fields: dict[str, Any]) -> np.ndarray:
    return np.concatenate([np.ravel(value.toarray() if issparse(value) else value, "F") for value in fields.values()])


def _causes(dcm: dict[str, Any]) -> list[str]:
    """The inputs' names. A model of rest may have none."""
    inputs = dcm.get("U")
    if not isinstance(inputs, dict):
        return []
    if np.size(inputs.get("name", [])):
        return _names(inputs["name"])
    shape = np.shape(inputs.get("u", []))
    return [f"u{index + 1}" for index in range(int(np.prod(shape[1:])) if np.prod(shape) else 0)]


def _regions(dcm: dict[str, Any]) -> list[str]:
    if np.size(dcm["Y"].get("name", [])):
        return _names(dcm["Y"]["name"])
    volumes = _as_list(dcm.get("xY", []))
    if volumes and all("name" in volume for volume in volumes):
        return [_names(volume["name"])[0] for volume in volumes]
    return [f"R{index + 1}" for index in range(isqrt(_dense(dcm["a"], -1).size))]


def _require_bold_model(dcm: dict[str, Any]) -> None:
    options = _options(dcm)
    if "a" not in dcm and ({"A", "Sname", "Lpos"} & set(dcm) or {"model", "spatial"} & set(options)):
        raise InputError(
            "this is a model of EEG or MEG, and bidsbayes reads only SPM's models of fMRI. For evoked responses, "
            "write the network in a model file, and give the averages with --evoked."
        )
    if _is_cell(dcm["a"]) or "nmm" in options:
        raise InputError("this is a neural-mass model of fMRI, which bidsbayes does not fit. Use a one-state model.")
    for key, kind in _UNSUPPORTED.items():
        if np.any(options.get(key, 0)):
            raise InputError(f"this is a {kind} model, which bidsbayes does not fit. Clear 'options.{key}'.")


def _network(dcm: dict[str, Any], path: Path) -> Network:
    _require_bold_model(dcm)
    regions = _regions(dcm)
    causes = _causes(dcm)
    n = len(regions)

    def entries(key: str, *shape: int) -> Any:
        values = _dense(dcm.get(key, []), -1)
        if values.any() and values.size != np.prod(shape):
            raise InputError(f"'{key}' does not match the model's {n} regions and the {len(causes)} inputs in 'U'.")
        return np.argwhere(values.reshape(shape)) if values.any() else []

    def links(key: str, names: Sequence[str]) -> tuple[tuple[str, str, str], ...]:
        return tuple(
            (names[cause], regions[source], regions[target]) for target, source, cause in entries(key, n, n, len(names))
        )

    connections = tuple(link[1:] for link in links("a", [""]))
    drives = tuple((causes[cause], regions[target]) for target, cause in entries("c", n, len(causes)))
    modulates = links("b", causes)
    gates = links("d", regions)
    changed = dict.fromkeys(link[1:] for link in (*modulates, *gates))
    return Network(
        path.stem.removeprefix("DCM_"),
        tuple(regions),
        connections,
        drives,
        modulates,
        gates,
        bool(np.any(_options(dcm).get("centre", 0))),
        dormant=tuple(link for link in changed if link not in connections and link[0] != link[1]),
    )
