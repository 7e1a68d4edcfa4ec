"""DCMs of files that are part of no BIDS study: what ``bidsbayes-dcm`` does."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bidsbayes.analyses.cohort.results import Results, log_left_out, refuse_stale, selected_results
from bidsbayes.analyses.cohort.selector import CohortSelector
from bidsbayes.analyses.cohort.study import Study
from bidsbayes.analyses.configuration import Acquisition, DcmFitConfiguration, DcmGroupConfiguration
from bidsbayes.analyses.dcm.evoked import fit_evoked_file
from bidsbayes.analyses.dcm.fit import fit_models, read_runs, write_fits
from bidsbayes.analyses.dcm.group import pool_dcms, pool_evidence
from bidsbayes.analyses.dcm.group_plan import loose_fits, plan_dcm_group, read_evidence
from bidsbayes.analyses.doubts import warn_of_dcms
from bidsbayes.analyses.models import group_settings
from bidsbayes.dcm import DcmFit, compare_fits
from bidsbayes.dcm.model_space import models_of
from bidsbayes.derivatives.earlier import saving_answer
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import DcmFolder, LooseDcmFolder, LooseDcmGroupFolder
from bidsbayes.derivatives.group_records import LooseDcmRecord
from bidsbayes.inputs.dcm_file import read_model_file
from bidsbayes.inputs.errors import UsageError, error_context, listing
from bidsbayes.inputs.text import require_file
from bidsbayes.io.files import file_digest
from bidsbayes.io.names import entities_of
from bidsbayes.io.runs import Selection
from bidsbayes.io.spm_files import is_mat, read_dcm
from bidsbayes.statsmodel.flags import group_flag_model

logger = logging.getLogger(__name__)

_MODELS_LOGGED = 10
_OF_FILES = {"models", "timeseries", "events", "confounds", "evoked", "forward"}


def run_dcm_fit(configuration: DcmFitConfiguration) -> Path:
    """Fit one subject's models, and save them. Returns the report."""
    saved = LooseDcmFolder(configuration.out_dir, {})
    saved.check_free()
    files = [*configuration.models, *configuration.timeseries, *configuration.events, *configuration.confounds]
    files += [path for path in (configuration.evoked, configuration.forward) if path]
    settings = configuration.model_dump(exclude={*_OF_FILES, "out_dir", "nprocs", "figures"})
    fingerprint = Fingerprint.from_contents([file_digest(path) for path in files], settings)
    if configuration.evoked:
        logger.info(f"Fitting {configuration.evoked}.")
        fits = fit_evoked_file(
            configuration.models[0],
            configuration.evoked,
            configuration.forward,
            seed=configuration.random_seed,
            n_threads=configuration.nprocs,
        )
    else:
        fits = _fit_fmri(configuration)
    _log_fits(fits)

    from bidsbayes.reports.dcm import write_dcm_report

    with saving_answer(saved, LooseDcmRecord(Fingerprint=fingerprint, Models=[fit.model for fit in fits])) as stage:
        write_fits(fits, lambda key: stage(saved.file(key)))
    return write_dcm_report(saved.report_file, fits, "Dynamic causal models", configuration.figures)


def _fit_fmri(configuration: DcmFitConfiguration) -> list[DcmFit]:
    path, *others = configuration.models
    series = configuration.timeseries
    given = {"delays" if name == "delay" else name: value for name, value in configuration.given(Acquisition).items()}
    if all(map(is_mat, configuration.models)):
        configuration.refuse(["timeseries", "events", "confounds"], "with SPM's DCM files, which hold their own data")
        files = [read_dcm(file, configuration.conventions) for file in configuration.models]
        problems = [(model, data | given) for model, data in files]
    else:
        if others or not series:
            raise UsageError("Give one TOML file with --timeseries, or only SPM's DCM_*.mat files.")
        space = read_model_file(path)
        models = models_of(space, path)
        data = read_runs(
            list(space.regions),
            series,
            configuration.events,
            configuration.confounds,
            given,
            rules=configuration,
            models=list(models.values()),
        )
        for name in ("echo_time", "field_strength"):
            data[name] = [value or getattr(space, name) for value in data[name]]
        problems = [(model, data) for model in models.values()]

    logger.info(f"Models to fit: {len(problems)}.")
    with error_context(listing([*series, *configuration.events] or configuration.models)):
        return fit_models(
            problems,
            conventions=configuration.conventions,
            inference=configuration.inference,
            n_draws=configuration.draws,
            seed=configuration.random_seed,
            n_threads=configuration.nprocs,
        )


def _log_fits(fits: Sequence[DcmFit]) -> None:
    for row in compare_fits(fits).nlargest(_MODELS_LOGGED, "free_energy").itertuples():
        logger.info(f"{row.model}: free energy {row.free_energy:.1f}, probability {row.probability:.3f}")
    for fit in fits:
        if sampling := fit.sampling:
            logger.info(
                f"{fit.model}: that is the sampled log evidence, ± {sampling.evidence_error:.2f}. The variational free "
                f"energy is {sampling.laplace_free_energy:.1f}. The largest R-hat is {sampling.mixing.r_hat.max():.3f}."
            )
    warn_of_dcms(fits)


def run_dcm_group(configuration: DcmGroupConfiguration) -> Path:
    """Pool saved fits, or a table of log evidences. Returns the report."""
    from bidsbayes.reports.dcm_group import write_dcm_group_report

    out_dir = configuration.out_dir
    saved = LooseDcmGroupFolder(out_dir, {})
    saved.check_free()
    if configuration.participants:
        require_file(configuration.participants)
    model = group_flag_model(group_settings(configuration))
    selector = CohortSelector(configuration.participants or out_dir, {"": out_dir}, model, model.Nodes[0])
    if configuration.is_of_evidence:
        evidence, found = read_evidence(configuration.fits[0])
    else:
        found = loose_fits(configuration.fits)
    results, *others = selected_results(selector, Selection(), {"": found}, {})
    if others:
        raise UsageError("These fits are of several tasks. Give those of one.")
    plan = plan_dcm_group(
        selector,
        results,
        families={name: [part.strip() for part in text.split(",")] for name, text in configuration.family.items()},
        model=configuration.peb_model,
        fields=configuration.peb_fields,
        conventions=configuration.conventions,
    )
    _check_current(plan.results)
    log_left_out([plan.cohort])
    if configuration.is_of_evidence:
        pool_evidence(plan, evidence, saved)
    else:
        pool_dcms(plan, saved)
    return write_dcm_group_report(saved, saved.report_file, configuration.figures)


def _check_current(results: Results) -> None:
    """Fits that the app made know their study, and so can be checked against it."""
    stale = {}
    for person, saved in results:
        for path in (path for files in saved.maps.values() for path, _ in files):
            out_dir = next((folder.parent for folder in path.parents if folder.name == f"sub-{person.label}"), None)
            if (
                out_dir
                and path.name.startswith("sub-")
                and (own := DcmFolder(out_dir, entities_of(path))).readable_record()
            ):
                changes = Study(out_dir).changes(replace(saved, entities=own.entities, record=own.record()))
                if changes:
                    stale[person] = changes
    refuse_stale(stale)
