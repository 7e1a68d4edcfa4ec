import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import digests, highest_near, near_a_peak, one, values

from bidsbayes.cli import demo, ppm
from bidsbayes.cli.app import main

pytestmark = pytest.mark.usefixtures("unrendered")
FIRST = ("participant", "--participant-label", "01")
EFFECT = "*Sym_contrast-faces_stat-effect_statmap.nii.gz"
FACES = ("--contrast", "faces=face-house")


def test_outputs_recover_the_simulated_truth(pristine_study, pristine_results):
    truth = np.subtract(*(values(pristine_study, f"sub-01_desc-{name}_truth*") for name in ("face", "house")))
    posterior, unshrunk = (values(pristine_results, pattern) for pattern in (EFFECT, "*unshrunk*faces*effect*.gz"))
    assert np.linalg.norm(posterior - truth) < 0.4 * np.linalg.norm(unshrunk - truth)
    sidecar = json.loads(one(pristine_results, "*faces_stat-ppm_statmap.json").read_text())
    assert (sidecar["EffectThreshold"], sidecar["Weights"]) == (0.1, {"face": 1, "house": -1})
    assert sorted(path.name for path in pristine_results.iterdir()) == [
        ".bidsignore",
        "dataset_description.json",
        "logs",
        "models",
        "sub-01",
        "sub-01.html",
    ]


def test_effects_are_in_percent_signal_change(run, study, tmp_path, pristine_results):
    for number in (1, 2):
        face = pd.read_table(one(pristine_results, f"*run-{number}*design.tsv"))["face"].to_numpy()
        image = nib.load(path := one(study, f"sub-01*run-{number}*bold.nii.gz"))
        data = image.get_fdata()
        data += 0.03 * data.mean(axis=3, keepdims=True) * (face - face.mean())
        nib.save(nib.Nifti1Image(data.astype(np.float32), image.affine), path)
    assert run(main, study, tmp_path / "out", *FIRST, *FACES, "--prior", "flat")[0] == 0
    after, before = (values(folder, "*unshrunk*faces*effect*.gz") for folder in (tmp_path / "out", pristine_results))
    np.testing.assert_allclose((after - before)[before != 0], 3, atol=0.01)


@pytest.mark.slow
def test_a_bad_subject_does_not_stop_parallel_others(run, study, tmp_path, pristine_results):
    bold = one(study, "sub-02*run-2*bold.nii.gz")
    bold.write_bytes(bold.read_bytes()[:-5000])
    before = digests(study)
    code, message = run(main, study, tmp_path / "out", "participant", "--nprocs", 2, *FACES)
    assert code == 65 and f"{bold}: this image is damaged" in message
    assert digests(study) == before
    assert not (tmp_path / "out" / "sub-02").exists()
    assert np.array_equal(values(tmp_path / "out", EFFECT), values(pristine_results, EFFECT))


def test_events_come_from_the_raw_data_set(run, study, tmp_path, pristine_results):
    (raw := tmp_path / "raw" / "sub-01" / "func").mkdir(parents=True)
    (tmp_path / "raw" / "dataset_description.json").write_text("{}")
    for path in study.rglob("sub-01*events.tsv"):
        shutil.move(path, raw)
    assert run(main, tmp_path / "raw", tmp_path / "out", *FIRST, "--derivatives", study, *FACES)[0] == 0
    assert np.array_equal(values(tmp_path / "out", EFFECT), values(pristine_results, EFFECT))


def test_sessions_stay_apart(run, study, tmp_path):
    for path in list((study / "sub-01" / "func").iterdir()):
        session = "ses-pre" if "run-1" in path.name else "ses-post"
        (folder := study / "sub-01" / session / "func").mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name.replace("sub-01", f"sub-01_{session}"))
    assert run(main, study, tmp_path / "out", *FIRST, "--prior", "flat")[0] == 0
    records = [json.loads(path.read_text()) for path in (tmp_path / "out").rglob("*ses-*likelihood.json")]
    assert [len(record["Runs"]) for record in records] == [1, 1]


def test_other_settings_replace_every_old_result(run, pristine_study, results, tmp_path):
    options = ["--confounds", "trans_*", "--censor-fd", 0.12, "--hrf", "derivative", "--scaling", "brain"]
    assert run(main, pristine_study, results, *FIRST, *options, "--work-dir", tmp_path / "work")[0] == 0
    assert not list(results.rglob("*contrast-faces*"))
    columns = set(pd.read_table(one(results, "*run-1*design.tsv")))
    assert {"face_derivative", "trans_x"} <= columns and "rot_x" not in columns
    assert any(name.startswith("censored_") for name in columns)


def copy_condition(study):
    path = one(study, "sub-01*run-1_events.tsv")
    events = pd.read_table(path)
    twin = events.query("trial_type == 'face'").assign(trial_type="twin")
    pd.concat([events, twin]).to_csv(path, sep="\t", index=False)


@pytest.mark.parametrize(
    ("damage", "options", "expected", "message"),
    [
        (lambda study: one(study, "sub-01*run-1_events.tsv").unlink(), [], 66, "has no events file"),
        (lambda study: one(study, "sub-01*run-1*mask.nii.gz").unlink(), [], 66, "has no mask file"),
        (lambda study: one(study, "sub-01*run-1*timeseries.tsv").unlink(), [], 66, "--confounds none"),
        (lambda study: one(study, "sub-01*run-1*bold.nii.gz").write_text("x"), [], 65, "not NIfTI"),
        (lambda study: one(study, "sub-01*run-1*bold.json").write_text("{,}"), [], 65, "bold.json, line 1"),
        (lambda study: one(study, "sub-01*run-1*bold.json").write_text("{}"), [], 65, "RepetitionTime"),
        (lambda study: (study / "dataset_description.json").unlink(), [], 16, "dataset_description.json"),
        (copy_condition, [], 65, "singular: 'twin' is a combination of 'face'"),
        (None, ["--contrast", "x=face-hose"], 65, "Did you mean 'house'"),
        (None, ["--contrast", "face-house"], 64, "NAME=EXPRESSION"),
        (None, ["--participant-label", "7"], 18, "sub-7 is not in"),
        (None, ["--task", "rest"], 18, "task-rest"),
        (None, ["--probability", "95"], 64, "probability cannot be 95"),
        (None, ["--prior", "smooth"], 64, "invalid choice"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(run, study, tmp_path, damage, options, expected, message):
    if damage:
        damage(study)
    code, printed = run(main, study, tmp_path / "out", *FIRST, *options)
    assert code == expected and message in printed and printed.count("error:") == 1
    assert not (tmp_path / "out").exists()


def test_results_never_go_into_other_data(run, study, pristine_study):
    before = digests(study)
    for source, out in [(study, study), (study, study / "sub-01"), (pristine_study, study)]:
        assert run(main, source, out, *FIRST)[0] == 73
    assert digests(study) == before


def test_a_new_contrast_from_saved_results_equals_a_fitted_one(run, results):
    assert run(ppm.main, results, "--contrast", "again=face-house", "--effect-threshold", 0.5)[0] == 0
    assert np.array_equal(values(results, EFFECT.replace("faces", "again")), values(results, EFFECT))
    strict, usual = (values(results, f"*{name}_stat-ppm*.gz") for name in ("again", "faces"))
    assert (strict <= usual).all() and strict.sum() < usual.sum()
    assert "again" in (results / "sub-01.html").read_text()


def test_saved_contrasts_and_later_formats_are_protected(run, results):
    assert "other weights" in run(ppm.main, results, "--contrast", "faces=house-face")[1]
    record = one(results, "*likelihood.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"FormatVersion": 99}))
    assert "Upgrade bidsbayes" in run(ppm.main, results, "--probability", 0.99)[1]


def test_the_demo_spares_other_files(run, tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study" / "notes.txt").write_text("mine")
    assert run(demo.main, tmp_path)[0] == 73


@pytest.mark.parametrize(
    ("name", "contrasts"),
    [
        ("spm-auditory-preproc", {"listening": [(-63, -28, 14), (57, -22, 11)]}),
        (
            "forrest-objects-preproc",
            {"3*face-house-scene-object": [(39, -69, -6), (-39, -60, -12)], "house+scene-face-body": [(-27, -42, -9)]},
        ),
        ("haxby-slice", {"house-face": [(17, 21, 0), (-20, 28, 0)]}),
    ],
)
@pytest.mark.slow
def test_real_data_show_the_known_regions(run, data, tmp_path, name, contrasts):
    options = [f"--contrast=c{number}={expression}" for number, expression in enumerate(contrasts)]
    assert run(main, data / "fmri" / name, tmp_path, "participant", *options)[0] == 0
    for number, points in enumerate(contrasts.values()):
        image = nib.load(one(tmp_path, f"*contrast-c{number}_stat-ppm_statmap.nii.gz"))
        assert all(highest_near(image, point, 4) > 0.99 for point in points)
        assert np.mean(image.get_fdata()[image.get_fdata() > 0] > 0.95) < 0.15
    assert near_a_peak(pd.read_table(one(tmp_path, "*c0_clusters.tsv")), next(iter(contrasts.values()))[0], 6)
