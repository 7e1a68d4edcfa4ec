"""The smooth field in phantoms and in real noise, beside nilearn. Usage: python benchmarks/glm_accuracy.py [SEED]"""

import sys
from collections.abc import Iterator
from dataclasses import asdict

import nibabel as nib
import numpy as np
import pandas as pd
from common import DATA, in_memory, nilearn_maps, show
from nibabel import Nifti1Image
from real_noise import RUNS, RealRun

from bidsbayes.glm import fit_glm
from bidsbayes.simulate.fields import sparse_effect
from bidsbayes.simulate.scores import score, sham_rate


def compare(
    bold: Nifti1Image, design: pd.DataFrame, mask: Nifti1Image, truth: np.ndarray
) -> Iterator[dict[str, object]]:
    """Scores for the effects a and b, whose ``truth`` is (2, N), and for any shams."""
    names = [name for name in ("a", "b", "sham1", "sham2") if name in design]
    inside = mask.get_fdata() > 0
    fit = fit_glm(bold, design, mask=mask, effects=names, ppm="gaussian")
    methods = {"bidsbayes": [(maps.mean, maps.variance) for maps in map(fit.contrast, names)]}
    for fwhm in (4, 6, 8):
        methods[f"nilearn {fwhm} mm"] = [
            (maps["effect_size"], maps["effect_variance"]) for maps in nilearn_maps(bold, design, mask, fwhm, names)
        ]
    fitted = fit.mask.get_fdata()[inside] > 0
    for method, pairs in methods.items():
        mean, variance = np.array([[image.get_fdata()[inside][fitted] for image in p] for p in pairs]).swapaxes(0, 1)
        sd = np.sqrt(variance)
        shams = {"sham %": 100 * sham_rate(mean[2:], sd[2:])} if len(names) > 2 else {}
        yield {"method": method, **asdict(score(mean[:2], sd[:2], truth[:, fitted])), **shams}


def stored() -> Iterator[dict[str, object]]:
    """The three reference sets."""
    for name in ("phantom_white", "phantom_smooth", "realslab"):
        start = f"{DATA}/glm/{name.split('_')[0]}"
        mask, design = nib.load(f"{start}_mask.nii.gz"), pd.read_table(f"{start}_design.tsv")
        truth = nib.load(f"{start}_truth.nii.gz").get_fdata()[mask.get_fdata() > 0].T
        for row in compare(in_memory(DATA / f"glm/{name}_bold.nii.gz"), design, mask, truth):
            yield {"data": name, **row}


def fresh(seed: int) -> Iterator[dict[str, object]]:
    """New blobs (a), spheres (b) and shams, added to whole real runs."""
    for name, rng in zip(RUNS, np.random.default_rng(seed).spawn(len(RUNS)), strict=True):
        run = RealRun.read(name)
        grid = run.grid
        onsets = np.arange(4, run.series.shape[1] * run.repetition_time - 15, 5.0)
        invented = pd.DataFrame({"onset": onsets, "duration": 4.0})
        invented["trial_type"] = rng.permutation(np.resize(["a", "b", "sham1", "sham2", ""], len(onsets)))
        design = run.design(invented.query("trial_type != ''")).matrix
        truth = np.array([sparse_effect(grid, 16, rng, sharp=sharp) for sharp in (False, True)])
        percent = run.series + (design[["a", "b"]].to_numpy() @ truth).T
        for row in compare(grid.image(percent), design, grid.mask_image(), truth):
            yield {"data": name, **row}


if __name__ == "__main__":
    show("Reference sets", list(stored()))
    show("Fresh effects in real runs", list(fresh(int(sys.argv[1]) if sys.argv[1:] else 11)))
