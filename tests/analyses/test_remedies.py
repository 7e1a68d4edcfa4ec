"""A refusal tells its cause once, and the flag that it spells out works."""

import shutil

import numpy as np
import pytest
from bare_study import SPACE, events_of, save

DRY = "--dry-run"
SECOND = "sub-1_task-t_run-2"


def no_events(bare):
    bare.file(bare.raw, SECOND, "events.tsv").unlink()


def misnamed_events(bare):
    bare.file(bare.raw, SECOND, "events.tsv").rename(bare.file(bare.raw, "sub-1_task-T_run-2", "events.tsv"))


def no_mask(bare):
    bare.file(bare.prepared, SECOND, f"{SPACE}_desc-brain_mask.nii.gz").unlink()


def another_grid(bare):
    save(bare.file(bare.prepared, SECOND, f"{SPACE}_desc-preproc_bold.nii.gz"), np.ones((3, 3, 3, 80)))
    save(bare.file(bare.prepared, SECOND, f"{SPACE}_desc-brain_mask.nii.gz"), np.ones((3, 3, 3)))


def aborted(bare):
    save(bare.file(bare.prepared, SECOND, f"{SPACE}_desc-preproc_bold.nii.gz"), np.ones((5, 5, 4, 8)))
    save(bare.file(bare.raw, SECOND, "events.tsv"), events_of("a")[:1])


def other_repetition_time(bare):
    save(bare.file(bare.raw, SECOND, "bold.json"), {"RepetitionTime": 3})


def echoes_disagree(bare):
    no_events(bare)
    for echo, labels in enumerate(("ab", "ba"), start=1):
        save(bare.file(bare.raw, f"{SECOND}_echo-{echo}", "events.tsv"), events_of(labels))


def only_echoes(bare):
    shutil.rmtree(bare.prepared / "sub-1")
    for echo in "12":
        bare.add(f"{SECOND}_echo-{echo}")


def only_aroma(bare):
    for path in list(bare.prepared.rglob("*desc-preproc_bold.nii.gz")):
        path.rename(str(path).replace(f"{SPACE}_desc-preproc", "space-MNI152NLin6Asym_desc-smoothAROMAnonaggr"))


@pytest.mark.parametrize(
    ("damage", "cause", "flag"),
    [
        (no_events, "has no events file", "--exclude"),
        (misnamed_events, "sub-1_task-T_run-2_events.tsv", "--exclude"),
        (no_mask, "has no mask file", "--exclude"),
        (another_grid, "different grids", "--exclude"),
        (aborted, "scans", "--exclude"),
        (other_repetition_time, "RepetitionTime", "--exclude"),
        (other_repetition_time, "RepetitionTime", "--repetition-time"),
        (echoes_disagree, "and differ", "--exclude"),
        (lambda bare: bare.acquire("sub-2_task-t"), "sub-2 was not preprocessed", "--exclude"),
        (lambda bare: bare.add(SECOND, space="space-T1w"), "several spaces", "--space"),
        (lambda bare: bare.add("sub-2_task-t", {"A": 0, "b": 0}), "letter case", "--recode"),
        (lambda bare: bare.add(SECOND, {"A": 0, "b": 0}), "letter case", "--recode"),
        (only_echoes, "echoes or copies", "--bids-filter-file"),
        (only_aroma, "only smoothAROMAnonaggr", "--bids-filter-file"),
    ],
)
def test_the_participant_levels_remedies_work(bare, damage, cause, flag):
    bare.add("sub-1_task-t_run-1")
    bare.add(SECOND)
    damage(bare)
    code, message = bare.participant(DRY)
    assert code != 0 and cause in message
    code, message = bare.participant(DRY, *bare.remedy(message, flag))
    assert code == 0 and "contrasts: a, b\n" in message, message


@pytest.mark.parametrize(
    ("versions", "flag"),
    [
        (["rec-plain", "rec-filtered"], "--bids-filter-file"),
        (["space-X_res-1", "space-X_res-2"], "--space"),
        (["space-X", "space-Y"], "--space"),
    ],
)
def test_the_group_levels_remedies_work(bare, versions, flag):
    for number in "123":
        for version in versions:
            bare.add_map(f"sub-{number}_task-t_{version}")
    code, message = bare.group(DRY)
    assert code != 0 and "several results" in message
    code, message = bare.group(DRY, *bare.remedy(message, flag))
    assert code == 0 and "3 subjects" in message


def test_a_cause_is_told_once_and_names_everyone(bare):
    for number in range(1, 5):
        for run in "12":
            bare.add(f"sub-{number}_task-t_run-{run}")
    code, message = bare.participant(DRY, "--confounds=csf")
    assert code == 66 and message.count("has no confounds file") == 1 and all(f"sub-{n}" in message for n in "1234")
    for path in bare.prepared.rglob("*mask.nii.gz"):
        path.unlink()
    message = bare.participant(DRY)[1]
    assert message.count("has no mask file") == 1 and "7 more, in sub-1, sub-2, sub-3, sub-4" in message


def test_a_label_in_another_case_is_found_in_a_job_of_one_subject(bare):
    bare.add("sub-1_task-t", {"face": 0, "house": 0})
    bare.add("sub-2_task-t", {"Face": 0, "house": 0})
    flags = [DRY, "--contrast=d=face-house", "--participant-label=2"]
    code, message = bare.participant(*flags)
    assert code == 65 and "contrasts: face, house, d" in bare.participant(*flags, *bare.remedy(message, "--recode"))[1]


def test_a_folder_above_the_derivatives_names_the_right_one(bare):
    bare.add("sub-1_task-t")
    (bare.prepared / "dataset_description.json").unlink()
    assert bare.participant(DRY)[0] == 0
    (bare.top / "old").mkdir()
    inner = bare.prepared.rename(bare.top / "old/fmriprep")
    bare.prepared = inner.parent
    assert f"Give the folder that holds them: {inner}." in bare.participant(DRY)[1]


def test_two_nodes_with_the_same_names_name_the_folder_to_give(bare):
    for number in "123":
        bare.add_map(f"sub-{number}_task-t")
    nodes = bare.top / "fitlins"
    for name in ("node-run", "node-subject"):
        shutil.copytree(bare.prepared, nodes / name)
    code, message = bare.group(DRY, "--derivatives", nodes)
    assert code == 65 and bare.group(DRY, *bare.remedy(message, "--derivatives"))[0] == 0
