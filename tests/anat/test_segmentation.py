import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsbayes.anat import segment
from bidsbayes.inputs.errors import InputError
from bidsbayes.simulate.head import simulate_head
from bidsbayes.simulate.scores import dice


@pytest.fixture(scope="module")
def head():
    return simulate_head(np.random.default_rng(8), voxel_size=2)


def placed(image, turn, shift=(0, 0, 0)):
    matrix = from_matvec(Rotation.from_rotvec(turn, degrees=True).as_matrix(), shift)
    return nib.Nifti1Image(image.dataobj, matrix @ image.affine)


def test_a_tilted_far_and_biased_head_gives_its_tissues_and_its_warp(head):
    t1w = placed(head.render("T1w", np.random.default_rng(1), bias=0.9), [20, -10, 10], [60, -60, 50])
    found = segment(t1w)
    assert min(dice(found.labels.dataobj, head.labels)[:2]) > 0.92
    assert not found.coverage.partial and not found.warnings
    assert found.tissues.values.min() >= 0 and found.tissues.values.sum(axis=3).max() <= 1.0001
    assert found.volumes["WM"] == pytest.approx(0.008 * np.sum(head.labels == 2), rel=0.06)
    white = ndimage.binary_erosion(head.labels == 2)
    assert np.std(np.log(found.corrected.dataobj[white])) < 0.4 * np.std(np.log(t1w.dataobj[white]))

    brain = np.isin(head.labels.ravel(), (1, 2))
    points = found.t1w.points[brain]
    there = found.warp.to_template(points)
    assert np.median(np.linalg.norm(there - head.origins.flat[brain], axis=1)) < 1.5
    assert np.percentile(np.linalg.norm(found.warp.to_subject(there) - points, axis=1), 99) < 0.1
    assert found.warp.volume_ratios.min() > 0


@pytest.mark.slow
def test_a_t2w_on_its_own_grid_helps_a_noisy_t1w(head):
    rng = np.random.default_rng(2)
    t1w = head.render("T1w", rng, noise=14)
    t2w = placed(head.render("T2w", rng).as_reoriented([[1, -1], [0, 1], [2, 1]]), [4, 0, -3], [5, 2, -3])
    alone, both = (dice(segment(*images).labels.dataobj, head.labels) for images in ([t1w], [t1w, t2w]))
    assert both[0] > alone[0] + 0.02


@pytest.mark.parametrize("fault", ["upside down", "T2w", "noise", "metres"])
@pytest.mark.slow
def test_a_failed_alignment_is_never_a_result(head, fault):
    rng = np.random.default_rng(3)
    image = head.render("T2w" if fault == "T2w" else "T1w", rng)
    image = {
        "upside down": placed(image, [0, 180, 0]),
        "noise": nib.Nifti1Image(np.abs(ndimage.gaussian_filter(rng.normal(size=image.shape), 2)), image.affine),
        "metres": nib.Nifti1Image(image.dataobj, np.diag([1e-3, 1e-3, 1e-3, 1]) @ image.affine),
    }.get(fault, image)
    with pytest.raises(InputError, match=r"alignment|whole brain"):
        segment(image)


@pytest.mark.parametrize(
    ("name", "kind", "least"), [("sim04", "truth", (0.955, 0.97, 0.83)), ("uih", "spm", (0.90, 0.96, 0.7))]
)
@pytest.mark.slow
def test_reference_heads(data, name, kind, least):
    found = segment(nib.load(data / f"t1w/sub-{name}_T1w.nii.gz"))
    labels = nib.load(data / f"t1w/sub-{name}_desc-{kind}_dseg.nii.gz").get_fdata()
    assert found.converged and np.all(np.array(dice(found.labels.dataobj, labels)) >= least)
    assert not found.coverage.partial
    if kind == "truth":
        truth = nib.load(data / f"t1w/sub-{name}_desc-truth_biasfield.nii.gz").get_fdata()
        error = np.log(found.bias_field.dataobj[::4, ::4, ::4] / truth)
        assert error[np.isin(labels[::4, ::4, ::4], (1, 2))].std() <= 0.009
