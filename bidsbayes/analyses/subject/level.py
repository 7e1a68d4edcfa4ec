"""The participant level of a study: what there is to preprocess and to fit, checked before anything runs."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from bidsbayes.analyses.anatomy.plan import RawSubject, plan_raw
from bidsbayes.analyses.configuration import ParticipantConfiguration
from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.models import first_level_models, ppi_seed, selection_of
from bidsbayes.analyses.subject.plan import StudyPlan, input_datasets, plan_fits
from bidsbayes.analyses.subject.pools import analysable_runs
from bidsbayes.compute.allocation import available_cores
from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.derivatives.output_folder import (
    check_output_folder,
    check_outside_inputs,
    describe_output_folder,
    named_folder,
)
from bidsbayes.inputs.dense import is_dense_file
from bidsbayes.inputs.errors import SubjectFaults, UsageError, listing
from bidsbayes.inputs.exclusions import BY_THE_USER
from bidsbayes.inputs.model import RegionSettings
from bidsbayes.io.finder import find_runs
from bidsbayes.io.names import run_name, stem_of
from bidsbayes.io.places import check_regions
from bidsbayes.io.runs import Omission, RunFiles
from bidsbayes.io.templates import TemplateFiles

logger = logging.getLogger(__name__)

_MOST_NAMED = 20
_ALREADY_PREPROCESSED = "for a study that is already preprocessed"
_OF_MAPS = (
    "contrast",
    "prior",
    "ppm",
    "effect_threshold",
    "probability",
    "hrf",
    "f_contrast",
    "factors",
    "modulator",
    "single_trials",
    "ppi",
    "condition_column",
    "scaling",
    "ar_order",
    *RegionSettings.model_fields,
)


class ParticipantLevel:
    """A configuration's models, inputs and output folder.

    Attributes
    ----------
    out_dir : Path
        Where the fits go. Preprocessing goes in the configuration's own ``out_dir``, and serves every name.
    faults : SubjectFaults
        Those of the subjects that cannot be analysed, wholly or in part. Planning adds to them, and to ``omitted``.
    """

    def __init__(self, configuration: ParticipantConfiguration) -> None:
        self.configuration = configuration
        self.models = first_level_models(configuration)
        configuration.check_draws(model.settings for model in self.models)
        self.selection = selection_of(configuration, self.models)
        self.dcm = DcmPlan.read(configuration.dcm) if configuration.dcm else None
        self.derivatives = configuration.derivatives[0] if configuration.derivatives else None
        self.sources = input_datasets(configuration.bids_dir, self.derivatives)
        self.out_dir = named_folder(configuration.out_dir, configuration.name)
        self.faults = SubjectFaults()
        self.omitted: list[Omission] = []
        for folder in (configuration.out_dir, self.out_dir):
            check_output_folder(folder, self.sources)
        if configuration.work_dir:
            check_outside_inputs(configuration.work_dir, self.sources)
        if not self.is_raw:
            configuration.refuse(["use_t2w", "keep_failed_alignment"], _ALREADY_PREPROCESSED)

    @property
    def is_raw(self) -> bool:
        """Whether the study has to be preprocessed."""
        return "preprocessed" not in self.sources

    @property
    def fit_sources(self) -> dict[str, Path]:
        """The data sets that the fits read, by name. The output folder has no name, as in BIDS addresses."""
        if not self.is_raw:
            return self.sources
        name = "preprocessed" if self.configuration.name else ""
        return {name: self.configuration.out_dir, **self.sources}

    def describe_folders(self) -> None:
        """Start the output folder, and the named one in it."""
        describe_output_folder(
            self.configuration.out_dir, self.sources if self.is_raw or not self.configuration.name else {}
        )
        if self.configuration.name:
            describe_output_folder(self.out_dir, self.fit_sources)

    def preprocessed_runs(self) -> list[RunFiles]:
        """The selected runs of a study that came preprocessed."""
        runs = find_runs(self.configuration.bids_dir, self.derivatives, self.selection, self.faults, self.omitted)
        runs = analysable_runs(runs, self.selection, self.omitted, self.dcm)
        if not any(is_dense_file(run.bold) for run in runs):
            self.configuration.refuse(["template"], f"{_ALREADY_PREPROCESSED} in volumes")
        elif folders := self.configuration.template:
            if len(folders) > 1 or not folders[0].is_dir():
                raise UsageError("For runs on a surface, --template takes one TemplateFlow folder.")
            runs = [replace(run, mask=folders[0].resolve()) for run in runs]
        self._log_choice()
        return runs

    def raw_subjects(self) -> list[RawSubject]:
        """The selected subjects of a raw study."""
        configuration = self.configuration
        check_regions(configuration.regions, None)
        subjects, notes = plan_raw(
            configuration.bids_dir,
            self.selection,
            self.models,
            configuration.expressions,
            TemplateFiles.find(configuration.space, list(configuration.template)),
            self.faults,
            self.omitted,
            use_t2w=configuration.use_t2w,
            dcm=self.dcm,
        )
        logger.info(
            f"The study is raw, so it is preprocessed here, with no distortion correction. Subjects: {len(subjects)}."
        )
        self._log_choice()
        _log_notes(("", note) for note in notes)
        return subjects

    def plan(self, runs: Sequence[RunFiles]) -> StudyPlan:
        """Check every design of preprocessed runs, and log what there is to fit."""
        n_logged = len(self.omitted)
        plan = plan_fits(
            runs,
            self.fit_sources,
            self.models,
            self.faults,
            self.omitted,
            selection=self.selection,
            expressions=self.configuration.expressions,
            dcm=self.dcm,
            n_processes=self.configuration.nprocs,
        )
        regions = self.configuration.regions
        for space in {fit.entities.get("space") for fit in plan.fits}:
            check_regions(regions, space)
        plan = replace(plan, fits=tuple(replace(fit, regions=regions) for fit in plan.fits))
        if seed := ppi_seed(self.models[0], self.configuration):
            plan = replace(plan, fits=tuple(replace(fit, ppi_seed=seed) for fit in plan.fits))
        if plan.fits and not self.faults and not any(fit.conditions for fit in plan.fits):
            self.configuration.refuse(_OF_MAPS, "for resting runs, which get no maps")
        planned = [run for fit in plan.fits for run in fit.runs]
        if planned:
            n_runs = len({run.files.bold for run in planned})
            n_contrasts = sum(len(fit.contrasts) for fit in plan.fits)
            logger.info(f"Subjects: {len(plan.subjects)}. Runs: {n_runs}. Contrasts: {n_contrasts}.")
        _log_omissions([*self.omitted[n_logged:], *(one for fit in plan.fits for one in fit.omitted if one.contrast)])
        _log_notes(("", note) for note in plan.notes)
        _log_notes((stem_of(fit.entities), note) for fit in plan.fits for note in fit.notes)
        _log_notes(dict.fromkeys((stem_of(run.files.entities), note) for run in planned for note in run.notes))
        return plan

    def _log_choice(self) -> None:
        _log_omissions(self.omitted)
        excluded = [one.entities["sub"] for one in self.omitted if one.reason == BY_THE_USER and len(one.entities) == 1]
        if fitted := [f"sub-{label}" for label in excluded if FitFolder.finished(self.out_dir, label)]:
            logger.warning(
                f"The earlier results of {listing(fitted)} are kept. Give the group level this --exclude too."
            )

    def estimate(self, costs: Sequence[tuple[float, float]]) -> list[str]:
        """A line on the time and memory of subjects, given each one's CPU seconds and GB."""
        if not costs:
            return []
        cores = self.configuration.nprocs or available_cores()
        seconds, memory = zip(*costs, strict=True)
        parallel = min(cores, len(costs))
        return [
            f"Estimate: about {max(sum(seconds) / parallel / 60, 1):.0f} min and {parallel * max(memory):.1f} GB of "
            f"memory on {cores} cores. The largest subject takes {max(seconds):.0f} CPU seconds and {max(memory):.1f} "
            f"GB."
        ]

    def preview(self, plan: StudyPlan) -> list[str]:
        """What a dry run prints: a line for each fit, and the estimate."""
        lines = []
        for fit in plan.fits:
            scans = sum(run.n_scans for run in fit.runs)
            dcm = ", DCM" if fit.dcm else ""
            names = listing((contrast.name for contrast in fit.contrasts), 12)
            lines.append(f"{stem_of(fit.entities)}: {len(fit.runs)} runs, {scans} scans{dcm}; contrasts: {names}")
        subjects = plan.subjects.values()
        costs = [(sum(fit.cpu_seconds for fit in fits), max(fit.memory_gb for fit in fits)) for fits in subjects]
        return lines + self.estimate(costs)


def _log_omissions(omitted: Iterable[Omission]) -> None:
    """Each reason once, with what it leaves out. Faults have a table of their own."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for omission in omitted:
        if not omission.is_fault:
            part = f"'{omission.contrast}' of " if omission.contrast else ""
            names[omission.reason][part + run_name(omission.entities)] = None
    for reason, own in names.items():
        logger.info(f"Left out: {listing(own, _MOST_NAMED)}: {reason}.")


def _log_notes(notes: Iterable[tuple[str, str]]) -> None:
    """Each distinct note once, with the runs that it is about."""
    runs = defaultdict(list)
    for run, note in notes:
        runs[note].append(run)
    for note, (first, *others) in runs.items():
        about = f" on {first}" if first else ""
        if first and others:
            about += f" and {len(others)} more"
        logger.info(f"Note{about}: {note}")
