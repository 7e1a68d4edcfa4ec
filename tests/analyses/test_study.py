"""A group pools only what the study, as it now is, would give."""

import json
import os
import shutil

import pandas as pd
import pytest
from helpers import contrast, model_file, node, one

from bidsbayes.cli import dcm, share
from bidsbayes.inputs.errors import InputError, SubjectsFailedError


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def remove_a_run(study):
    for path in study.root.glob("[rp]*/sub-1/func/*run-2*"):
        path.unlink()


def retime(study):
    edit(one(study.prep, "sub-1*run-1*bold.json"), '"StartTime": 1.0', '"StartTime": 0.0')


def pooled(study):
    return list(pd.read_table(one(study.out / "group", "*_subjects.tsv"))["subject"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda study: edit(one(study.raw, "sub-1*run-2*events.tsv"), "6.0", "7.0"), "events.tsv has changed"),
        (lambda study: study.add("sub-1_task-t_run-2", seed=1), "bold.nii.gz has changed"),
        (lambda study: study.add("sub-1_task-t_run-3"), "run-3.* is new"),
        (remove_a_run, "run-2 has been removed"),
        (retime, "StartTime"),
    ],
)
def test_a_changed_study_stops_the_group_until_a_remedy_is_followed(tiny, change, message):
    change(tiny)
    for options in ({}, {"dcm": tiny.root / "models.toml"}):
        with pytest.raises(InputError, match=rf"(?s)results of sub-1 are older.*{message}"):
            tiny.group(dry_run=True, **options)
    assert "4 subjects" in tiny.group(dry_run=True, exclude="sub-1").plan[0]
    tiny.participant(participant_label="1")
    assert "5 subjects" in tiny.group(dry_run=True).plan[0]


def test_the_old_fit_of_a_subject_whose_rerun_failed_is_not_pooled(tiny, run):
    edit(one(tiny.raw, "sub-2*events.tsv"), "6.0", "six")
    with pytest.raises(SubjectsFailedError) as raised:
        tiny.participant(participant_label="2")
    assert list(raised.value.failures) == ["2"]
    with pytest.raises(InputError, match="sub-2"):
        tiny.group()
    for command in ([share.main, tiny.out, tiny.root / "sent"], [dcm.main, "group", tiny.out, "-o", tiny.root / "peb"]):
        code, message = run(*command)
        assert code == 65 and "results of sub-2 are older" in message
    assert not [path for name in ("out/group", "sent", "peb") if (path := tiny.root / name).exists()]


def test_a_task_whose_image_is_damaged_leaves_the_other_its_report(pristine_tiny, tmp_path, unrendered):
    study = pristine_tiny.copy(tmp_path / "tiny")
    for task in ("good", "bad"):
        study.add(f"sub-6_task-{task}")
    bold = one(study.prep, "sub-6_task-bad*bold.nii.gz")
    bold.write_bytes(bold.read_bytes()[:-2000])
    with pytest.raises(SubjectsFailedError, match="damaged"):
        study.participant(participant_label="6")
    page = (study.out / "sub-6.html").read_text()
    assert "task good" in page and f"missing or old: {bold.name}" in page and str(tmp_path) not in page
    study.participant(participant_label="6", exclude="sub-6_task-bad")
    assert "missing or old" not in (study.out / "sub-6.html").read_text()


def test_inputs_that_are_elsewhere_or_unfetched_are_trusted(tiny, pristine_tiny):
    for path in tiny.root.glob("[rp]*/sub-[12]/func/*"):
        path.unlink()
        path.symlink_to("../.git/annex/not-fetched")
    one(tiny.prep, "sub-3*bold.nii.gz").unlink()
    shutil.rmtree(tiny.raw / "sub-4")
    assert "5 subjects" in tiny.group(dry_run=True).plan[0]
    shutil.rmtree(tiny.out / "logs")
    for folder in (tiny.prep, *tiny.raw.glob("sub-*")):
        shutil.rmtree(folder)
    assert "5 subjects" in tiny.group(dry_run=True).plan[0]


def test_those_who_have_left_are_left_out_and_named(tiny, log):
    people = pd.read_table(tiny.raw / "participants.tsv")
    people[:3].to_csv(tiny.raw / "participants.tsv", sep="\t", index=False)
    shutil.rmtree(tiny.raw / "sub-5")
    tiny.group()
    assert pooled(tiny) == ["sub-1", "sub-2", "sub-3"]
    assert "sub-4, sub-5: it has left the study" in log.text
    assert (tiny.out / "group.html").read_text().count("has left") == 2
    (tiny.raw / "participants.tsv").unlink()
    assert "4 subjects" in tiny.group(dry_run=True).plan[0]


def test_a_changed_dcm_file_stops_the_group_but_new_families_do_not(tiny):
    path = tiny.root / "models.toml"
    edit(path, "[models.plain]", 'families = { x = "plain", y = "modulated" }\n# A remark.\n[models.plain]')
    assert tiny.group(dcm=path, dry_run=True).plan
    edit(path, "[9, 4, 4]", "[9, 5, 4]")
    with pytest.raises(InputError, match="'regions' has changed"):
        tiny.group(dcm=path, dry_run=True)


def test_a_stats_model_with_other_weights_stops_the_group(tiny):
    def write(weight):
        model = {"HRF": {"Variables": ["trial_type.*"], "Model": "spm"}}
        contrasts = [contrast("d", {"trial_type.a": 1, "trial_type.b": weight})]
        steps = [{"Name": "Factor", "Input": "trial_type"}]
        first = node("Run", ["trial_type.*", 1], ["run", "subject"], steps, model, Contrasts=contrasts)
        return model_file(tiny.root / "m.json", first, node("Dataset", [1], ["contrast"]))

    three = {"participant_label": ["2", "3", "4"]}
    tiny.participant(model=write(-1), **three)
    assert tiny.group(model=write(-1), contrast="d", dry_run=True, **three).plan
    with pytest.raises(InputError, match="the contrast 'd' of the model 'm' is new, or has other weights"):
        tiny.group(model=write(1), contrast="d", dry_run=True, **three)


def test_a_work_folder_knows_files_by_their_contents(tiny):
    options = {"participant_label": "2", "work_dir": tiny.root / "work", "high_pass": 100}
    tiny.participant(**options)
    assert tiny.effect("sub-2*unshrunk_contrast-a") == pytest.approx(0.9, abs=0.05)
    events = one(tiny.raw, "sub-2*events.tsv")
    was = events.stat()
    events.write_text(events.read_text().replace("\ta\n", "\tc\n").replace("\tb\n", "\ta\n").replace("\tc\n", "\tb\n"))
    os.utime(events, ns=(was.st_atime_ns, was.st_mtime_ns))
    tiny.participant(**options)
    assert tiny.effect("sub-2*unshrunk_contrast-a") == pytest.approx(0.45, abs=0.05)


def test_what_is_shared_is_little_and_gives_the_same_group(tiny, run):
    sent = tiny.root / "sent"
    assert run(share.main, tiny.out, sent, "--exclude", "sub-5")[0] == 0
    kinds = {path.name.rpartition("_")[2] for path in sent.rglob("sub-*.*")}
    assert kinds == {"likelihood.json", "likelihood.npz", "statmap.json", "statmap.nii.gz", "dcm.json", "dcm.npz"}
    assert "Subjects (4)" in (sent / "README").read_text() and not (sent / "logs").exists()
    assert json.loads((sent / "dataset_description.json").read_text())["DatasetLinks"] == {}
    assert run(share.main, tiny.out, sent)[0] == 73

    options = {"contrast": "d=a-b", "exclude": ["sub-1_run-2", "sub-5"]}
    tiny.group(**options)
    tiny.group(**options, derivatives=sent, name="centre")
    here, there = (tiny.effect("task*unshrunk*", folder) for folder in ("group", "analyses"))
    assert here == there == pytest.approx(0.475, abs=0.05)
    assert "4 subjects" in tiny.group(derivatives=sent, dcm=tiny.root / "models.toml", dry_run=True).plan[0]
