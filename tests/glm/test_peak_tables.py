"""Local peaks, their names, and regions as users write them."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import box
from scipy import ndimage, stats
from scipy.spatial.distance import pdist

from bidsbayes.geometry.labels import Labels, anatomical_labels
from bidsbayes.glm import RegionEffect, fit_glm
from bidsbayes.glm.peaks import peak_table
from bidsbayes.inputs.errors import UsageError
from bidsbayes.inputs.regions import RegionOfInterest, regions_of_interest


def test_peaks_are_the_local_maxima_that_no_better_one_is_near():
    grid = box(14, 12, 10)
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=grid.mask.shape), 0.7)
    heights, ranked = field.ravel(), np.argsort(-field.ravel())
    summits = np.flatnonzero(field == ndimage.maximum_filter(field, 3, mode="nearest"))
    assert sorted(peak_table(grid, "a", ranked, {"height": heights}, 0)["height"]) == sorted(heights[summits])

    table = peak_table(grid, "a", ranked, {"height": heights}, 12)
    points = table[["x", "y", "z"]].to_numpy()
    assert 2 < len(table) < len(summits) and pdist(points).min() >= 12 and table["height"].is_monotonic_decreasing
    for summit in summits:
        near = np.linalg.norm(points - grid.positions[summit], axis=1) < 12
        assert table["height"][near].max() >= heights[summit]


def test_a_cluster_with_two_hills_has_two_rows():
    grid, rng = box(20, 8, 8), np.random.default_rng(1)
    centres = grid.positions[np.ravel_multi_index(([3, 9, 17], [4] * 3, [4] * 3), grid.mask.shape)]
    width = np.linalg.norm(centres[0] - centres[1]) / 3.5
    truth = np.array([4, 3, -3]) @ [np.exp(-0.5 * (grid.distances(centre) / width) ** 2) for centre in centres]
    design = pd.DataFrame({"task": rng.normal(size=100), "constant": 1})
    bold = grid.series_image(100 + np.outer(design["task"], truth) + rng.normal(size=(100, grid.size)), 2)
    fit = fit_glm(bold, design, effects=["task"], n_threads=1)
    maps = fit.contrast("task")
    sides = Labels(grid.image(1 + (grid.positions[:, 0] > centres[0, 0])), {1: "near", 2: "far"})

    peaks = maps.peaks(0.5, labels=sides)
    assert peaks[["class", "cluster", "region"]].to_numpy().tolist() == [
        ["activated", 1, "near"],
        ["activated", 1, "far"],
        ["deactivated", 2, "far"],
    ]
    assert np.allclose(peaks[["x", "y", "z"]], centres)
    mean, sd = (grid.nearest(image)[[grid.distances(at).argmin() for at in centres]] for image in (maps.mean, maps.sd))
    assert np.allclose(peaks[["lower_95", "upper_95"]].T, stats.norm(mean, sd).interval(0.95))
    shared = ["voxels", "x", "effect", "probability"]
    assert np.allclose(peaks.drop_duplicates("cluster")[shared], maps.clusters(0.5)[shared])
    joint = maps.peaks(0.5, joint=True)
    assert (
        list(joint["voxels"]) == [np.sum(maps.joint_ppm(0.5).get_fdata() > 0.95)] * 2 and joint["region"].isna().all()
    )
    assert np.allclose(fit.any_effect("task").peaks()[["x", "y", "z"]][:1], centres[0])
    assert maps.peaks(50, space="MNI").empty


def test_names_are_on_the_right_side_and_only_in_adult_mni_spaces():
    points = np.array([[40, -52, -19], [-38, -22, 58], [76, -30, 0], [200, 0, 0]])
    names, distances = anatomical_labels("MNI152NLin2009cAsym").at(points)
    assert names[0] == "Fusiform_R" and names[1].endswith("central_L") and names[2].startswith("Temporal")
    assert list(distances[:2]) == [0, 0] and 0 < distances[2] < 10 and names[3] is None
    assert not any(map(anatomical_labels, ("T1w", "MNIInfant", "MNIPediatricAsym", None)))


def test_the_nearest_label_is_the_nearest_in_mm():
    rng = np.random.default_rng(2)
    volume = rng.integers(1, 99, (12, 12, 12)) * (rng.random((12, 12, 12)) < 0.02)
    affine = np.diag([-1.0, 2, 3, 1])
    centres = np.argwhere(volume) * np.diag(affine)[:3]
    points = np.argwhere(volume == 0)[::50] * np.diag(affine)[:3]
    distances = Labels(nib.Nifti1Image(volume.astype(np.int16), affine), {}).at(points)[1]
    assert np.allclose(distances, np.linalg.norm(points[:, None] - centres, axis=2).min(axis=1), atol=0.051)


def test_a_regions_classes_are_those_of_students_t():
    posterior = stats.t(9, 0.05, 0.2)
    expected = posterior.sf(0.1), posterior.cdf(-0.1), posterior.cdf(0.1) - posterior.cdf(-0.1)
    assert RegionEffect(0.05, 0.2, 9, 1).classes(0.1) == pytest.approx(expected)


@pytest.mark.parametrize("text", ["a=1,-2,3.5,8", " a = 1, \N{MINUS SIGN}2, 3.5, 8", "a=[1 -2 3.5 8]"])
def test_a_sphere_is_read_as_people_write_it(text):
    assert RegionOfInterest.from_text(text) == RegionOfInterest("a", (1, -2, 3.5), 8)


@pytest.mark.parametrize("texts", [["1,2,3,8"], ["a=1,2,3"], ["a=1,2,3,0"], ["a=nan,2,3,8"], ["a=1,2,3,8", "a=x.nii"]])
def test_a_doubtful_region_is_refused(texts):
    with pytest.raises(UsageError):
        regions_of_interest(texts)
