import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import model_file, node, one, values

from bidsbayes.cli.app import main

pytestmark = pytest.mark.usefixtures("unrendered")

FIRST = ("participant", "--participant-label=01", "--nprocs=1")
FOUND = {"Blank": [11], "NotFinite": [31], "Outlying": [51]}


@pytest.fixture
def spoilt(study):
    """A study with one run, which has a bad scan of each kind."""
    for path in study.rglob("*run-2*"):
        path.unlink()
    image = nib.load(path := one(study, "sub-01*bold.nii.gz"))
    bold = image.get_fdata(dtype=np.float32)
    bold[..., 10] = 0
    bold[:, :, 5:12, 30] = np.nan
    bold[..., 50] *= 1.3
    nib.save(nib.Nifti1Image(bold, image.affine), path)
    return study


def runs_of(folder, pattern):
    return json.loads(one(folder, pattern).read_text())["Runs"]


def test_they_are_censored_in_the_glm_and_the_dcm_and_named_everywhere(run, spoilt, tmp_path):
    out, file = tmp_path / "out", tmp_path / "one.toml"
    file.write_text((spoilt / "code/streams.toml").read_text().split("[models.selective]")[0])
    code, message = run(main, spoilt, out, *FIRST, "--prior=flat", "--dcm", file)
    assert code == 0 and message.count("blank: 11; not finite: 31; outlying: 51") == 1
    (fitted,) = runs_of(out, "*likelihood.json")
    assert fitted["BadScans"] == runs_of(out, "*dcm.json")[0]["BadScans"] == FOUND
    design = pd.read_table(one(out, "*design.tsv"))
    assert {"censored_11", "censored_31", "censored_51"} <= set(design)
    assert fitted["CensoredScans"] == design.filter(like="censored").shape[1]
    assert values(out, "*mask.nii.gz").sum() == values(spoilt, "sub-01*mask.nii.gz").sum()
    assert pd.read_table(one(out, "*timeseries.tsv")).abs().max(axis=None) < 8
    page = (out / "sub-01.html").read_text()
    assert page.count("Bad scans were censored") == 2 and "1 blank, 1 non-finite, 1 grossly outlying" in page


def test_the_flag_that_the_log_names_keeps_outliers(run, spoilt, tmp_path):
    assert run(main, spoilt, tmp_path / "out", *FIRST, "--prior=flat", "--bad-scans=keep-outliers")[0] == 0
    record = json.loads(one(tmp_path / "out", "*likelihood.json").read_text())
    assert record["Runs"][0]["BadScans"] == FOUND | {"Outlying": []}
    assert record["Design"]["bad_scans"] == "keep-outliers"


def test_compared_models_lose_the_same_scans(run, spoilt, tmp_path):
    models = []
    for name, conditions in {"both": ["trial_type.face", "trial_type.house"], "faces": ["trial_type.face"]}.items():
        hrf = {"HRF": {"Variables": conditions, "Model": "spm"}}
        models.append(model_file(tmp_path / f"{name}.json", node("Run", conditions, ["subject"], model=hrf)))
    assert run(main, spoilt, tmp_path / "out", *FIRST, "--prior=global", "--model", *models)[0] == 0
    assert runs_of(tmp_path / "out", "*evidence.json")[0]["BadScans"] == FOUND
    confounds = pd.read_table(path := one(spoilt, "sub-01*timeseries.tsv"))
    marks = {f"non_steady_state_outlier{scan}": 1 * (confounds.index == scan) for scan in (10, 30, 50)}
    confounds.assign(**marks).to_csv(path, sep="\t", index=False, na_rep="n/a")
    assert run(main, spoilt, tmp_path / "marked", *FIRST, "--prior=global", "--model", *models)[0] == 0
    found, marked = (pd.read_table(one(tmp_path / name, "*evidence.tsv")) for name in ("out", "marked"))
    np.testing.assert_allclose(found["log_evidence"], marked["log_evidence"], rtol=0.02)
