"""Every subject, run and contrast is fitted once, or is left out with its reason."""

import numpy as np
import pandas as pd
import pytest
from bare_study import SPACE, events_of, save
from helpers import contrast, model_file, node, one

DRY = "--dry-run"
A, B = "trial_type.a", "trial_type.b"
RUN = node("Run", [A, B, 1], ["run", "subject"], [{"Name": "Convolve", "Input": [A, B]}], DummyContrasts={"Test": "t"})


def make_singular(bare, name):
    events = events_of("a")
    save(bare.file(bare.raw, name, "events.tsv"), pd.concat([events, events.assign(trial_type="b")]))


def test_the_log_and_the_report_hold_all_that_is_left_out(bare):
    bare.add("sub-1_task-main_run-1", {"a": 1, "b": 0})
    bare.acquire("sub-1_task-main_run-2")
    bare.add("sub-1_task-main_run-3", space="space-T1w")
    save(bare.file(bare.raw, "sub-1_task-main_run-4", "events.tsv"), events_of("ab"))
    bare.add("sub-1_task-main_acq-test_run-1")
    bare.add("sub-1_task-rest", {})
    save(bare.file(bare.raw, "sub-1_task-rest", "events.tsv"), "onset\tduration\tTODO\nn/a\tn/a\tn/a\n")
    bare.add("sub-1_task-other", {"c": 1})
    bare.add("sub-1_task-singular")
    make_singular(bare, "sub-1_task-singular")
    save(bare.raw / "participants.tsv", "participant_id\nsub-1\nsub-9\n")
    only = save(bare.top / "only.json", {"bold": {"acquisition": None}})
    code, log = bare.participant("--space=MNI152NLin2009cAsym", "--bids-filter-file", only, "--contrast=d=a-b")
    assert code == 65 and "only in some tasks or sessions for sub-1" in log
    assert bare.effect("sub-1_task-main", "d") == pytest.approx(1, abs=0.03)
    page = (bare.out / "sub-1.html").read_text()
    for text in (log, page):
        assert all(f"task-main_{part}" in text for part in ("run-2", "run-3", "run-4", "acq-test"))
        for reason in (
            "in the chosen space",
            "filter file does not",
            "task-rest has no events",
            "no condition",
            "singular:",
        ):
            assert reason in text
    assert "sub-9: it is in participants.tsv" in log
    assert str(bare.top) not in one(bare.out, "*task-main*likelihood.json").read_text()


def test_runs_and_subjects_that_a_models_input_does_not_match_are_named(bare):
    for name in ("sub-1_task-t_run-1", "sub-1_task-t_run-2", "sub-2_task-t_run-2"):
        bare.add(name)
    code, log = bare.participant("--model", model_file(bare.top / "m.json", RUN, Input={"run": [1]}), DRY)
    assert code == 0 and "sub-2, sub-1_task-t_run-2: the model's Input does not match it" in log


def test_conditions_of_two_tasks_are_contrasted_up_to_the_group(bare):
    # Were the shared label taken for one condition, its two effects would bias the contrast.
    for number in "123":
        bare.add(f"sub-{number}_task-music", {"music": 1.0, "tone": 2.0})
        bare.add(f"sub-{number}_task-speech", {"speech": 0.4, "tone": -1.0})
    assert bare.participant("--contrast=d=music-speech")[0] == 0
    assert bare.effect("sub-1_task-music+speech", "d") == pytest.approx(0.6, abs=0.03)
    assert bare.effect("sub-1_task-music_", "tone") == pytest.approx(2, abs=0.03)
    assert "Already finished, with these inputs and settings: 3" in bare.participant("--contrast=d=music-speech")[1]
    assert bare.group("--contrast=d", "--task", "music", "speech")[0] == 0
    assert bare.effect("task-music+speech", "mean") == pytest.approx(0.6, abs=0.03)
    assert "--contrast 'e=tone+music-speech' to the participant" in bare.group("--contrast=e=tone+music-speech", DRY)[1]

    bare.add("sub-1_task-speech_run-2", {"speech": 0.4})
    code, log = bare.group("--contrast=d", DRY)
    assert code == 65 and "run-2" in log
    assert bare.participant("--participant-label=1")[0] == 0
    assert not list(bare.out.glob("sub-1/func/*music+speech*")) and list(bare.out.glob("sub-2/func/*music+speech*"))


def test_a_contrast_between_tasks_may_span_sessions_and_a_subject_may_lack_a_task(bare):
    bare.add("sub-1_ses-1_task-x", {"a": 1})
    bare.add("sub-1_ses-2_task-y", {"b": 1})
    bare.add("sub-2_ses-1_task-x", {"a": 1})
    assert f"sub-1_task-x+y_{SPACE}: 2 runs" in bare.participant("--contrast=d=a-b", DRY)[1]
    code, log = bare.participant("--contrast=d=a-b", "--participant-label=2", DRY)
    assert code == 0 and "no condition 'b', so the contrast 'd' is skipped" in log


def test_a_contrast_that_nobody_can_get_is_refused(bare):
    bare.add("sub-1_ses-1_task-t", {"a": 1})
    bare.add("sub-1_ses-2_task-t", {"b": 1})
    code, log = bare.participant("--contrast=d=a-b", DRY)
    assert code == 65 and "different sessions" in log
    run = RUN | {"Contrasts": [contrast("d", {A: 1, B: -1})]}
    model = model_file(bare.top / "m.json", run, node("Subject", [1], ["subject", "contrast"]))
    code, log = bare.participant("--model", model, DRY)
    assert code == 0 and ", d" in log


def test_group_by_decides_whether_tasks_are_pooled(bare):
    bare.add("sub-1_task-x", {"a": 1, "b": 0})
    bare.add("sub-1_task-y", {"a": 3, "b": 0})
    bare.add("sub-2_task-x")

    def planned(group_by, x=(1,), *flags, **more):
        model = model_file(bare.top / "m.json", RUN, node("Subject", list(x), group_by, **more))
        return bare.participant("--model", model, *flags)

    log = planned(["subject", "contrast"], [1], DRY)[1]
    assert f"sub-1_task-x+y_{SPACE}: 2 runs" in log and f"sub-2_task-x+y_{SPACE}: 1 runs" in log
    assert "x+y" not in planned(["subject", "task", "contrast"], [1], DRY)[1]
    assert "Did you mean 'session'" in planned(["subject", "sesion", "contrast"], [1], DRY)[1]
    assert "Add 'subject' to its GroupBy" in planned(["contrast"], [1], DRY)[1]
    load = [contrast("load", {"task.y": 1, "task.x": -1})]
    assert planned(["subject", "contrast"], ["task.*"], "--participant-label=1", Contrasts=load)[0] == 0
    assert bare.effect("sub-1_task-x+y", "trialTypeALoad") == pytest.approx(2, abs=0.05)


def test_a_dataset_node_never_ignores_its_group_by(bare):
    for number in "123":
        bare.add_map(f"sub-{number}_task-x")
        bare.add_map(f"sub-{number}_task-y")
    model = model_file(bare.top / "m.json", node("Dataset", [1], ["contrast"]))
    code, log = bare.group("--model", model, DRY)
    assert code == 65 and bare.group("--model", model, DRY, *bare.remedy(log, "--task"))[0] == 0
    model_file(model, node("Dataset", [1], ["contrast", "task"]))
    assert bare.group("--model", model, DRY)[1].count("3 subjects") == 2


def test_small_tasks_and_contrasts_are_in_the_groups_report_and_stop_nothing(bare):
    for number in "12345":
        bare.add_map(f"sub-{number}_task-main")
    bare.add_map("sub-1_task-main", contrast="errors")
    bare.add_map("sub-2_task-pilot")
    for number in "123":
        bare.add_map(f"sub-{number}_task-patients")
    bare.add_map("sub-6_task-main", contrast="C")
    rows = "".join(f"sub-{number}\t{'patient' if number < 4 else 'control'}\n" for number in range(1, 7))
    save(bare.raw / "participants.tsv", f"participant_id\tkind\n{rows}")
    code, log = bare.group("--group-formula=kind")
    assert code == 0
    for text in (log, (bare.out / "group.html").read_text()):
        assert all(part in text for part in ("task-pilot", "contrast errors", "task-patients", "letter case"))
    for asked in (["--contrast=errors"], ["--task", "main", "pilot"]):
        assert bare.group(*asked, DRY)[0] == 18


def test_a_small_session_or_subgroup_stops_no_other(bare):
    for number in "1234":
        bare.add_map(f"sub-{number}_ses-1")
    bare.add_map("sub-1_ses-2")
    save(bare.raw / "participants.tsv", "participant_id\tkind\nsub-1\tx\nsub-2\tx\nsub-3\tx\nsub-4\ty\n")
    model = model_file(bare.top / "m.json", node("Dataset", [1], ["contrast", "session", "kind"]))
    code, log = bare.group("--model", model, DRY)
    assert code == 0 and "sub-1 (ses-2): too few" in log and "sub-4: too few subjects have kind y" in log


@pytest.mark.parametrize(
    ("used", "others"),
    [
        (["ses-1", "ses-2"], [""]),
        (["ses-1"], ["", "ses-1_run-1", "ses-1_run-2"]),
        (["ses-1_run-1", "ses-1_run-2"], [""]),
        ([""], ["dir-AP", "dir-PA", "dir-AP_run-1"]),
    ],
)
def test_other_programs_maps_of_the_same_scans_count_once(bare, used, others):
    from bidsbayes.derivatives.subject_maps import find_maps

    for part in (*used, *others):
        bare.add_map(f"sub-1_{part}".strip("_"))
    found = find_maps(bare.prepared)
    names = [path.name.partition("_contrast")[0] for saved in found for path, _ in saved.maps["c"]]
    assert names == [f"sub-1_{part}".strip("_") for part in used]
    assert sum(len(saved.left_out) for saved in found) == len(others)


def test_a_raw_studys_singular_task_stops_no_other(bare):
    from bidsbayes.analyses.configuration import ParticipantConfiguration
    from bidsbayes.analyses.subject.level import ParticipantLevel

    for name in ("sub-1_task-good", "sub-1_task-bad_run-1", "sub-1_task-bad_run-2"):
        bare.acquire(name)
    make_singular(bare, "sub-1_task-bad_run-2")
    level = ParticipantLevel(ParticipantConfiguration(bids_dir=bare.raw, out_dir=bare.out))
    (subject,) = level.raw_subjects()
    assert [run.entities["task"] for run in subject.runs] == ["good"]
    assert len(level.omitted) == 2 and "singular" in str(level.faults["1"][0])


def test_a_small_task_stops_no_selection_of_models(bare):
    rng = np.random.default_rng(0)
    for name in ("sub-1_task-main", "sub-2_task-main", "sub-3_task-main", "sub-1_task-pilot"):
        for model in "xy":
            ending = f"model-{model}_stat-logEvidence_statmap.nii.gz"
            save(bare.file(bare.prepared, name, ending), rng.normal(size=(3, 3, 3)))
    assert bare.call(bare.prepared, bare.out, "group", "--nprocs=1")[0] == 0
    page = (bare.out / "group.html").read_text()
    assert "main, which model?" in page and "task-pilot" in page
