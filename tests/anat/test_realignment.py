import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bidsbayes.anat.realignment import count_unsteady, motion_parameters, realign, shift_slices, typical_scan
from bidsbayes.anat.volume import Volume, grid_points, transformed
from bidsbayes.simulate.head import moving_run, simulate_head, with_rician_noise


def test_known_motion_is_found_within_a_tenth_of_a_mm_and_a_degree():
    rng = np.random.default_rng(5)
    truth = rng.uniform(-2, 2, (5, 6)) * np.repeat([1, np.pi / 180], 3) * (np.arange(5) != 2)[:, None]
    series, affine = moving_run(Volume.from_image(simulate_head(rng).render("bold", rng, noise=0)), truth)
    centre = grid_points(series.shape[1:], affine).mean(axis=0, dtype=float)
    error = np.abs(motion_parameters(realign(with_rician_noise(series, 1.5, rng), affine), centre) - truth)
    assert error[:, :3].max() < 0.1 and np.degrees(error[:, 3:]).max() < 0.1


@given(st.lists(st.floats(-0.5, 0.5), min_size=3, max_size=3), st.integers(0, 2))
def test_slices_are_moved_to_one_time(delays, axis):
    def wave(scans):
        return 100 + np.sin(scans / 2)

    shape = np.where(np.arange(3) == axis, 3, 1)
    series = wave(np.arange(40)[:, None] + delays).reshape(40, *shape)
    shift_slices(series, np.negative(delays), axis)
    assert np.abs(series.reshape(40, 3) - wave(np.arange(40))[:, None])[5:-5].max() < 0.02


def test_bright_first_scans_are_counted():
    series = np.random.default_rng(0).normal(100, 1, (50, 5, 5, 5))
    assert count_unsteady(series) == 0
    series[:2] *= 1.1
    assert count_unsteady(series) == 2


@given(st.integers(0, 10_000))
def test_interpolation_equals_scipys(seed):
    rng = np.random.default_rng(seed)
    affine = np.vstack([np.hstack([2 * np.eye(3), np.zeros((3, 1))]) + rng.normal(0, 0.3, (3, 4)), [0, 0, 0, 1]])
    values, voxels = rng.normal(size=(4, 5, 6)), rng.uniform(-1, 6, (30, 3))
    expected = ndimage.map_coordinates(values, voxels.T, order=1, mode="nearest")
    np.testing.assert_allclose(Volume(values, affine).at(transformed(affine, voxels))[:, 0], expected, atol=1e-4)


def test_a_bad_scan_is_no_reference_and_misleads_no_other():
    rng = np.random.default_rng(5)
    truth = rng.uniform(-1, 1, (5, 6)) * np.repeat([1, np.pi / 180], 3) * (np.arange(5) != 1)[:, None]
    series, affine = moving_run(
        Volume.from_image(simulate_head(rng, voxel_size=4).render("bold", rng, noise=0)), truth, 4
    )
    series[2] = 0
    series[3] *= 1.5
    assert np.array_equal(typical_scan(series[1:3]), series[1])
    centre = grid_points(series.shape[1:], affine).mean(axis=0, dtype=float)
    found = motion_parameters(realign(series, affine, bad=[2, 3]), centre)
    assert np.abs(found - truth[[0, 1, 1, 3, 4]])[:, :3].max() < 0.2
