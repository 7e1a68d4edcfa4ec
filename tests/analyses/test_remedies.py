"""A refusal tells its cause once, and the flag that it spells out works."""

import shutil

import numpy as np
import pytest
from tiny_study import SPACE, events_of, save

DRY = "--dry-run"
SECOND = "sub-1_task-t_run-2"


def no_events(tiny):
    tiny.file(tiny.raw, SECOND, "events.tsv").unlink()


def misnamed_events(tiny):
    tiny.file(tiny.raw, SECOND, "events.tsv").rename(tiny.file(tiny.raw, "sub-1_task-T_run-2", "events.tsv"))


def no_mask(tiny):
    tiny.file(tiny.prepared, SECOND, f"{SPACE}_desc-brain_mask.nii.gz").unlink()


def another_grid(tiny):
    save(tiny.file(tiny.prepared, SECOND, f"{SPACE}_desc-preproc_bold.nii.gz"), np.ones((3, 3, 3, 80)))
    save(tiny.file(tiny.prepared, SECOND, f"{SPACE}_desc-brain_mask.nii.gz"), np.ones((3, 3, 3)))


def aborted(tiny):
    save(tiny.file(tiny.prepared, SECOND, f"{SPACE}_desc-preproc_bold.nii.gz"), np.ones((5, 5, 4, 8)))
    save(tiny.file(tiny.raw, SECOND, "events.tsv"), events_of("a")[:1])


def other_repetition_time(tiny):
    save(tiny.file(tiny.raw, SECOND, "bold.json"), {"RepetitionTime": 3})


def echoes_disagree(tiny):
    no_events(tiny)
    for echo, labels in enumerate(("ab", "ba"), start=1):
        save(tiny.file(tiny.raw, f"{SECOND}_echo-{echo}", "events.tsv"), events_of(labels))


def only_echoes(tiny):
    shutil.rmtree(tiny.prepared / "sub-1")
    for echo in "12":
        tiny.add(f"{SECOND}_echo-{echo}")


def only_aroma(tiny):
    for path in list(tiny.prepared.rglob("*desc-preproc_bold.nii.gz")):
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
        (echoes_disagree, "and differ", "--exclude"),
        (lambda tiny: tiny.acquire("sub-2_task-t"), "it was not preprocessed", "--exclude"),
        (lambda tiny: tiny.add(SECOND, space="space-T1w"), "several spaces", "--space"),
        (lambda tiny: tiny.add("sub-2_task-t", {"A": 0, "b": 0}), "letter case", "--rename-condition"),
        (lambda tiny: tiny.add(SECOND, {"A": 0, "b": 0}), "letter case", "--rename-condition"),
        (only_echoes, "echoes or copies", "--bids-filter-file"),
        (only_aroma, "only smoothAROMAnonaggr", "--bids-filter-file"),
    ],
)
def test_the_participant_levels_remedies_work(tiny, damage, cause, flag):
    tiny.add("sub-1_task-t_run-1")
    tiny.add(SECOND)
    damage(tiny)
    code, message = tiny.participant(DRY)
    assert code != 0 and cause in message
    code, message = tiny.participant(DRY, *tiny.remedy(message, flag))
    assert code == 0 and "contrasts: a, b\n" in message, message


@pytest.mark.parametrize(
    ("versions", "flag"),
    [
        (["rec-plain", "rec-filtered"], "--bids-filter-file"),
        (["space-X_res-1", "space-X_res-2"], "--space"),
        (["space-X", "space-Y"], "--space"),
    ],
)
def test_the_group_levels_remedies_work(tiny, versions, flag):
    for number in "123":
        for version in versions:
            tiny.add_map(f"sub-{number}_task-t_{version}")
    code, message = tiny.group(DRY)
    assert code != 0 and "several results" in message
    code, message = tiny.group(DRY, *tiny.remedy(message, flag))
    assert code == 0 and "3 subjects" in message


def test_a_cause_is_told_once_and_names_everyone(tiny):
    for number in range(1, 5):
        for run in "12":
            tiny.add(f"sub-{number}_task-t_run-{run}")
    code, message = tiny.participant(DRY, "--confounds=csf")
    assert (
        code == 66
        and message.count("has no confounds file") == 1
        and "7 more, in sub-1, sub-2, sub-3, sub-4" in message
    )


def test_a_label_in_another_case_is_found_in_a_job_of_one_subject(tiny):
    tiny.add("sub-1_task-t", {"face": 0, "house": 0})
    tiny.add("sub-2_task-t", {"Face": 0, "house": 0})
    flags = [DRY, "--contrast=d=face-house", "--participant-label=2"]
    code, message = tiny.participant(*flags)
    assert (
        code == 65
        and "contrasts: face, house, d" in tiny.participant(*flags, *tiny.remedy(message, "--rename-condition"))[1]
    )
    assert "no events file has" in tiny.participant(DRY, "--rename-condition=fase=face")[1]


def test_a_folder_above_the_derivatives_names_the_right_one(tiny):
    tiny.add("sub-1_task-t")
    (tiny.prepared / "dataset_description.json").unlink()
    assert tiny.participant(DRY)[0] == 0
    (tiny.top / "old").mkdir()
    inner = tiny.prepared.rename(tiny.top / "old/fmriprep")
    tiny.prepared = inner.parent
    assert f"Give the folder that holds them: {inner}." in tiny.participant(DRY)[1]
