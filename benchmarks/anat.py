"""Segmentation against truth and SPM, on changed heads too; motion recovery; and the tissue prior."""

import time
from collections.abc import Iterator
from dataclasses import asdict

import nibabel as nib
import numpy as np
from common import DATA, in_memory, show
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from nibabel.processing import resample_to_output
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsbayes.anat import Segmentation, Template, segment
from bidsbayes.anat.realignment import motion_parameters, realign
from bidsbayes.anat.template import bundled_map
from bidsbayes.anat.volume import Volume
from bidsbayes.compute.threads import thread_map
from bidsbayes.geometry import MaskedGrid
from bidsbayes.inputs.errors import InputError
from bidsbayes.simulate.fields import smooth_noise, sparse_effect
from bidsbayes.simulate.head import coil_field, moving_run, simulate_head, with_rician_noise
from bidsbayes.simulate.scores import dice, score
from bidsbayes.spatial import MapLikelihood, fit_map

FOLDER = DATA / "t1w"


def load(name: str) -> tuple[Nifti1Image, Nifti1Image]:
    """A head, and its true labels or else SPM's."""
    kind = "truth" if name.startswith("sim") else "spm"
    return in_memory(FOLDER / f"sub-{name}_T1w.nii.gz"), in_memory(FOLDER / f"sub-{name}_desc-{kind}_dseg.nii.gz")


def overlap(found: Segmentation, labels: Nifti1Image) -> dict[str, float]:
    """Dice for each tissue."""
    return dict(zip(found.volumes, dice(found.labels.dataobj, labels.dataobj), strict=True))


def accuracy(name: str) -> dict[str, object]:
    """One reference head."""
    (t1w, labels), start = load(name), time.process_time()
    found = segment(t1w, n_threads=1)
    row = {"head": name, "CPU seconds": time.process_time() - start, **overlap(found, labels)}
    warped, template = Volume.from_image(found.normalised(found.corrected)), Volume.from_image(bundled_map("t1"))
    brain = template.at(warped.points)[:, 0] > 51
    row["r"] = np.corrcoef(warped.flat[brain, 0], template.smoothed(0.7).at(warped.points[brain])[:, 0])[0, 1]
    if name.startswith("sim"):
        ratio = (
            found.bias_field.dataobj[::4, ::4, ::4]
            / nib.load(FOLDER / f"sub-{name}_desc-truth_biasfield.nii.gz").get_fdata()
        )
        row["bias error"] = np.log(ratio)[np.isin(labels.dataobj[::4, ::4, ::4], (1, 2))].std()
    return row | {"least Jacobian": found.warp.volume_ratios.min(), "converged": found.converged}


def changed_heads(name: str) -> Iterator[tuple[str, Nifti1Image, Nifti1Image]]:
    """A head as other scanners and pipelines might give it, and three that must be refused."""
    (t1w, labels), rng = load(name), np.random.default_rng(1)
    values, white = t1w.dataobj, np.median(t1w.dataobj[labels.dataobj == 2])

    def moved(turn: list[float], shift: list[float]) -> list[Nifti1Image]:
        matrix = from_matvec(Rotation.from_rotvec(turn, degrees=True).as_matrix(), shift)
        return [Nifti1Image(image.dataobj, matrix @ image.affine) for image in (t1w, labels)]

    def like(new: np.ndarray) -> tuple[Nifti1Image, Nifti1Image]:
        return Nifti1Image(new.astype(np.float32), t1w.affine), labels

    yield "pitch 25, origin 100 mm off", *moved([25, 0, 0], [60, -60, 53])
    yield "tilt 25 about all axes", *moved([-14.5, 14.5, 14.5], [0, 0, -100])
    yield "other voxel order", *(image.as_reoriented([[2, -1], [0, 1], [1, -1]]) for image in (t1w, labels))
    yield "skull-stripped", *like(values * ndimage.binary_dilation(np.isin(labels.dataobj, (1, 2)), iterations=3))
    y, z = np.indices(values.shape)[1:]
    yield "defaced", *like(values * ((y - z < 0.45 * values.shape[1]) | (labels.dataobj > 0)))
    yield (
        "7% more noise, 60% more bias",
        *like(with_rician_noise(values * coil_field(Volume.from_image(t1w), 0.6, rng), 0.07 * white, rng)),
    )
    yield "0.7 mm", resample_to_output(t1w, 0.7, order=1), resample_to_output(labels, 0.7, order=0)
    yield "upside down", *moved([0, 180, 0], [0, 0, 0])
    yield "back to front", *moved([0, 0, 180], [0, 0, 0])
    yield "noise", *like(np.abs(ndimage.gaussian_filter(rng.normal(size=values.shape), 3)))


def robustness(name: str) -> list[dict[str, object]]:
    """Dice on changed heads."""
    template = Template.default()

    def attempt(case: tuple[str, Nifti1Image, Nifti1Image]) -> dict[str, object]:
        try:
            found = segment(case[1], template=template, n_threads=1)
        except InputError as error:
            return {"change": case[0], "refused": str(error)[38:100]}
        return {"change": case[0], **overlap(found, case[2]), "agreement": found.head.agreement}

    return thread_map(attempt, changed_heads(name), None)


def motion() -> dict[str, object]:
    """The largest error in 30 scans that move by up to 3 mm and 3 degrees, with 2% noise."""
    rng, (_, labels) = np.random.default_rng(2), load("sim18")
    truth = rng.uniform(-3, 3, (30, 6)) * np.repeat([1, np.pi / 180], 3) * (np.arange(30) != 15)[:, None]
    series, affine = moving_run(Volume(np.array([2, 80, 62, 100])[labels.dataobj.astype(int)], labels.affine), truth)
    series = with_rician_noise(series[..., 8:48], 1.5, rng)
    centre = Volume(np.zeros(labels.shape), labels.affine).smoothed(0, 3).points.mean(axis=0, dtype=float)
    error = np.abs(motion_parameters(realign(series, affine @ from_matvec(np.eye(3), [0, 0, 8])), centre) - truth)
    return {"mm": error[:, :3].max(), "degrees": np.degrees(error[:, 3:].max())}


def tissue_prior() -> Iterator[dict[str, object]]:
    """Effects that lie in the grey matter only, and effects that ignore it, under smooth noise."""
    shares = simulate_head(np.random.default_rng(3), voxel_size=1).shares.smoothed(0.8, 2)
    grid = MaskedGrid(shares.values[..., :2].sum(axis=3) > 0.2, shares.affine)
    tissues, rng = shares.values[grid.mask].T[:3], np.random.default_rng(4)
    noise, effect = smooth_noise(grid.mask, 33, 1.2, rng), 2.5 * sparse_effect(grid, 30, rng)
    for kind, truth in (("in grey matter", effect * tissues[0] * (tissues[0] > 0.1)), ("anywhere", effect)):
        for prior in ("adaptive", "tissue"):
            likelihood = MapLikelihood(truth + noise[0], np.ones(len(truth)), noise[1:])
            found = fit_map(likelihood, grid.graph, prior=prior, tissues=tissues)
            yield {"effects": kind, "prior": prior, **asdict(score(found.mean, np.sqrt(found.variance), truth))}


if __name__ == "__main__":
    show("Reference heads", [accuracy(name) for name in ("sim04", "sim18", "uih", "colin")])
    for name in ("sim04", "uih"):
        show(f"Changes to {name}", robustness(name))
    show("Motion", [motion()])
    show("The tissue prior", list(tissue_prior()))
