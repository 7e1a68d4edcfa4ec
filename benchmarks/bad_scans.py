"""Bad scans in real runs: what the check flags in clean ones, what it wins back from planted spikes, and its time."""

import logging
import time
from collections.abc import Iterator

import nibabel as nib
import numpy as np
import pandas as pd
from common import DATA, in_memory, seconds, show

from bidsbayes.anat.realignment import head_mask
from bidsbayes.glm import find_bad_scans, fit_glm, make_design
from bidsbayes.inputs.confounds import MOTION

# The repetition time, and the contrast whose hits are counted.
STUDIES = {
    "forrest-objects-preproc": (2.0, "house + scene - face - body"),
    "opennft-feedback": (1.97, "regulate"),
    "haxby-slice": (2.5, "house - face"),
}
N_SPIKES = 5


class Study:
    """One subject's runs, in percent of each voxel's mean."""

    def __init__(self, name: str) -> None:
        repetition_time, self.contrast = STUDIES[name]
        self.runs, self.designs = [], []
        for path in sorted((DATA / "fmri" / name).glob("sub-*/func/*_bold.nii.gz")):
            image = in_memory(path)
            stem = path.name.split("_space-")[0].split("_desc-")[0].removesuffix("_bold.nii.gz")
            mean, motion = image.dataobj.mean(axis=3), None
            if "preproc" in path.name:
                mask = nib.load(str(path).replace("preproc_bold", "brain_mask")).get_fdata() > 0
                motion = pd.read_table(path.with_name(f"{stem}_desc-confounds_timeseries.tsv"))[list(MOTION)]
            else:
                mask = head_mask(mean)
            events = pd.read_table(path.with_name(f"{stem}_events.tsv"))
            self.designs.append(make_design(events, image.shape[3], repetition_time, confounds=motion))
            self.runs.append(100 * image.dataobj / np.maximum(mean, 1)[..., None])
        self.mask = nib.Nifti1Image(mask.astype(np.uint8), image.affine)

    def fit(self, runs: list[np.ndarray], rule: str) -> tuple[np.ndarray, int]:
        """The voxels that are 95% sure to exceed 0.1%, and how many scans were censored."""
        images = [nib.Nifti1Image(run, self.mask.affine) for run in runs]
        matrices = [design.matrix for design in self.designs]
        fit = fit_glm(images, matrices, mask=self.mask, effects=self.designs[0].effects, bad_scans=rule, n_threads=1)
        return fit.contrast(self.contrast).ppm(0.1).get_fdata() > 0.95, sum(len(bad.scans) for bad in fit.bad_scans)


def with_spikes(run: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """A copy in which a few scans are brighter, noisier, or have lost half the signal of two slices."""
    run = run.copy()
    for scan in rng.choice(run.shape[3], N_SPIKES, replace=False):
        if kind == "5% brighter":
            run[..., scan] *= 1.05
        elif kind == "8% noise":
            run[..., scan] += 8 * rng.standard_normal(run.shape[:3], np.float32)
        else:
            first = int(rng.uniform(0.3, 0.6) * run.shape[2])
            run[:, :, first : first + 2, scan] *= 0.5
    return run


def rows(name: str) -> Iterator[dict[str, object]]:
    """The clean run, then each kind of spike. Hits after spikes count only those that the clean run has."""
    study, rng = Study(name), np.random.default_rng(0)
    clean = study.fit(study.runs, "keep")[0]
    hits, flagged = study.fit(study.runs, "censor")
    series, design = np.ascontiguousarray(study.runs[0][study.mask.get_fdata() > 0].T), study.designs[0]
    check = seconds(lambda: find_bad_scans(series, design.matrix, design.effects), clock=time.process_time)
    yield {"study": name, "fault": "none", "censored": flagged, "kept": clean.sum(), "hits": hits.sum(), "s": check}
    for kind in ("5% brighter", "8% noise", "dark slices"):
        runs = [with_spikes(run, kind, rng) for run in study.runs]
        before, (after, flagged) = study.fit(runs, "keep")[0], study.fit(runs, "censor")
        yield {"fault": kind, "censored": flagged, "kept": (before & clean).sum(), "hits": (after & clean).sum()}


if __name__ == "__main__":
    logging.disable()
    show("Hits with bad scans kept, and censored", [row for name in STUDIES for row in rows(name)])
