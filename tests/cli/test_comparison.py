import json
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import box, model_file, node, one, values

from bidsbayes.cli.app import main
from bidsbayes.inference import compare_models

FACE, HOUSE = "trial_type.face", "trial_type.house"


def model(path, conditions, confounds=("trans_*",)):
    hrf = {"HRF": {"Variables": conditions, "Model": "spm"}}
    return model_file(path, node("Run", [*conditions, *confounds], ["subject"], model=hrf))


@pytest.mark.slow
def test_the_memory_study(tmp_path):
    recipe = Path(__file__).parents[2] / "workflows/memory_span/run.py"
    subprocess.run([sys.executable, recipe, tmp_path, "10"], check=True, capture_output=True)
    scores = pd.read_table(tmp_path / "scores.tsv", index_col=0).to_numpy()
    assert scores.diagonal().min() >= 0.8 and scores[2].max() <= 0.01
    assert "which model?" in (tmp_path / "results/group.html").read_text()
    record = one(tmp_path / "results/sub-03", "*evidence.json")
    record.write_text(record.read_text().replace('"HalfLife": 60', '"HalfLife": 50'))
    assert main([str(tmp_path / "study"), str(tmp_path / "results"), "group"]) == 65


def test_nested_models_of_several_runs(run, pristine_study, tmp_path):
    models = [model(tmp_path / "both.json", [FACE, HOUSE]), model(tmp_path / "faces.json", [FACE])]
    assert (
        run(main, pristine_study, tmp_path / "out", "participant", "--participant-label=01", "--model", *models)[0] == 0
    )
    totals = pd.read_table(one(tmp_path, "*evidence.tsv"), index_col="model")
    assert totals.loc["faces", "difference"] < -max(20, 5 * totals.loc["faces", "difference_error"])
    houses = values(pristine_study, "sub-01_desc-house_truth*")
    assert np.median(values(tmp_path, "*model-both_against-faces*")[houses > 1]) > 10


@pytest.mark.parametrize(
    ("confounds", "options", "message"),
    [(["rot_*"], [], "differ in their nuisance"), (["trans_*"], ["--prior=flat"], "flat prior")],
)
def test_models_that_cannot_be_compared_are_refused(run, pristine_study, tmp_path, confounds, options, message):
    models = [model(tmp_path / "a.json", [FACE, HOUSE]), model(tmp_path / "b.json", [FACE], confounds)]
    code, printed = run(main, pristine_study, tmp_path / "out", "participant", "--model", *models, *options)
    assert code in (64, 65) and message in printed and not (tmp_path / "out").exists()


def test_evidence_images_from_spm(run, tmp_path):
    rng, grid, root = np.random.default_rng(0), box(4, 4, 4), tmp_path / "spm"
    evidence = (rng.normal(0, 3, (64, 6, 2)) - 500).astype(np.float32)
    for subject, name in np.ndindex(6, 2):
        (folder := root / f"sub-{subject}" / "ab"[name]).mkdir(parents=True)
        nib.save(grid.image(evidence[:, subject, name]), folder / "LogEv.nii")
    pd.DataFrame({"participant_id": range(6), "site": list("xxxyyy")}).to_csv(
        root / "participants.tsv", sep="\t", index=False
    )
    assert run(main, root, tmp_path / "out", "group", "--site-column=site")[0] == 0
    expected = compare_models(evidence, groups="xxxyyy")
    np.testing.assert_allclose(values(tmp_path, "*model-b_stat-frequency*").ravel(), expected.expected[:, 1], atol=1e-5)
    np.testing.assert_allclose(values(tmp_path, "*sameFrequencies*").ravel(), expected.same_frequencies, atol=1e-5)
    assert json.loads(one(tmp_path, "*selection.json").read_text())["Models"] == {"a": "a", "b": "b"}

    nib.save(grid.image(np.where(np.arange(64) < 9, np.nan, -500)), root / "sub-2/b/LogEv.nii")
    assert "cover different voxels" in run(main, root, tmp_path / "out", "group")[1]
    shutil.rmtree(root / "sub-2/b")
    assert "sub-2 has no evidence for the model 'b'" in run(main, root, tmp_path / "out", "group")[1]
