"""What the log says of results that should not be trusted as they are."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bidsbayes.dcm import DcmFit
from bidsbayes.derivatives.folders import AnatomyFolder, DcmFolder, FitFolder, PreprocessedFolder
from bidsbayes.derivatives.output_folder import top_folder
from bidsbayes.derivatives.records import CheckedRecord
from bidsbayes.derivatives.store import SavedResult
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.names import run_name

logger = logging.getLogger(__name__)

_MOST_DIVERGENT_SHARE = 0.01


def warn_of_subject(out_dir: Path, subject: str) -> None:
    """Name each of a subject's maps and DCMs that did not converge, its bad scans, and what preprocessing found."""
    top = top_folder(out_dir)
    for head in AnatomyFolder.finished(top, subject):
        warn_of_checks(head.stem, head.record())
    for run in PreprocessedFolder.finished(top, subject):
        warn_of_checks(run_name(run.raw_entities), run.record())
    _warn_of_bad_scans(out_dir, subject)
    for fit in FitFolder.finished(out_dir, subject):
        for summary in fit.contrasts().values():
            if not summary.Converged:
                logger.warning(f"the contrast '{summary.Contrast}' of {fit.stem} did not converge.")
    for saved in DcmFolder.finished(out_dir, subject):
        warn_of_dcms(load_fits(saved.file("fits")).values(), f" on {saved.stem}")


def warn_of_checks(name: str, record: CheckedRecord) -> None:
    """Log what the checks of a step of preprocessing found."""
    for finding in (*record.Failures, *record.Warnings):
        logger.warning(f"{name}: {finding}")


def _warn_of_bad_scans(out_dir: Path, subject: str) -> None:
    """Each run's are named once, however many results they were left out of."""
    results: list[SavedResult[Any]] = [*FitFolder.finished(out_dir, subject), *DcmFolder.finished(out_dir, subject)]
    runs = [run for saved in results for run in saved.record().Runs if run.bad_scans]
    for name, bad in dict.fromkeys((run.name, run.bad_scans) for run in runs):
        override = " '--bad-scans keep-outliers' would keep the outlying ones." if bad.outlying else ""
        logger.warning(f"{name} has bad scans, which were censored (counting from 1, {bad.describe()}).{override}")


def warn_of_dcms(fits: Iterable[DcmFit], where: str = "") -> None:
    """Log the notes of DCM fits, and which did not converge or flatlined."""
    fits = list(fits)
    for note in dict.fromkeys(note for fit in fits for note in fit.notes):
        logger.info(f"Note{where}: {note}")
    for fit in fits:
        if not fit.converged:
            logger.warning(f"the model '{fit.model}'{where} did not converge.")
        if fit.flatlined:
            logger.warning(f"the model '{fit.model}'{where} flatlined.")
        if fit.sampling and fit.sampling.divergences > _MOST_DIVERGENT_SHARE * fit.sampling.draws[..., 0].size:
            logger.warning(
                f"{fit.sampling.divergences} trajectories of '{fit.model}'{where} diverged, so the draws may miss a "
                f"part of its posterior."
            )
