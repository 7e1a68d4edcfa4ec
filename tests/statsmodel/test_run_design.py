import numpy as np
import pandas as pd
import pytest
from helpers import contrast, model_file, node
from nilearn.glm.first_level import compute_regressor, make_first_level_design_matrix

from bidsbayes.analyses.subject.designs import build_design
from bidsbayes.glm.design import response
from bidsbayes.inputs.errors import InputError
from bidsbayes.statsmodel import read_stats_model
from bidsbayes.statsmodel.instructions import parse_instruction, transform
from bidsbayes.statsmodel.variables import Namespace, Variable

N_SCANS, TIMES = 150, 1 + 2.0 * np.arange(150)
RNG = np.random.default_rng(0)
EVENTS = pd.DataFrame(
    {
        "onset": np.round(9 * np.arange(30) + RNG.uniform(0, 5, 30), 1),
        "duration": 2.0,
        "trial_type": RNG.permutation(np.resize(["go", "stop"], 30)),
        "rt": RNG.uniform(0.3, 1.5, 30).round(3),
        "gain": RNG.integers(-3, 9, 30).astype(float),
    }
)


@pytest.fixture
def built(tmp_path):
    def build(x, instructions=(), events=EVENTS, confounds=None, hrf="spm", **model):
        for name, table in {"events.tsv": events, "confounds.tsv": confounds}.items():
            if table is not None:
                table.to_csv(tmp_path / name, sep="\t", index=False, na_rep="n/a")
        convolved = [name for name in x if confounds is None or name.startswith("trial_type")]
        run = node("Run", x, ["run"], instructions, {"HRF": {"Variables": convolved, "Model": hrf}} | model)
        chosen = read_stats_model(model_file(tmp_path / "m.json", run))
        nuisance = None if confounds is None else tmp_path / "confounds.tsv"
        return build_design(N_SCANS, tmp_path / "events.tsv", nuisance, 2.0, 1.0, chosen)

    return build


def regressor(rows, amplitudes=None):
    return response(rows["onset"].to_numpy(), rows["duration"].to_numpy(), TIMES, amplitudes)


@pytest.mark.parametrize("hrf", ["spm + derivative + dispersion", "glover + derivative"])
def test_columns_match_nilearns(built, hrf):
    ours = built(["trial_type.*"], hrf=hrf, Options={"HighPassFilterCutoffHz": 0.01}).design.matrix
    theirs = make_first_level_design_matrix(TIMES, EVENTS.iloc[:, :3], hrf, high_pass=0.01, oversampling=400)
    theirs = theirs.reset_index(drop=True)
    ours = ours.rename(columns=lambda name: name.removeprefix("trial_type."))
    assert set(ours) == set(theirs) and ours.iloc[:, :-1].corrwith(theirs.iloc[:, :-1]).min() > 0.999


def test_a_modulator_matches_nilearns(built):
    ours = built(["gain"], [{"Name": "Demean", "Input": "gain"}]).design.matrix["gain"]
    trials = EVENTS[["onset", "duration"]].assign(gain=EVENTS["gain"] - EVENTS["gain"].mean()).to_numpy().T
    assert np.corrcoef(ours, compute_regressor(trials, "spm", TIMES)[0][:, 0])[0, 1] > 0.999


FACTOR = {"Name": "Factor", "Input": ["trial_type"]}


@pytest.mark.parametrize(
    ("steps", "result"),
    [
        ([{"Name": "Scale", "Input": ["rt"]}], "rt"),
        ([{"Name": "Threshold", "Input": ["gain"], "Threshold": 2, "Signed": False, "Output": ["x"]}], "x"),
        ([{"Name": "Threshold", "Input": ["gain"], "Binarize": True, "Above": False}], "gain"),
        ([{"Name": "Sum", "Input": ["rt", "gain"], "Weights": [2, -1], "Output": "x"}], "x"),
        ([FACTOR, {"Name": "Product", "Input": ["trial_type.go", "rt"], "Output": "x"}], "x"),
        ([FACTOR, {"Name": "Or", "Input": ["trial_type.go", "gain"], "Output": "x"}], "x"),
        ([FACTOR, {"Name": "And", "Input": ["trial_type.go", "gain"], "Output": "x"}], "x"),
        ([FACTOR | {"Constraint": "mean_zero"}], "trial_type.stop"),
        ([{"Name": "Not", "Input": ["gain"]}], "gain"),
        ([{"Name": "Lag", "Input": ["rt"], "Difference": True}], "rt"),
        ([{"Name": "Replace", "Input": ["trial_type"], "Replace": {"go": 1, "stop": 5}}], "trial_type"),
        ([{"Name": "Rename", "Input": ["rt"], "Output": ["x"]}], "x"),
    ],
)
def test_instructions_match_pybids_on_clean_tables(steps, result):
    from bids.modeling.transformations import TransformerManager
    from bids.variables import BIDSVariableCollection, SimpleVariable

    names = ["trial_type", "rt", "gain"]
    space = Namespace({name: lambda name=name: Variable(EVENTS[name]) for name in names}, EVENTS.index)
    transform([*map(parse_instruction, steps)], space)
    tables = {name: pd.DataFrame({"amplitude": EVENTS[name], "subject": EVENTS.index}) for name in names}
    collection = BIDSVariableCollection([SimpleVariable(name, tables[name], "participants") for name in names])
    spelt = [{key.lower(): value for key, value in step.items()} for step in steps]
    theirs = TransformerManager(None).transform(collection, spelt)[result].values
    np.testing.assert_allclose(space[result].numbers(), np.ravel(theirs).astype(float), atol=1e-9)


def test_a_missing_modulator_keeps_its_trial_and_the_rest_are_centred(built):
    events = EVENTS.assign(rt=EVENTS["rt"].mask(EVENTS.index < 4))
    steps = [
        {"Name": "Filter", "Input": "rt", "Query": "trial_type == 'go' & gain > -9", "Output": "slow"},
        {"Name": "Demean", "Input": "slow"},
    ]
    matrix = built(["trial_type.go", "slow"], steps, events).design.matrix
    go = events.query("trial_type == 'go'")
    np.testing.assert_allclose(matrix["trial_type.go"], regressor(go))
    np.testing.assert_allclose(
        matrix["slow"], regressor(go, (go["rt"] - go["rt"].mean()).fillna(0).to_numpy()), atol=1e-12
    )


def test_simultaneous_early_numbered_and_unlabelled_events(built):
    events = pd.DataFrame(
        {
            "onset": [-4, 30, 30, 90, None],
            "duration": [2, 2, 2, 0, None],
            "trial_type": ["1", "1", "None", "None", None],
        }
    ).assign(size=[1, 2, 7, 4, None])
    steps = [{"Name": "Split", "Input": "size", "By": "trial_type"}]
    found = built(["trial_type.1", "size.trial_type[None]", "size.trial_type[3]"], steps, events)
    assert found.design.effects == ("trial_type.1", "size.trial_type[None]")
    assert found.design.matrix["trial_type.1"][:5].max() > 0.35
    np.testing.assert_allclose(found.design.matrix.iloc[:, 1], regressor(events[2:4], np.array([7, 4])))
    assert "1 of 5 events belong to no modelled condition." in found.summary["Notes"]


def test_a_model_may_give_the_rule_for_missing_durations(built):
    events = EVENTS.assign(duration=np.nan)
    with pytest.raises(InputError, match=r"events.tsv, line \d+ \(and .*'go' event has no duration"):
        built(["trial_type.go"], events=events)
    steps = [FACTOR, {"Name": "Assign", "Input": "rt", "Target": "trial_type.go", "TargetAttr": "duration"}]
    expected = regressor(events.assign(duration=events["rt"]).query("trial_type == 'go'"))
    np.testing.assert_allclose(built(["trial_type.go"], steps, events).design.matrix["trial_type.go"], expected)


def test_confounds_wildcards_spikes_and_cosines(built):
    scans = np.arange(N_SCANS)
    confounds = pd.DataFrame(
        {
            "RotX": np.sin(scans),
            "cosine00": np.cos(np.pi * (scans + 0.5) / N_SCANS),
            "motion_outlier00": 1 * (scans == 9),
            "non_steady_state_outlier00": 1 * (scans == 0),
        }
    )
    x = ["trial_type.go", "r*", "cosine*", "motion_outlier*", "aroma*"]
    found = built(x, confounds=confounds, Options={"HighPassFilterCutoffHz": 0.01})
    assert list(found.design.matrix) == ["trial_type.go", "RotX", "cosine00", "censored_1", "censored_10", "constant"]
    assert found.censored == [0, 9] and found.design.effects == ("trial_type.go",)


def test_a_low_pass_filter_keeps_fast_signal_out_of_the_effects(built):
    plain, filtered = (
        built(["trial_type.go"], Options=given).design.matrix for given in ({}, {"LowPassFilterCutoffHz": 0.08})
    )
    fast = np.cos(np.pi * np.outer(np.arange(N_SCANS) + 0.5, np.arange(49, N_SCANS)) / N_SCANS)
    assert np.abs(np.linalg.pinv(filtered) @ fast).max() < 1e-10 < 0.01 < np.abs(np.linalg.pinv(plain) @ fast).max()
    assert np.linalg.lstsq(filtered, plain["trial_type.go"])[0][0] == pytest.approx(1)


def test_a_finite_impulse_response_is_the_events_delayed(built):
    events = pd.DataFrame({"onset": [10.0, 100.0], "duration": 2.0, "trial_type": "go"})
    hrf = {"Variables": ["trial_type.go"], "Model": "fir", "Parameters": {"fir_delays": [0, 3]}}
    matrix = built(["trial_type.go"], events=events, HRF=hrf).design.matrix
    assert [np.flatnonzero(matrix[f"trial_type.go_delay_{k}"]).tolist() for k in (0, 3)] == [[5, 50], [8, 53]]


@pytest.mark.parametrize(
    ("x", "steps", "message"),
    [
        (["trial_type.Go"], [], "'Go' and 'go' differ only in letter case"),
        (["trial_type"], [], "line 2 .*is not a number"),
        (["gian", "tr"], [], r"(?s)2 problems.*Did you mean 'gain'"),
        (["rt"], [{"Name": "Convolve", "Input": "rt"}], "convolved twice"),
        (["rt"], [{"Name": "Filter", "Input": "rt", "Query": "__import__('os').getpid() > 0"}], "must compare"),
        (["rt"], [{"Name": "Resample", "Input": "rt"}], "'Resample' is not implemented"),
        (["rt"], [{"Name": "Scale", "Input": "rt", "Rescael": False}], "Did you mean 'Rescale'"),
    ],
)
def test_faulty_variables_are_named(built, x, steps, message):
    with pytest.raises(InputError, match=message):
        built(x, steps)


BAND = {"LowPassFilterCutoffHz": 0.01, "HighPassFilterCutoffHz": 0.1}
RUN = node("Run", ["a", "b"], ["run"])


@pytest.mark.parametrize(
    ("nodes", "more", "message"),
    [
        ([RUN | {"Contrast": []}], {}, r"Nodes\[0\].Contrast' is unknown.*Did you mean 'Contrasts'"),
        ([RUN | {"Contrasts": [contrast("c", {"z": 1})]}], {}, "'z' is not in Model.X"),
        ([RUN | {"Contrasts": [contrast("c", {"a": [1, 0], "b": [0, 1]})]}], {}, "its Test must be F"),
        ([node("Run", ["a"], [], model={"Options": BAND})], {}, "LowPass.* must be above"),
        ([node("Run", ["a"], [], model={"Software": {"bidsbayes": {"priro": "flat"}}})], {}, "Did you mean 'prior'"),
        ([node("Run", ["a"], [], model={"Software": {"bidsbays": {}}})], {}, "Did you mean 'bidsbayes'"),
        ([node("Run", ["a"], [], model={"HRF": {"Variables": ["a"], "Model": "afni"}})], {}, "'afni' is not impl"),
        ([RUN, node("Subject", [1], [])], {"Edges": [{"Source": "subject", "Destination": "run"}]}, "higher level"),
        ([RUN], {"Steps": []}, "draft"),
    ],
)
def test_faulty_model_files_are_named(tmp_path, nodes, more, message):
    with pytest.raises(InputError, match=f"m.json.*{message}"):
        read_stats_model(model_file(tmp_path / "m.json", *nodes, **more))
