"""Regions, F contrasts and real noise, through the public functions."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import box, random_design
from scipy import stats

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm import VoxelClass, fit_glm, make_design
from bidsbayes.inputs.errors import InputError
from bidsbayes.simulate.claims import Claims, bounded_blobs
from bidsbayes.simulate.fields import fmri_noise


def fitted(grid, design, signal, rng, **options):
    series = signal + fmri_noise(grid.mask, len(design), rng, fwhm=1.5)
    return fit_glm(grid.image(series.T), design, n_threads=1, **options)


def test_a_regions_interval_holds_its_mean_whatever_the_size():
    grid, rng, covered = box(24, 12, 12), np.random.default_rng(0), []
    regions = np.argwhere(grid.mask) // 4 @ [9, 3, 1]
    for size in (0, 0.1, 0.3, 3) * 2:
        design, truth = random_design(rng), size * (regions % 2)
        maps = fitted(grid, design, np.outer(design["a"], truth), rng, effects=["a", "b"]).contrast("a")
        for region in range(54):
            low, high = maps.region(grid.image(regions == region)).interval()
            covered.append(low < size * (region % 2) < high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_a_region_is_the_unshrunk_average_on_any_grid_and_an_empty_one_is_refused():
    grid, rng = box(6, 6, 6), np.random.default_rng(1)
    maps = fitted(grid, random_design(rng), 0, rng, effects=["a", "b"]).contrast("a")
    fine = np.zeros((18, 18, 18), np.uint8)
    fine[:9] = 1
    region = maps.region(nib.Nifti1Image(fine, nib.affines.from_matvec(np.eye(3), [-1, -1, -1])))
    assert (region.voxels, region.mean) == (108, pytest.approx(maps.unshrunk_mean.get_fdata()[:3].mean(), abs=1e-6))
    posterior = stats.t(region.degrees_of_freedom, region.mean, region.sd)
    assert (*region.interval(0.9), region.probability(0.1)) == pytest.approx(
        (*posterior.interval(0.9), posterior.sf(0.1))
    )
    with pytest.raises(InputError, match="holds no voxel"):
        maps.region(nib.Nifti1Image(0 * fine, np.eye(4)))


def test_an_f_contrast_of_nothing_shows_nothing():
    grid, shown = box(16, 16, 16), []
    for rng in np.random.default_rng(2).spawn(10):
        fit = fitted(grid, random_design(rng, list("abc")), 0, rng, effects=list("abc"))
        shown.append(fit.any_effect(*"abc").probabilities.max() > 0.95)
    assert sum(shown) <= 1


def test_many_rows_do_not_deny_a_response_and_no_effect_needs_a_threshold():
    grid, rng = box(16, 16, 16), np.random.default_rng(3)
    events, truth = rng.random(400) < 0.15, bounded_blobs(grid, 2, 3.5, rng)
    design = pd.DataFrame({f"lag{lag}": 1.0 * np.roll(events, lag) for lag in range(32)})
    signal = np.outer(design["lag2"] + design["lag3"], truth)
    fit = fitted(grid, design.assign(constant=1), signal, rng, effects=list(design))
    activated = fit.contrast("lag2 + lag3").classes(0.1).get_fdata().ravel() == VoxelClass.ACTIVATED
    found = fit.any_effect(*design)
    assert activated.sum() > 100 and found.log_bayes_factors[activated].min() > -3
    assert (
        np.mean(found.probabilities[truth > 0.7] > 0.95) > 0.9 > 0.01 > np.mean(found.probabilities[truth == 0] > 0.95)
    )
    assert not found.negligible(0).any() and not found.negligible(0.1).any()
    assert found.negligible(1)[truth == 0].mean() > 0.5 and not found.negligible(1)[truth > 0.9].any()


def test_a_condition_that_never_happened_shows_nothing_in_real_noise_unless_the_ppm_is_gaussian(data):
    folder, rng = data / "fmri/forrest-objects-preproc", np.random.default_rng(4)
    bold, mask = (nib.load(next(folder.rglob(f"*_{kind}.nii.gz"))).slicer[:, :, 18:30] for kind in ("bold", "mask"))
    grid, events = MaskedGrid.from_image(bold, mask), pd.read_table(next(folder.rglob("*_events.tsv")))
    motion = pd.read_table(next(folder.rglob("*_timeseries.tsv"))).filter(regex="^(trans|rot)_.$")
    shown = {"protected": 0, "gaussian": 0}
    for _ in range(6):
        invented = pd.DataFrame({"onset": rng.uniform(0, 290, 18), "duration": 4.0, "trial_type": "new"})
        design = make_design(pd.concat([events, invented]), bold.shape[3], 2.0, confounds=motion)
        for ppm in shown:
            maps = fit_glm(bold, design.matrix, mask=grid.mask_image(), effects=design.effects, ppm=ppm).contrast("new")
            shown[ppm] += Claims.from_maps(maps, np.zeros(maps.grid.graph.size), 0).any_activated
    assert shown["protected"] <= 1 and shown["gaussian"] >= 5
