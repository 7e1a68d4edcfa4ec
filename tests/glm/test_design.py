import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.glm.first_level import compute_regressor

from bidsbayes.glm import make_design
from bidsbayes.glm.design import peak_height, response

TIMES = np.arange(0, 200, 2.0)
EVENTS = pd.DataFrame({"onset": [10, 50, 90, 130], "duration": 8.0, "trial_type": list("abab")})


@pytest.mark.parametrize("duration", [0, 0.5, 4, 20])
def test_response_matches_nilearn(duration):
    onsets, durations = np.array([3.3, 41, 88.8, 150]), np.full(4, float(duration))
    theirs = compute_regressor([onsets, durations, np.ones(4)], "spm", TIMES, oversampling=400)[0][:, 0]
    assert np.corrcoef(response(onsets, durations, TIMES), theirs)[0, 1] > 0.9999


def test_one_unit_is_a_plateau_of_one():
    assert response(np.zeros(1), np.array([100.0]), np.array([60.0])) == pytest.approx(1)
    assert peak_height(0) == pytest.approx(0.21, abs=0.005)


@given(st.floats(-40, 150), st.floats(0.01, 30), st.floats(0.01, 30))
def test_adjacent_blocks_add_up(onset, first, second):
    parts = response(np.array([onset, onset + first]), np.array([first, second]), TIMES)
    np.testing.assert_allclose(parts, response(np.array([onset]), np.array([first + second]), TIMES), atol=1e-9)


def test_start_time_moves_the_scans():
    late = make_design(EVENTS, 100, 2, start_time=2).matrix["a"].to_numpy()
    np.testing.assert_allclose(late[:-1], make_design(EVENTS, 100, 2, start_time=0).matrix["a"][1:])


def test_derivatives_are_no_conditions_and_unlike_their_condition():
    design = make_design(EVENTS, 100, 2, hrf="dispersion")
    assert design.effects == ("a", "b")
    assert design.matrix[["a_derivative", "a_dispersion"]].corrwith(design.matrix["a"]).abs().max() < 0.3


def test_redundant_confounds_are_dropped_with_a_note():
    wobble = np.random.default_rng(0).standard_normal(100)
    design = make_design(EVENTS, 100, 2, confounds=pd.DataFrame({"x": wobble, "twice": 2 * wobble, "still": 0.0}))
    assert "x" in design.matrix and "twice" not in design.matrix
    assert "twice, still" in design.notes[0]


def test_a_confound_with_the_constants_name_does_not_remove_it():
    design = make_design(EVENTS, 100, 2, confounds=pd.DataFrame({"constant": np.ones(100)}))
    assert (design.matrix["constant"] == 1).all()
