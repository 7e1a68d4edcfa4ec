import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsbayes.glm import BadScans, find_bad_scans, fit_glm, make_design
from bidsbayes.glm.design import response
from bidsbayes.inputs.errors import InputError

N_SCANS, SHAPE = 100, (8, 8, 10)


def design_of(onsets, duration, repetition_time=2.0):
    events = pd.DataFrame({"onset": onsets, "duration": duration, "trial_type": "a"})
    return make_design(events, N_SCANS, repetition_time).matrix


@pytest.fixture
def design():
    return design_of(np.arange(10, 190, 40), 12.0)


@pytest.fixture
def bold(design):
    return 100 + np.random.default_rng(0).normal(size=(*SHAPE, N_SCANS)) + design["a"].to_numpy()


def found_in(bold, design, **options):
    return find_bad_scans(bold.reshape(-1, N_SCANS).T, design, ["a"], **options)


def fitted(bold, design, **options):
    return fit_glm(nib.Nifti1Image(bold, np.eye(4)), design, effects=["a"], prior="flat", **options)


@pytest.mark.parametrize(
    ("where", "factor", "expected"),
    [
        (np.s_[..., 50], 0, BadScans(blank=(50,))),
        (np.s_[..., 0], 0.01, BadScans(blank=(0,))),
        (np.s_[..., 40:], 0, BadScans(blank=tuple(range(40, 100)))),
        (np.s_[:, :, 3, 20:35], 0, BadScans(blank=tuple(range(20, 35)))),
        (np.s_[..., 99], np.inf, BadScans(non_finite=(99,))),
        (np.s_[:, :, 2:6, 50], np.nan, BadScans(non_finite=(50,))),
        (np.s_[..., [7, 30, 99]], 1.04, BadScans(outlying=(7, 30, 99))),
        (np.s_[..., 60:64], 0.7, BadScans(outlying=(60, 61, 62, 63))),
        (np.s_[:, :, 4, 12], 1.2, BadScans(outlying=(12,))),
        (np.s_[:, :, 4, 12], 0.05, BadScans(outlying=(12,))),
        (np.s_[..., 12], 1e20, BadScans(outlying=(12,))),
        (np.s_[..., ::7], 1.1, BadScans(outlying=tuple(range(0, 100, 7)))),
        # Faults of voxels, and a lasting step, are no faults of scans.
        (np.s_[:, :, :7], np.nan, BadScans()),
        (np.s_[:2, :, 0, ::3], np.nan, BadScans()),
        (np.s_[1, 1, 1, 5], np.nan, BadScans()),
        (np.s_[..., 50:], 1.1, BadScans()),
    ],
)
def test_each_kind_is_found_and_nothing_else(bold, design, where, factor, expected):
    bold[where] *= factor
    assert found_in(bold, design) == expected


def test_censoring_equals_a_fit_without_those_scans(bold, design, caplog):
    kept = ~np.isin(np.arange(N_SCANS), [9, 50, 70])
    expected = np.linalg.lstsq(design[kept], bold.reshape(-1, N_SCANS).T[kept])[0][0].reshape(SHAPE)
    bold[0] = np.nan
    bold[..., 9], bold[:, :, 2:6, 50] = 0, np.nan
    bold[..., 70] *= 3
    fit = fitted(bold, design, ar_order=0)
    assert fit.bad_scans == (BadScans((9,), (50,), (70,)),)
    assert "blank: 10; not finite: 51; outlying: 71" in caplog.text
    assert not fit.mask.get_fdata()[0].any() and fit.mask.get_fdata()[1:].all()
    np.testing.assert_allclose(fit.contrast("a").unshrunk_mean.get_fdata()[1:], expected[1:], atol=1e-3)


def test_the_rule_overrides_and_a_users_own_column_is_not_doubled(bold, design):
    bold[..., 9] = 0
    bold[..., 70] *= 3
    assert fitted(bold, design, bad_scans="keep-outliers").bad_scans == (BadScans(blank=(9,)),)
    assert fitted(bold, design, bad_scans="keep").bad_scans == (BadScans(),)
    assert found_in(bold, design, censored=[9]) == BadScans(outlying=(70,))
    own = design.assign(first=np.eye(N_SCANS)[9], second=np.eye(N_SCANS)[70])
    assert fitted(bold, own).likelihood.degrees_of_freedom == N_SCANS - own.shape[1]
    with pytest.raises(InputError, match="keep-outliers"):
        fitted(bold, design, bad_scans="drop")


def test_a_run_that_is_mostly_blank_is_refused_for_that(bold, design):
    bold[..., 12:] = 0
    with pytest.raises(InputError, match="88 of its 100 scans are bad"):
        fitted(bold, design)


@given(
    st.sampled_from([0.7, 2.0, 3.0, 7.0]),
    st.sampled_from([0.0, 2.0, 15.0]),
    st.integers(1, 8),
    st.sampled_from([1, 6, 300]),
    st.sampled_from([10, 100, 10_000]),
    st.floats(-1.5, 1.5),
    st.integers(0, 1000),
)
def test_a_strong_response_in_every_voxel_is_never_an_outlier(step, duration, n_events, n_voxels, size, delay, seed):
    rng = np.random.default_rng(seed)
    onsets = step * (10 + 10 * rng.choice(8, n_events, replace=False) + rng.random(n_events))
    signal = response(onsets + delay, np.full(n_events, duration), step * (np.arange(N_SCANS) + 0.5))
    series = 1e5 + rng.normal(size=(N_SCANS, n_voxels)) + size * np.outer(signal, rng.uniform(0.5, 1, n_voxels))
    assert not find_bad_scans(series, design_of(onsets, duration, step), ["a"])


def test_a_response_that_the_design_lacks_is_no_outlier_but_a_spike_on_it_is(bold, design):
    bold += 100 * response(np.array([71.3]), np.zeros(1), 2.0 * np.arange(N_SCANS))
    assert not found_in(bold, design)
    bold[..., 10] += 10
    assert found_in(bold, design) == BadScans(outlying=(10,))


@pytest.mark.parametrize("name", ["forrest-objects-preproc", "spm-auditory-preproc"])
def test_a_clean_real_run_keeps_its_scans_and_planted_spikes_are_found(data, name):
    bold, mask = (nib.load(next((data / "fmri" / name).rglob(f"*_{kind}.nii.gz"))) for kind in ("bold", "mask"))
    series = bold.get_fdata(dtype=np.float32)[mask.get_fdata() > 0].T
    assert not find_bad_scans(series)
    series[[20, 61]] *= 1.05
    assert find_bad_scans(series) == BadScans(outlying=(20, 61))
