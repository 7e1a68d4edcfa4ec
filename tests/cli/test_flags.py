"""Every flag is used or refused."""

import argparse
import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from helpers import one
from tiny import Tiny

from bidsbayes.analyses import configuration
from bidsbayes.cli import app, dcm, ppm, segment, share
from bidsbayes.inputs.errors import UsageError

# Values that the tiny study can take. Other flags get their last choice, a number, or a name that is nowhere.
VALUES = {
    "name": "n",
    "participant_label": ["1", "2", "3"],
    "exclude": "sub-2",
    "contrast": "d=a-b",
    "confounds": "motion",
    "high_pass": 50,
    "probability": 0.9,
    "draws": 300,
    "group_formula": "age",
    "group_contrast": "m=mean",
    "site_column": "kind",
    "peb_model": "plain",
    "peb_fields": "A",
    "omp_nthreads": 1,
    "mem_mb": 3000,
}


def flags_of(parser):
    return [action for action in parser._actions if action.option_strings and action.default != argparse.SUPPRESS]


def spelt(action):
    if action.nargs == 0:
        return [action.option_strings[0]]
    value = VALUES.get(action.dest, list(action.choices)[-1] if action.choices else 7)
    return [action.option_strings[0], *(value if isinstance(value, list) else [value])]


def subcommand(name):
    (commands,) = (action for action in dcm.build_parser()._actions if action.choices and name in action.choices)
    return commands.choices[name]


@pytest.mark.parametrize(
    ("parser", "kinds"),
    [
        (app.build_parser(), ("Participant", "Group")),
        (ppm.build_parser(), ("Ppm",)),
        (segment.build_parser(), ("Segment",)),
        (share.build_parser(), ("Share",)),
        (subcommand("fit"), ("DcmFit",)),
        (subcommand("group"), ("DcmGroup",)),
    ],
)
def test_each_flag_is_a_field_and_has_no_default_of_its_own(parser, kinds):
    fields = {name for kind in kinds for name in getattr(configuration, f"{kind}Configuration").model_fields}
    assert {action.dest for action in flags_of(parser)} <= fields
    assert not [action.dest for action in flags_of(parser) if action.default]


@pytest.mark.parametrize("level", [["participant", "--confounds=none"], ["group"], ["group", "--dcm=models.toml"]])
def test_each_flag_of_the_app_changes_what_would_run_or_stops_it(tiny, run, monkeypatch, level):
    seen = []

    def capture(graphs, scratch, resources, chosen, progress):
        inputs = [sorted(node.inputs.get().items()) for graph in graphs.values() for node in graph._get_all_nodes()]
        limits = [getattr(resources, name) for name in configuration.Resources.model_fields]
        seen.append((sorted(map(pickle.dumps, inputs)), limits))
        raise KeyboardInterrupt

    monkeypatch.setattr("bidsbayes.workflows.runner._run_batch", capture)
    monkeypatch.chdir(tiny.root)
    command = [app.main, "raw", "out", *level, "--nprocs=2"]
    command += ["--derivatives=prep", "--participant-label=2"] if "participant" in level else []

    def outcome(*flags):
        seen.clear()
        return run(*command, *flags)[0], list(seen)

    usual = outcome()
    assert usual == outcome() and usual[0] == 130
    assert [action.dest for action in flags_of(app.build_parser()) if outcome(*spelt(action)) == usual] == []


@pytest.mark.parametrize(
    ("main", "arguments", "flag"),
    [
        (app.main, ["raw", "out", "group", "--censor-fd=1"], "--censor-fd"),
        (app.main, ["raw", "out", "participant", "--max-fd=1"], "--max-fd"),
        (app.main, ["raw", "out", "participant", "--derivatives=prep", "--draws=300"], "--draws"),
        (app.main, ["raw", "out", "group", "--dcm=models.toml", "--visit-contrast=c=b-a"], "--visit-contrast"),
        (ppm.main, ["out", "--draws=300"], "--draws"),
        (dcm.main, ["fit", "models.toml", "--evoked=e.fif", "--tr=2", "-o=x"], "--tr"),
        (dcm.main, ["fit", "models.toml", "--forward=f.fif", "-o=x"], "--forward"),
        (dcm.main, ["group", "evidence.tsv", "--peb-fields=A", "-o=x"], "--peb-fields"),
    ],
)
def test_a_refusal_names_the_flag(pristine_tiny, run, monkeypatch, main, arguments, flag):
    monkeypatch.chdir(pristine_tiny.root)
    code, message = run(main, *arguments)
    assert code == 64 and f"{flag} is not used" in message and not Path("x").exists()


def test_exclusions_hold_for_participants(tiny, log):
    tiny.add("sub-1_task-t_run-2", effect=-5)
    (tiny.root / "out.txt").write_text("participant_id\r\nsub-1_run-02\r\n\r\n3\r\n")
    assert len(tiny.participant(participant_label=["1", "3"], exclude=tiny.root / "out.txt").reports) == 1
    assert tiny.effect("sub-1*unshrunk_contrast-a") == pytest.approx(0.8, abs=0.05)
    assert "Left out: sub-3, sub-1_task-t_run-2: excluded" in log.text and "results of sub-3 are kept" in log.text
    assert "4 subjects" in tiny.group(exclude=tiny.root / "out.txt", dry_run=True).plan[0]
    with pytest.raises(UsageError, match="Did you mean 'sub-1_task-t_run-"):
        tiny.participant(exclude="sub-1_task-t_run-3")


def test_spaces_sessions_and_filters_choose_runs_at_both_levels(tmp_path, unreported):
    study = Tiny(tmp_path).start(age=[20, 30, 40])
    for number in (1, 2, 3):
        for stem, effect in (("ses-a_task-t_run-1", 1), ("ses-a_task-t_run-2", 3), ("ses-b_task-t_run-1", -1)):
            study.add(f"sub-{number}_{stem}", effect, "space-MNI152Lin_res-2")
        study.add(f"sub-{number}_ses-a_task-t_run-1", 9, "space-MNI152Lin_res-1")
    (tmp_path / "filter.json").write_text('{"bold": {"run": 2}}')
    chosen = {"space": "MNI152Lin:res-2", "session_label": "a", "bids_filter_file": tmp_path / "filter.json"}
    study.participant(**chosen, participant_label="1", name="chosen")
    assert study.effect("*unshrunk_contrast-a") == pytest.approx(3, abs=0.1)
    study.participant(space="MNI152Lin:res-2")
    study.group(**chosen)
    assert study.effect("task*unshrunk*") == pytest.approx(3, abs=0.1)
    assert set(pd.read_table(one(study.out, "*_visits.tsv"))["session"]) == {"ses-a"}


def test_the_sidecars_start_time_times_the_scans(tiny):
    tiny.add("sub-2_task-t_run-1", start_time=-4.0)
    tiny.participant(participant_label="2")
    assert tiny.effect("sub-2*unshrunk_contrast-a") == pytest.approx(1, abs=0.05)
    assert json.loads(one(tiny.out / "sub-2", "*likelihood.json").read_text())["Runs"][0]["StartTime"] == -4


def test_covariates_come_from_phenotype_tables(tiny):
    (tiny.raw / "phenotype").mkdir()
    scores = pd.DataFrame({"participant_id": [f"sub-{number}" for number in (5, 3, 1, 2, 4)], "score": [5, 3, 1, 2, 4]})
    scores.to_csv(tiny.raw / "phenotype/test.tsv", sep="\t", index=False)
    tiny.group(group_formula="score")
    assert tiny.effect("task*unshrunk_contrast-score") == pytest.approx(0.1 * scores["score"].std(), abs=0.03)
