"""What the log says of results that should not be trusted as they are."""

import logging
from collections.abc import Iterable
from pathlib import Path

from bidsbayes.dcm import DcmFit
from bidsbayes.derivatives.folders import DcmFolder, FitFolder
from bidsbayes.io.dcm_fits import load_fits

logger = logging.getLogger(__name__)

_MOST_DIVERGENT_SHARE = 0.01


def warn_of_subject(out_dir: Path, subject: str) -> None:
    """Name each of a subject's maps and DCMs that did not converge."""
    for fit in FitFolder.finished(out_dir, subject):
        for summary in fit.contrasts().values():
            if not summary.Converged:
                logger.warning(f"the contrast '{summary.Contrast}' of {fit.stem} did not converge.")
    for saved in DcmFolder.finished(out_dir, subject):
        warn_of_dcms(load_fits(saved.file("fits")).values(), f" on {saved.stem}")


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
