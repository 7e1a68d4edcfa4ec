import re
import shlex

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import model_file, node

from bidsbayes.analyses.subject.designs import build_design
from bidsbayes.analyses.subject.timing import run_timing
from bidsbayes.dcm import Network
from bidsbayes.dcm.inputs import exact_inputs
from bidsbayes.dcm.runs import make_run
from bidsbayes.glm import make_design
from bidsbayes.glm.design import response
from bidsbayes.inputs.errors import InputError, SubjectFaults
from bidsbayes.inputs.events import read_events
from bidsbayes.inputs.model import EventRules, RunModel
from bidsbayes.statsmodel import flag_model, read_stats_model

N_SCANS = 120
EVENTS = pd.DataFrame({"onset": 12.0 + 18 * np.arange(12), "duration": 6.0, "trial_type": ["go", "stop"] * 6})
GO = EVENTS["trial_type"] == "go"
NETWORK = Network("one", ("V1",), drives=(("go", "V1"),))


def regressor(rows, heights=None, tr=2.0):
    return response(*rows[["onset", "duration"]].to_numpy().T, tr * (np.arange(N_SCANS) + 0.5), heights)


def offered(error, flag):
    """The settings that a flag stands for, which the message must name."""
    assert flag in str(error.value)
    name, *value = shlex.split(flag)
    name = name.removeprefix("--").replace("-", "_")
    return {name: tuple(value) if name == "recode" else value[0] if value else True}


@pytest.fixture
def saved(tmp_path):
    def save(events, name="events.tsv"):
        events.to_csv(tmp_path / name, sep="\t", index=False, na_rep="n/a")
        return tmp_path / name

    return save


@pytest.fixture
def built(saved):
    def build(events, sidecar=2.0, header=None, **settings):
        model = flag_model(RunModel(confounds=()), **settings)
        image = nib.Nifti1Image(np.zeros((2, 2, 2, N_SCANS), np.float32), np.eye(4))
        image.header.set_zooms((1, 1, 1, header or sidecar))
        timing = run_timing({"RepetitionTime": sidecar}, image, model.settings.repetition_time)
        tr = timing.repetition_time
        return build_design(N_SCANS, saved(events), None, tr, None, model, header_time=timing.header_time).design

    return build


TWICE = pd.concat([EVENTS, EVENTS])
REPEATS = [TWICE, TWICE.assign(trial=range(24)), pd.concat([EVENTS] * 6), pd.concat([EVENTS, EVENTS[:3]])]


@pytest.mark.parametrize("events", REPEATS)
def test_repeats_count_once_in_every_design(built, saved, events):
    for design in (built(events), make_design(events, N_SCANS, 2.0)):
        np.testing.assert_allclose(design.matrix["go"], regressor(EVENTS[GO]))
        assert any("counted once" in note for note in design.notes)
    for given in (events, read_events(saved(events), 240)[0]):
        run = make_run(NETWORK, np.ones((N_SCANS, 1)), given, tr=2.0)
        assert np.ptp(exact_inputs(NETWORK, run.events, N_SCANS, 2.0).values) == 1
        assert any("counted once" in note for note in run.notes)


def test_repeats_add_up_if_asked(built, saved):
    np.testing.assert_allclose(built(TWICE, repeated_events="keep").matrix["go"], 2 * regressor(EVENTS[GO]))
    events, _ = read_events(saved(TWICE), 240, rules=EventRules(repeated_events="keep"))
    run = make_run(NETWORK, np.ones((N_SCANS, 1)), events, tr=2.0)
    assert np.ptp(exact_inputs(NETWORK, run.events, N_SCANS, 2.0).values) == 2


def test_a_modulator_is_centred_without_repeats_and_simultaneous_offers_add_up(saved, tmp_path):
    offers = TWICE.assign(gain=[*range(12), *range(6), *range(20, 26)], side=np.repeat(["left", "right"], 12))
    hrf = {"HRF": {"Variables": ["gain"], "Model": "spm"}}
    run = node("Run", ["gain"], ["run"], [{"Name": "Demean", "Input": "gain"}], hrf)
    model = read_stats_model(model_file(tmp_path / "model.json", run))
    design = build_design(N_SCANS, saved(pd.concat([offers, offers[:4]])), None, 2.0, 1.0, model).design
    expected = regressor(offers, (offers["gain"] - offers["gain"].mean()).to_numpy())
    np.testing.assert_allclose(design.matrix["gain"], expected)


def test_a_code_in_a_modulator_is_refused_and_each_remedy_works(saved, tmp_path):
    events = EVENTS.assign(rt=[-999, *np.linspace(0.4, 1.4, 11)])
    run = node("Run", ["rt"], ["run"], [], {"HRF": {"Variables": ["rt"], "Model": "spm"}})
    model = read_stats_model(model_file(tmp_path / "model.json", run))
    with pytest.raises(InputError, match=r"line 2: the rt is -999.*--trust-column rt") as error:
        build_design(N_SCANS, saved(events), None, 2.0, 1.0, model)
    for settings, rows in [(offered(error, "--recode rt:-999=n/a"), events[1:]), ({"trust_column": ["rt"]}, events)]:
        mended = model.replacing(model.run.with_settings(settings))
        design = build_design(N_SCANS, saved(events), None, 2.0, 1.0, mended).design
        np.testing.assert_allclose(design.matrix["rt"], regressor(rows, rows["rt"].to_numpy()))


PLACEHOLDERS = pd.DataFrame({"onset": 0.0, "duration": 6.0, "trial_type": ["go"] * 100})
UNTIMED = pd.DataFrame({"onset": [5.0], "duration": np.nan, "trial_type": "go"})


def in_units(onset, duration):
    return EVENTS.assign(onset=EVENTS["onset"] * onset, duration=EVENTS["duration"] * duration)


@pytest.mark.parametrize(
    ("events", "flag", "meant"),
    [
        (pd.concat([EVENTS, PLACEHOLDERS]), "--repeated-events drop", EVENTS),
        (pd.concat([EVENTS, PLACEHOLDERS.assign(onset=-1, duration=range(100))]), "--repeated-events drop", EVENTS),
        (pd.concat([EVENTS, PLACEHOLDERS]), "--repeated-events once", pd.concat([EVENTS, PLACEHOLDERS[:1]])),
        (pd.concat([EVENTS, PLACEHOLDERS]), "--repeated-events keep", pd.concat([EVENTS, PLACEHOLDERS])),
        (in_units(0.5, 0.5), "--event-units scans", EVENTS),
        (in_units(0.5, 0.5), "--event-units seconds", in_units(0.5, 0.5)),
        (in_units(0.03, 0.03), "--event-units seconds", in_units(0.03, 0.03)),
        (in_units(1000, 1000), "--event-units milliseconds", EVENTS),
        (in_units(1, 50), "--event-units millisecond-durations", in_units(1, 0.05)),
        (in_units(3, 1), "--event-units seconds", in_units(3, 1)),
        (pd.concat([EVENTS, UNTIMED]), "--missing-duration 0", pd.concat([EVENTS, UNTIMED.fillna(0)])),
        (pd.concat([EVENTS, UNTIMED.fillna(-1)]), "--missing-duration drop", EVENTS),
        (pd.concat([EVENTS, UNTIMED.assign(onset=np.nan)]), "--missing-duration drop", EVENTS),
        (EVENTS.assign(trial_type=[*EVENTS["trial_type"][:10], "Go", "stop"]), "--recode trial_type:go=Go", None),
        (EVENTS.assign(modulation=[np.nan, *[1] * 11]), "--recode modulation:n/a=0", EVENTS[1:]),
        (EVENTS.assign(modulation=[np.nan, *[2] * 11]), "--ignore-modulation", EVENTS),
    ],
)
def test_each_refusal_names_a_flag_that_gives_the_right_design(built, events, flag, meant):
    with pytest.raises(InputError) as error:
        built(events)
    column = built(events, **offered(error, flag)).matrix["Go" if meant is None else "go"]
    meant = EVENTS if meant is None else meant
    np.testing.assert_allclose(column, regressor(meant[meant["trial_type"] == "go"]), atol=1e-9)


@pytest.mark.parametrize("tr", [0.72, 1.5, 3.0])
def test_times_in_scans_are_found_at_any_repetition_time(saved, tr):
    scans = in_units(0.5, 0.5)
    with pytest.raises(InputError, match="event_units='scans'"):
        make_design(scans, N_SCANS, tr)
    with pytest.raises(InputError, match="--event-units scans"):
        read_events(saved(scans), N_SCANS * tr, repetition_time=tr)
    with pytest.raises(InputError, match=re.escape("events.attrs['event_units'] = 'scans'")):
        make_run(NETWORK, np.ones((N_SCANS, 1)), scans, tr=tr)
    design = make_design(scans, N_SCANS, tr, event_units="scans")
    np.testing.assert_allclose(design.matrix["go"], regressor(in_units(tr / 2, tr / 2)[GO], tr=tr))
    scans.attrs["event_units"] = "scans"
    assert make_run(NETWORK, np.ones((N_SCANS, 1)), scans, tr=tr).events["onset"][0] == 6 * tr


@pytest.mark.parametrize("sidecar", [1.5, 2.5, 3.0, 2000.0])
def test_a_repetition_time_that_the_header_and_the_events_contradict(built, sidecar):
    with pytest.raises(InputError) as error:
        built(EVENTS, sidecar, header=2.0)
    for settings in (offered(error, "--repetition-time header"), {"repetition_time": 2}):
        np.testing.assert_allclose(built(EVENTS, sidecar, 2.0, **settings).matrix["go"], regressor(EVENTS[GO]))
    if sidecar < 30:
        design = built(EVENTS, sidecar, 2.0, **offered(error, "--repetition-time sidecar"))
        np.testing.assert_allclose(design.matrix["go"], regressor(EVENTS[GO], tr=sidecar))


OTHER = pd.DataFrame({"onset": ["230", "0", "0", "0", "0", "soon"], "duration": [-1, 0, 0, 0, 0, "long"]})


@pytest.mark.parametrize(
    ("events", "header"),
    [
        (EVENTS, 1.0),
        (EVENTS, 2000.0),
        (EVENTS, 3.0),
        (EVENTS[:9], 2.0),
        (pd.concat([EVENTS, OTHER]), 2.0),
        (pd.concat([EVENTS[:6], OTHER]), 2.0),
        (EVENTS.assign(modulation=["AM", "FM"] * 6), 2.0),
    ],
)
def test_valid_runs_are_not_refused(built, events, header):
    own = events[events["trial_type"] == "go"].astype({"onset": float, "duration": float})
    np.testing.assert_allclose(built(events, header=header).matrix["go"], regressor(own))


def test_a_dcm_checks_only_its_own_conditions(saved):
    events, _ = read_events(saved(pd.concat([EVENTS, UNTIMED.assign(trial_type="press")])), 240, conditions={"go"})
    assert set(make_run(NETWORK, np.ones((N_SCANS, 1)), events, tr=2.0).events["trial_type"]) == {"go", "stop", "press"}


def test_modulation_gives_heights_as_in_nilearn(built, saved):
    from nilearn.glm.first_level import make_first_level_design_matrix

    events = EVENTS.assign(modulation=[1, 2, -1, 2, 0, 1, 3, 1, -2, 2, 1, 1])
    theirs = make_first_level_design_matrix(1 + 2.0 * np.arange(N_SCANS), events, "spm")
    for design in (built(events), make_design(events, N_SCANS, 2.0)):
        np.testing.assert_allclose(design.matrix[["go", "stop"]], theirs[["go", "stop"]], atol=0.04)
    inputs = exact_inputs(NETWORK, read_events(saved(events), 240)[0], N_SCANS, 2.0)
    during = inputs.values[np.searchsorted(inputs.times, EVENTS["onset"][GO]), 0] - inputs.values[0, 0]
    np.testing.assert_allclose(during, events["modulation"][GO], atol=1e-9)


def test_only_rules_that_change_a_design_keep_results_apart():
    plain = flag_model().run_design()
    assert flag_model(event_units="seconds", repetition_time="sidecar").run_design() == plain
    assert flag_model(missing_duration=0).run_design() == plain | {"missing_duration": 0}


def test_a_cause_that_many_runs_share_is_spelt_out_once(saved):
    faults = SubjectFaults()
    for subject in ("01", "02"):
        for run in range(3):
            with faults.of(subject):
                read_events(saved(pd.concat([EVENTS, UNTIMED]), f"{subject}_{run}.tsv"), 240)
    first, second = (failure.message for failure in faults.failures().values())
    assert first.count("--missing-duration 0") == 1 and "2 more like it" in first
    assert "02_0.tsv, line 14" in second and "See sub-01" in second and "\n" not in second
