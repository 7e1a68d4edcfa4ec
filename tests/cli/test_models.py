import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import add_noise_images, contrast, digests, model_file, node, one, values

from bidsbayes.cli import ppm
from bidsbayes.cli.app import main

pytestmark = pytest.mark.usefixtures("unrendered")
FIRST = ("participant", "--participant-label", "01", "--prior", "flat")
FACE, HOUSE = "trial_type.face", "trial_type.house"
RUN = node(
    "Run",
    [FACE, HOUSE, "trans_*", "rot_*", 1],
    ["run", "subject"],
    [{"Name": "Factor", "Input": ["trial_type"]}, {"Name": "Convolve", "Input": [FACE, HOUSE]}],
    {"Options": {"HighPassFilterCutoffHz": 1 / 128}},
    Contrasts=[contrast("faces", {FACE: 1, HOUSE: -1})],
)
SUBJECT = node("Subject", [1], ["subject", "contrast"], DummyContrasts={"Test": "t"})


def unshrunk(folder, label, stat="effect"):
    return values(folder, f"*desc-unshrunk_contrast-{label}_stat-{stat}*.gz")


def into_sessions(study):
    for path in list((study / "sub-01" / "func").iterdir()):
        session = "ses-pre" if "run-1" in path.name else "ses-post"
        (folder := study / "sub-01" / session / "func").mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name.replace("sub-01", f"sub-01_{session}"))


def test_the_saved_model_reruns_to_the_same_files(run, pristine_study, tmp_path):
    flags = [
        "--contrast=d=(face-house)/3",
        "--hrf=derivative",
        "--censor-fd=0.13",
        "--high-pass=100",
        "--task=localiser",
    ]
    assert (
        run(main, pristine_study, tmp_path / "a", *FIRST, *flags, "--random-seed=4", "--effect-threshold=0.3")[0] == 0
    )
    assert run(main, pristine_study, tmp_path / "b", *FIRST[:3], "--model", one(tmp_path / "a", "*smdl.json"))[0] == 0
    assert digests(tmp_path / "a/sub-01") == digests(tmp_path / "b/sub-01")


def test_a_written_model_equals_the_flags_and_maps_an_f_contrast(run, pristine_study, pristine_results, tmp_path):
    either = contrast("either", {FACE: [1, 0, 1], HOUSE: [0, 1, 1]}, "F")
    model = model_file(tmp_path / "m.json", RUN | {"Contrasts": [*RUN["Contrasts"], either]}, SUBJECT)
    out = tmp_path / "out"
    assert run(main, pristine_study, out, *FIRST[:3], "--model", model)[0] == 0
    np.testing.assert_allclose(unshrunk(out, "faces"), unshrunk(pristine_results, "faces"), atol=1e-5)
    strongest = np.maximum(*(values(pristine_study, f"sub-01_desc-{name}_truth*") for name in ("face", "house")))
    present, inside = values(out, "*either_stat-ppm*.gz"), values(out, "*brain_mask.nii.gz") > 0
    evident, silent = values(out, "*either_stat-logBF*.gz") > np.log(19), inside & (strongest < 1e-4)
    assert evident[strongest > 1].mean() > 0.9 and evident[silent].mean() < 0.01
    assert np.mean(present[strongest > 1] > 0.95) > 2 / 3 and present[silent].max() < 0.95
    assert run(ppm.main, out, "--probability", 0.99)[0] == 0
    assert (
        np.array_equal(values(out, "*either_stat-ppm*.gz"), present) and "F contrast" in one(out, "*.html").read_text()
    )


def test_nodes_contrast_sessions_and_replace_the_fits_that_they_pool(run, study, tmp_path):
    into_sessions(study)
    out = tmp_path / "out"
    assert run(main, study, out, *FIRST, "--contrast=faces=face-house")[0] == 0
    post, pre = (
        [unshrunk(out / f"sub-01/ses-{name}", "faces", stat) for stat in ("effect", "var")] for name in ("post", "pre")
    )
    session = node("Session", [1], ["session", "subject", "contrast"], DummyContrasts={"Test": "t"})
    change = [contrast("change", {"session.post": 1, "session.pre": -1})]
    subject = node("Subject", ["session.*"], ["subject", "contrast"], Contrasts=change)
    assert run(main, study, out, *FIRST, "--model", model_file(tmp_path / "m.json", RUN, session, subject))[0] == 0
    np.testing.assert_allclose(unshrunk(out, "facesChange"), post[0] - pre[0], atol=1e-4)
    np.testing.assert_allclose(unshrunk(out, "facesChange", "var"), post[1] + pre[1], rtol=1e-4)
    assert not list(out.glob("sub-01/ses-*/func/*"))


def test_a_last_run_node_maps_each_run_and_an_edge_filters_them(run, pristine_study, tmp_path):
    assert run(main, pristine_study, tmp_path / "a", *FIRST, "--model", model_file(tmp_path / "a.json", RUN))[0] == 0
    edges = [{"Source": "run", "Destination": "subject", "Filter": {"run": [2]}}]
    model = model_file(tmp_path / "b.json", RUN, SUBJECT, Edges=edges)
    assert run(main, pristine_study, tmp_path / "b", *FIRST, "--model", model)[0] == 0
    first, second, filtered = (unshrunk(tmp_path / name, f"facesRun{k}") for name, k in (("a", 1), ("a", 2), ("b", 2)))
    assert np.array_equal(second, filtered) and not np.allclose(first, second, atol=0.1)


@pytest.mark.slow
def test_dataset_nodes(run, pristine_cohort, tmp_path):
    study, out = pristine_cohort / "study", tmp_path / "out"
    levels = {"diagnosis.patient": 1, "diagnosis.control": -1}
    nodes = [
        RUN | {"DummyContrasts": {"Test": "t"}},
        SUBJECT,
        node(
            "Dataset",
            list(levels),
            ["contrast"],
            Name="two",
            Contrasts=[contrast("less", levels), contrast("any", levels, "F")],
        ),
        node("Dataset", [1], ["contrast", "diagnosis"], Name="each", DummyContrasts={"Test": "t"}),
        node(
            "Dataset", [FACE, HOUSE], [], Name="both", Contrasts=[contrast("seen", {FACE: [1, 0], HOUSE: [0, 1]}, "F")]
        ),
    ]
    filters = {"two": ["faces"], "each": ["faces"], "both": [FACE, HOUSE]}
    edges = [{"Source": "subject", "Destination": name, "Filter": {"contrast": filters[name]}} for name in filters]
    model = model_file(tmp_path / "m.json", *nodes, Edges=[{"Source": "run", "Destination": "subject"}, *edges])
    assert (
        "different settings"
        in run(main, study, out, "group", "--derivatives", pristine_cohort / "results", "--model", model)[1]
    )
    for level in ("participant", "group"):
        assert run(main, study, out, level, "--model", model, "--prior=flat", "--nprocs=1")[0] == 0
    assert run(main, study, out, "group", "--contrast=faces", "--group-formula=diagnosis", "--prior=flat")[0] == 0
    np.testing.assert_allclose(unshrunk(out, "less"), expected := unshrunk(out, "patientVsControl"), atol=1e-3)
    patients = pd.read_table(one(out, "*of-diagnosisPatient_subjects.tsv"))
    assert list(patients["subject"]) == ["sub-04", "sub-05", "sub-06"]
    truth, seen = values(study, "sub-01_desc-house_truth*"), values(out, "*contrast-seen_stat-ppm*.gz")
    assert seen[truth > 1].min() > 0.95 and np.mean(seen[(truth < 1e-4) & (seen > 0)] > 0.95) < 0.02

    shutil.rmtree(out / "group")
    assert run(main, study, out, "group", "--model", out / "models/model-group_smdl.json")[0] == 0
    assert np.array_equal(unshrunk(out, "patientVsControl"), expected)


def test_a_dry_run_lists_every_fault_and_a_real_one_fits_the_rest(run, pristine_cohort, tmp_path):
    study, out = shutil.copytree(pristine_cohort / "study", tmp_path / "study"), tmp_path / "out"
    events, confounds = one(study, "sub-02*run-1_events.tsv"), one(study, "sub-02*run-1*timeseries.tsv")
    events.write_text(events.read_text().replace("34\t14", "x\t14").replace("86\t14", "y\t-1"))
    confounds.write_text(confounds.read_text().rpartition("\n")[0].rpartition("\n")[0])
    one(study, "sub-03*run-2*bold.json").write_text("{")
    one(study, "sub-04*run-2*mask.nii.gz").unlink()
    options = ["participant", "--participant-label", "01", "02", "03", "04", "--prior=flat"]
    code, message = run(main, study, out, *options, "--dry-run")
    faults = [f"{events}, line 3 (and 5): 'x'", f"{events}, line 5: the duration", "109 rows", "line 1", "no mask"]
    assert (
        code == 65 and all(fault in message for fault in faults) and "3 of 4 subjects" in message and not out.exists()
    )
    code, message = run(main, study, out, *options)
    assert (
        code == 65 and "3 of 4 subjects failed" in message and [path.name for path in out.glob("sub-*/")] == ["sub-01"]
    )


def test_a_condition_that_one_subject_lacks_is_no_fault_but_a_misspelt_one_is(run, study, tmp_path):
    for path in study.rglob("sub-01*events.tsv"):
        path.write_text(path.read_text().replace("house", "n/a"))
    code, message = run(main, study, tmp_path, *FIRST, "--contrast=d=face-house", "--dry-run")
    assert code == 0 and "no condition 'house', so the contrast 'd' is skipped" in message
    model = model_file(tmp_path / "m.json", RUN | {"DummyContrasts": {"Test": "t"}})
    assert run(main, study, tmp_path, *FIRST, "--model", model, "--dry-run")[0] == 0
    model.write_text(model.read_text().replace("house", "hose"))
    assert "Did you mean 'house'" in run(main, study, tmp_path, *FIRST, "--model", model, "--dry-run")[1]


def test_untidy_names_find_their_files_and_labels_stay_text(run, study, tmp_path):
    func, labels = study / "sub-01/func", {"face": "=<i>\"a'", "house": "é b.c-d"}
    for path in list(func.iterdir()):
        name = path.name.replace("_run-", "_acq-x_run-").replace("Sym_", "Sym+5_")
        path.rename(func / (name.replace("run-", "run-0") if "events" in name else name))
    for path in func.glob("*run-1*bold.*"):
        shutil.copy(path, str(path).replace("_space", "_echo-1_space"))
        shutil.copy(path, str(path).replace("_space", "_part-phase_space"))
    for path in func.glob("*events.tsv"):
        pd.read_table(path).replace(labels).rename(columns={"trial_type": "kind"}).to_csv(path, sep=";", index=False)
    image = nib.load(path := one(func, "*run-2*bold.nii.gz"))
    stored = nib.Nifti1Image(image.get_fdata() / 7, image.affine, dtype="int16")
    stored.set_qform(np.eye(4), 1)
    nib.save(stored, path)
    options = ["--condition-column=kind", f"--contrast=<u>=`{labels['face']}` - {labels['house']}"]
    code, message = run(main, study, out := tmp_path / "out", *FIRST, *options)
    assert code == 0 and "Runs: 2." in message and "qform and sform disagree" in message and "header's rep" in message
    assert "<i>" not in (page := one(out, "*.html").read_text()) and "<u>" not in page and "é b.c-d" in page
    assert one(out, "*acq-x_run-1_*design.tsv").read_text().startswith("\"'=")
    assert json.loads(one(out, "*Sym+5_contrast-u_stat-ppm*json").read_text())["Weights"][labels["house"]] == -1


@pytest.mark.parametrize(
    "name",
    [f"bids-examples/ds{number}" for number in ("000117", "001", "002", "005", "007", "107", "109", "114", "116")],
)
def test_real_tables_give_designs(run, data, tmp_path, name):
    study = shutil.copytree(data / "bids-metadata" / name, tmp_path / "study", copy_function=shutil.copyfile)
    for folder in (study, *study.rglob("*/")):
        folder.chmod(0o755)
    assert run(main, add_noise_images(study), tmp_path / "out", "participant", "--dry-run")[0] == 0
