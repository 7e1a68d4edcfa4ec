"""The flags that messages about tables name, followed through the commands."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import one

from bidsbayes.cli import app, dcm
from bidsbayes.interfaces import BuildDesign
from bidsbayes.statsmodel import flag_model

pytestmark = pytest.mark.usefixtures("unrendered")


def edit(path, change):
    change(pd.read_table(path)).to_csv(path, sep="\t", index=False, na_rep="n/a")


def in_scans(events):
    return events.assign(onset=events["onset"] / 2, duration=events["duration"] / 2)


def with_placeholders(events):
    return pd.concat([events, *[events[:1].assign(onset=0)] * 30])


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        (in_scans, "--event-units scans"),
        (with_placeholders, "--repeated-events drop"),
        (lambda events: events.assign(duration=np.nan), "--missing-duration 0"),
        (lambda events: events.assign(modulation=[np.nan, *range(1, len(events))]), "--ignore-modulation"),
    ],
)
def test_a_remedy_for_events_is_given_once_and_works(run, study, tmp_path, change, flag):
    for path in study.rglob("*_events.tsv"):
        edit(path, change)
    command = [app.main, study, tmp_path / "out", "participant", "--dry-run"]
    code, message = run(*command)
    assert code == 65 and message.count(flag) == 1
    assert run(*command, *flag.split())[0] == 0


def test_the_headers_repetition_time_can_be_chosen(run, study, tmp_path):
    for path in study.rglob("*_bold.json"):
        path.write_text('{"RepetitionTime": 3}')
    command = [app.main, study, tmp_path / "out", "participant", "--dry-run"]
    code, message = run(*command)
    assert code == 65 and message.count("--repetition-time header") == 1
    code, message = run(*command, "--repetition-time", "header")
    assert code == 0 and "A repetition time of 2 s is used" in message


def test_a_studys_dcm_gets_the_events_of_its_design(study, tmp_path):
    path = one(study, "sub-01*run-1_events.tsv")
    meant = pd.read_table(path).assign(modulation=lambda events: 1.0 + events.index)
    edit(path, lambda _: with_placeholders(in_scans(pd.concat([meant, meant]))))
    step = BuildDesign(
        bold_file=one(study, "sub-01*run-1*_bold.nii.gz"),
        events_file=path,
        confounds_file=str(one(study, "sub-01*run-1*timeseries.tsv")),
        repetition_time=2.0,
        model=flag_model(event_units="scans", repeated_events="drop").content(),
    )
    found = pd.read_table(step.run(cwd=str(tmp_path)).outputs.modelled_events_file)
    found = found.sort_values("onset", ignore_index=True)[meant.columns]
    pd.testing.assert_frame_equal(found, meant, check_dtype=False)


def test_the_dcm_command_reads_events_by_its_flags(run, tmp_path):
    events = pd.DataFrame({"onset": 4.0 + 10 * np.arange(6), "duration": 4.0, "trial_type": "go"})
    events.to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    (tmp_path / "series.tsv").write_text("V1\n" + "0\n" * 64)
    (tmp_path / "model.toml").write_text('regions = ["V1"]\ndrives = { go = ["V1"] }\n')
    files = ["--timeseries", tmp_path / "series.tsv", "--events", tmp_path / "events.tsv", "-o", tmp_path / "out"]
    command = [dcm.main, "fit", tmp_path / "model.toml", "--tr=3", *files]
    assert "--event-units scans" in run(*command)[1]
    # The series is checked after the events, which spares a fit.
    for units in ("scans", "seconds"):
        assert "'V1' is constant" in run(*command, "--event-units", units)[1]


def test_remedies_for_covariates_work(run, pristine_cohort, tmp_path):
    cohort = shutil.copytree(pristine_cohort, tmp_path / "cohort")
    table = cohort / "study/participants.tsv"
    edit(table, lambda people: people.assign(age=[-999, *people["age"][1:]]))
    command = [app.main, cohort / "study", cohort / "results", "group", "--dry-run", "--group-formula=~ age"]
    code, message = run(*command)
    assert code == 65 and "--recode age:-999=n/a" in message and "--trust-column age" in message
    code, message = run(*command, "--recode", "age:-999=n/a", "--missing", "drop")
    assert code == 0 and "Left out: sub-01: it has no age" in message
    assert run(*command, "--trust-column", "age")[0] == 0
    edit(table, lambda people: people.assign(participant_id=range(1, 7)).replace({"participant_id": {6: "sub-06"}}))
    code, message = run(*command, "--trust-column", "age")
    assert code == 0 and "Left out" not in message
    (cohort / "study/phenotype").mkdir()
    (cohort / "study/phenotype/iq.tsv").write_text("participant_id\tiq\nsub-02\t100\n")
    assert "sub-01 has no row with its ID" in run(*command, "--group-formula=~ iq")[1]
