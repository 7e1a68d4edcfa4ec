"""Nothing that a user wrote, and no other analysis, is lost to a new result."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import digests, one

from bidsbayes.analyses.anatomy.segmentation import AnatomyPlan, folder_for_head
from bidsbayes.cli import dcm, ppm
from bidsbayes.derivatives import outputs
from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.dcm_fits import load_fits

FIRST = {"participant_label": "2"}


def test_a_refit_spares_users_files_and_sets_an_edited_one_aside(tiny, log):
    ppm_file, table = (one(tiny.out / "sub-2", f"*contrast-a_{end}") for end in ("stat-ppm*.gz", "clusters.tsv"))
    mine = [
        Path(str(ppm_file).replace(old, new)) for old, new in (("contrast-a", "contrast-mine"), (".nii", "_95.nii"))
    ]
    for path in mine:
        path.write_text("mine")
    table.write_text("annotated")
    (tiny.out / "sub-2.html").write_text((tiny.out / "sub-2.html").read_text() + "a remark")
    tiny.participant(**FIRST, high_pass=60)
    assert [path.read_text() for path in mine] == ["mine", "mine"] and table.read_text().startswith("class")
    assert one(tiny.out / "edited", table.name).read_text() == "annotated"
    assert "a remark" in one(tiny.out / "edited", "sub-2.html").read_text()
    assert "Replacing sub-2_task-t_space-MNI152Lin_likelihood.json" in log.text and str(table) in log.text


def test_an_outdated_file_goes_unless_it_was_edited(tiny):
    tiny.participant(**FIRST, contrast="d=a-b")
    table = one(tiny.out, "*contrast-d_clusters.tsv")
    table.write_text("annotated")
    tiny.participant(**FIRST, high_pass=60)
    assert list(tiny.out.rglob("*contrast-d*")) == [table] and table.read_text() == "annotated"


def test_added_contrasts_last_as_long_as_their_likelihood(tiny, run):
    tiny.participant(**FIRST, contrast="d=a-b")
    tiny.participant(**FIRST, contrast="e=a+b")
    (fit,) = FitFolder.finished(tiny.out, "2")
    assert set(fit.contrasts()) == {"a", "b", "d", "e"}
    assert run(ppm.main, tiny.out, "--participant-label=2", "--contrast=f=b-a")[0] == 0
    tiny.participant(**FIRST, high_pass=60)
    assert set(fit.contrasts()) == {"a", "b"} and not list(tiny.out.rglob("*contrast-[def]_*"))
    assert not (tiny.out / "edited").exists()


def test_a_job_that_dies_while_it_swaps_files_leaves_nothing_that_looks_like_a_users(tiny, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bidsbayes.derivatives.store.SavedResult._clear", lambda *_, **__: 1 / 0)
        with pytest.raises(InputError):
            tiny.participant(**FIRST, high_pass=60)
    assert not FitFolder.finished(tiny.out, "2")
    tiny.participant(**FIRST, high_pass=40)
    assert not (tiny.out / "edited").exists() and not list(tiny.out.glob("sub-2/func/.*"))


def test_a_record_cannot_claim_a_file_outside_its_folder(tiny):
    from bidsbayes.derivatives.fingerprint import output_digest

    record, victim = one(tiny.out / "sub-2", "*likelihood.json"), tiny.root / "models.toml"
    content = json.loads(record.read_text())
    content["Files"]["../../../models.toml"] = output_digest(victim)
    record.write_text(json.dumps(content))
    tiny.participant(**FIRST, high_pass=60)
    assert victim.exists() and one(tiny.out / "edited", record.name)


def test_an_edited_model_is_never_overwritten(tiny):
    saved = tiny.out / "models/model-default_smdl.json"
    tiny.participant(**FIRST, high_pass=50)
    assert "0.02" in saved.read_text()
    edited = saved.read_text().replace("0.02", "0.01")
    saved.write_text(edited)
    tiny.participant(**FIRST, model=saved, probability=0.9)
    tiny.participant(**FIRST)
    assert saved.read_text() == edited and len(list(saved.parent.glob("model-default*"))) == 3


def test_another_question_moves_the_earlier_analysis_and_the_same_one_replaces_it(tiny, log):
    tiny.group(group_formula="~ kind")
    first = digests(tiny.out / "group")
    note = one(tiny.out / "group", "*_subjects.tsv").with_name("notes.txt")
    note.write_text("mine")
    tiny.group(group_formula="~ age")
    assert digests(tiny.out / "analyses/kind/group") == first and "under the name 'kind'" in log.text
    assert note.exists() and not list(tiny.out.glob("group/*/*contrast-yVsX*"))
    assert "~ kind" in (tiny.out / "analyses/kind/group.html").read_text()
    assert "analyses/kind/group.html" in (page := (tiny.out / "group.html").read_text()) and "~ kind" not in page

    tiny.group(group_formula="~age", exclude="sub-5", probability=0.9)
    assert [path.name for path in (tiny.out / "analyses").iterdir()] == ["kind"]
    assert len(pd.read_table(one(tiny.out / "group", "*_visits.tsv"))) == 4


def test_dcms_of_plain_events_say_nothing_of_heights(tiny):
    fits = load_fits(one(tiny.out / "sub-2", "*dcm.npz"))
    assert not [note for fit in fits.values() for note in fit.notes if "modulation" in note]


def test_another_design_keeps_the_earlier_peb(tiny, run):
    tiny.group(dcm=tiny.root / "models.toml", peb_model="plain", peb_fields=["A", "C"])
    first = one(tiny.out / "group", "*_parameters.tsv").read_text()
    assert set(pd.read_table(one(tiny.out / "group", "*_parameters.tsv"))["field"]) == {"A", "C"}
    assert json.loads(one(tiny.out / "group", "*_group.json").read_text())["Model"] == "plain"
    tiny.group(dcm=tiny.root / "models.toml")
    assert one(tiny.out / "analyses/mean", "*_parameters.tsv").read_text() == first
    assert set(pd.read_table(one(tiny.out / "group", "*_parameters.tsv"))["field"]) == {"B"}


def test_other_models_keep_an_earlier_loose_selection(run, tmp_path, unrendered):
    for names in ("a\tb", "a\tc"):
        (tmp_path / "evidence.tsv").write_text(f"{names}\n-1\t-2\n-3\t-9\n-2\t-4\n")
        assert run(dcm.main, "group", tmp_path / "evidence.tsv", "-o", tmp_path / "out")[0] == 0
    tables = [pd.read_table(tmp_path / f"out/{folder}/models.tsv") for folder in (".", "analyses/mean")]
    assert [list(table["model"]) for table in tables] == [["a", "c"], ["a", "b"]]
    assert (tmp_path / "out/analyses/mean/report.html").exists()


def test_other_models_keep_earlier_loose_fits(tiny, run):
    models, out = tiny.root / "models.toml", tiny.root / "loose"
    files = ["--timeseries", one(tiny.out, "sub-2*timeseries.tsv"), "--events", one(tiny.raw, "sub-2*events.tsv")]
    for name in ("plain", "plain", "bare"):
        models.write_text(models.read_text().split("[models.")[0] + f"[models.{name}]")
        assert run(dcm.main, "fit", models, *files, "-o", out)[0] == 0
    found = {path.parent.name: pd.read_table(path)["model"][0] for path in out.rglob("models.tsv")}
    assert found == {"loose": "bare", "plain": "plain"} and (out / "analyses/plain/report.html").exists()


def test_named_analyses_stand_side_by_side(tiny, run):
    before = digests(tiny.out / "sub-1")
    tiny.participant(name="first-run", participant_label=["1", "2", "3"], exclude="sub-1_run-2", high_pass=60)
    assert digests(tiny.out / "sub-1") == before
    tiny.group(name="first-run")
    tiny.group(name="everyone")
    named = {name: tiny.out / "analyses" / name for name in ("first-run", "everyone")}
    assert [len(pd.read_table(one(folder, "*_subjects.tsv"))) for folder in named.values()] == [3, 5]
    assert "run-2\texcluded by the user" in one(named["first-run"], "*_excluded.tsv").read_text()
    assert not (tiny.out / "group").exists()
    assert run(ppm.main, tiny.out, "--name=first-run", "--participant-label=2", "--contrast=d=a-b")[0] == 0
    assert one(tiny.out, "*contrast-d_clusters.tsv").is_relative_to(named["first-run"])
    with pytest.raises(InputError, match="cannot name a folder"):
        tiny.group(name="../up")


def test_the_report_marks_earlier_and_outdated_analyses(tiny):
    tiny.group()
    assert "earlier analysis" not in (tiny.out / "group.html").read_text()
    tiny.group(contrast="b")
    assert (tiny.out / "group.html").read_text().count("This is an earlier analysis") == 1
    tiny.add("sub-2_task-t_run-1", seed=1)
    tiny.participant(**FIRST)
    tiny.group(contrast="b")
    assert (tiny.out / "group.html").read_text().count("out of date: 1 of") == 1


def test_heads_of_one_name_get_names_of_their_own(tmp_path):
    def label(folder, name="T1.nii.gz"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        return folder_for_head(AnatomyPlan(tmp_path / folder / name), tmp_path / "out").entities["sub"]

    assert [label(folder) for folder in ("ann", "bo", "other/bo", "bo", "ann")] == [
        "T1",
        "boT1",
        "boT1x2",
        "boT1",
        "T1",
    ]
    assert [label(site, "sub-01_T1w.nii.gz") for site in ("north", "south")] == ["01", "south01"]


def test_no_result_tells_of_the_users_folders(tiny, tmp_path):
    from helpers import box

    from bidsbayes.io.images import write_image

    far = tiny.root / "account/secret"
    far.mkdir(parents=True)
    write_image(far / "atlas.nii.gz", box(4, 4, 4).image(1 + (box(4, 4, 4).positions[:, 0] > 4)))
    (far / "out.txt").write_text("sub-5\n")
    models = (
        (tiny.root / "models.toml")
        .read_text()
        .replace("sphere = [0, 4, 4], radius = 4", f'atlas = "{far}/atlas.nii.gz", label = 1')
    )
    (far / "models.toml").write_text(models)
    tiny.raw = Path(shutil.move(tiny.raw, far))
    people, events = tiny.raw / "participants.tsv", one(tiny.raw, "sub-2*events.tsv")
    people.write_text(people.read_text().replace("52", "89+"))
    events.write_text(events.read_text() + "6.0\t8.0\ta\n")
    (tiny.raw / "sub-2/func/sub-2_task-t_run-7_bold.nii.gz").touch()
    tiny.participant(**FIRST, dcm=far / "models.toml")
    tiny.group(atlas=far / "atlas.nii.gz", exclude=far / "out.txt", group_formula="age")
    for path in tiny.out.rglob("*"):
        if path.is_file() and path.parent.name != "logs":
            content = path.read_bytes()
            assert b"secret" not in content and "secret".encode("utf-32-le") not in content, path
            assert tmp_path.name.encode() not in content, path


def test_results_in_other_spaces_pass_the_validator(tiny):
    shutil.rmtree(tiny.out)
    for space in ("T1w", "MNI152NLin2009cAsym_res-2"):
        tiny.add("sub-2_task-t_run-1", space=f"space-{space}")
        tiny.participant(**FIRST, space=space.replace("_", ":"))
    tiny.participant(**FIRST, space="T1w", name="other")
    validator = Path(sys.executable).with_name("bids-validator-deno")
    found = json.loads(subprocess.run([validator, tiny.out, "--json"], capture_output=True, text=True).stdout)
    assert len(FitFolder.finished(tiny.out)) == 2 and found["summary"]["subjects"] == ["2"]
    assert not [issue for issue in found["issues"]["issues"] if issue["severity"] == "error"]


def documented_endings():
    """Those in the first column of the manual's tables, with choices and optional parts written out."""
    page = (Path(__file__).parents[2] / "docs/outputs.md").read_text()
    cells = "".join(line.split("|")[1] for line in page.splitlines() if line.startswith("| `"))
    pending, found = re.findall(r"`([^`]+\.[^`]+)`", cells), set()
    while pending:
        text = pending.pop()
        if part := re.search(r"\{(.*?)\}|\[(.*?)\]", text):
            choices = part[1].split(",") if part[1] else ["", part[2]]
            pending += [text.replace(part[0], choice, 1) for choice in choices]
        else:
            found.add(re.sub(r"<\w+>", "<>", text).removeprefix("subjects/*_"))
    return found


def test_the_manual_lists_exactly_the_table_of_outputs():
    tables = [table for table in vars(outputs).values() if isinstance(table, dict) and "record" in table]
    every = [outputs.SHRUNK_SUBJECT, *(output for table in tables for output in table.values())]
    assert {re.sub(r"\{\w+\}", "<>", output.ending) for output in every} == documented_endings()
