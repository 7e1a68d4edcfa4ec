import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import box

from bidsbayes.group import fit_group
from bidsbayes.simulate.fields import smooth_noise
from bidsbayes.simulate.group import random_atlas, regional_subjects

GRID = box(12, 12, 12)


@pytest.mark.slow
def test_groups_of_noise_show_nothing_at_a_new_site_or_in_any_region():
    shown = []
    for rng in np.random.default_rng(0).spawn(8):
        labels = random_atlas(GRID, 12, rng)
        effects = regional_subjects(GRID, labels, np.zeros(len(labels)), 0.3 * np.eye(12), 24, rng)
        fit = fit_group(effects, None, pd.DataFrame({"mean": np.ones(24)}), sites=np.arange(24) % 3, n_threads=1)
        maps, regional = fit.contrast("mean"), fit.regional("mean", GRID.image(labels), n_draws=200)
        images = (maps.ppm(), maps.joint_ppm(), maps.new_site_ppm(), regional.ppm(), regional.region_ppm())
        shown.append([image.get_fdata().max() > 0.95 for image in (*images, fit.any_effect("mean").ppm)])
    assert np.sum(shown, axis=0).max() <= 1


def test_a_regions_interval_is_about_the_t_test_of_the_subjects_averages():
    values = smooth_noise(GRID.mask, 20, 3, np.random.default_rng(1))
    maps = fit_group([*map(GRID.image, values)], None, pd.DataFrame({"mean": np.ones(20)})).contrast("mean")
    inside = GRID.distances((15, 15, 15)) < 9
    region, averages = maps.region(GRID.image(inside)), values[:, inside].mean(axis=1)
    assert (region.mean, region.degrees_of_freedom) == (pytest.approx(averages.mean(), abs=0.005), 19)
    assert region.sd == pytest.approx(averages.std(ddof=1) / np.sqrt(20), rel=0.05)


@pytest.mark.parametrize("ppm", ["protected", "gaussian"])
def test_down_weighting_two_real_outliers_invents_no_difference(data, ppm):
    folder = data / "fmri/wager-reappraisal-group"
    people = (17, 16, 2, 22, 10, 8, 9, 18, 21, 27)
    images = [nib.load(next(folder.rglob(f"sub-{label:02}_*statmap.nii.gz"))) for label in people]
    design = pd.DataFrame({"mean": 1.0, "first": [1.0] * 5 + [0.0] * 5})
    fit = fit_group(images, None, design, mask=nib.load(next(folder.glob("*_mask.nii.gz"))), ppm=ppm)
    assert fit.subjects["weight"].min() < 0.5
    assert np.mean(fit.contrast("first").posterior.tails(0)[0] > 0.95) <= (0.02 if ppm == "gaussian" else 0)
