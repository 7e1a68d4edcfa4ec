"""Results that commit 1f3062f stored must open whole, and be carried on from. make_format1.py made them."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import digests, one, values

from bidsbayes.cli import app, ppm, share
from bidsbayes.derivatives.folders import (
    DcmFolder,
    DcmGroupFolder,
    EvidenceFolder,
    FitFolder,
    GroupFolder,
    SelectionFolder,
    group_results,
)
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.files import load_table
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.statsmodel.schema import read_stats_model

pytestmark = pytest.mark.usefixtures("unrendered")
GROUP = ("group", "--group-formula=~ diagnosis", "--site-column=site")
RECORDS = {
    kind.outputs["record"].ending: kind.record_type
    for kind in (FitFolder, DcmFolder, EvidenceFolder, GroupFolder, SelectionFolder, DcmGroupFolder)
}


def unpack(folder):
    with tarfile.open(Path(__file__).with_name("format1.tar.xz")) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpack(tmp_path / "stored")


def test_every_stored_file_opens(stored):
    opened = set()
    for path in (path for name in ("results", "compared", "sampled") for path in (stored / name).rglob("[!.]*.*")):
        kind = path.name.rsplit("_", 1)[-1]
        if kind.endswith(".nii.gz"):
            assert np.isfinite(nib.load(path).get_fdata()).all(), path
        elif kind.endswith(".tsv"):
            plain = pd.read_table(path)
            assert load_table(path, text=list(plain)).shape == plain.shape, path
        elif kind == "likelihood.npz":
            with np.load(path) as arrays:
                assert np.array_equal(load_likelihood(path).estimate, arrays["estimate"])
        elif kind == "dcm.npz":
            table = pd.read_table(str(path).replace("dcm.npz", "models.tsv"), index_col="model")
            energies = {name: fit.free_energy for name, fit in load_fits(path).items()}
            assert energies == pytest.approx(table["free_energy"].to_dict(), abs=1e-3)
        elif kind == "smdl.json":
            assert read_stats_model(path).Name in path.name
        elif kind in RECORDS:
            stored_keys = json.loads(path.read_text())
            record = RECORDS[kind].read(path)
            assert record.FormatVersion == 1 and not record.model_extra and stored_keys.keys() <= dict(record).keys()
        opened.add(kind)
    records = {f"{name}.json" for name in ("likelihood", "dcm", "evidence", "model", "selection", "group", "smdl")}
    assert records | {"likelihood.npz", "dcm.npz"} <= opened
    assert load_fits(stored / "sampled/dcm.npz")["only"].draws(400).nunique().min() > 100


def test_a_new_contrast_comes_from_a_stored_fit(run, stored):
    out = stored / "results"
    assert run(ppm.main, out, "--participant-label=01", "--contrast=houses=house-face")[0] == 0
    new, old = (values(out / "sub-01", f"*unshrunk_contrast-{name}_stat-effect*.gz") for name in ("houses", "faces"))
    assert old.any()
    assert new == pytest.approx(-old, abs=1e-5)


def test_stored_subjects_give_the_stored_group(run, stored):
    out, pattern = stored / "results", "*unshrunk_contrast-patientVsControl_stat-effect*.gz"
    before = values(out / "group", pattern)
    shutil.rmtree(out / "group")
    assert run(app.main, stored / "study", out, *GROUP, "--contrast=faces")[0] == 0
    assert np.corrcoef(values(out / "group", pattern).ravel(), before.ravel())[0, 1] > 0.99


def test_stored_evidence_gives_the_stored_selection(run, stored):
    out, pattern = stored / "compared", "*model-faces_stat-frequency*"
    before, models = values(out, pattern), [stored / f"study/code/{name}.json" for name in ("lagged", "faces")]
    shutil.rmtree(out / "group")
    assert (
        run(app.main, stored / "study", out, "group", "--participant-label", "02", "03", "04", "--model", *models)[0]
        == 0
    )
    assert values(out, pattern) == pytest.approx(before, abs=1e-3)


def test_stored_dcms_pool(run, stored):
    out = stored / "results"
    before = pd.read_table(one(out / "group", "*streams_models.tsv"))
    shutil.rmtree(out / "group")
    assert run(app.main, stored / "study", out, *GROUP, "--dcm", stored / "study/code/streams.toml")[0] == 0
    pd.testing.assert_frame_equal(pd.read_table(one(out / "group", "*streams_models.tsv")), before, atol=0.01)
    assert pd.read_table(one(out / "group", "*streams_parameters.tsv"))["mean"].notna().all()


@pytest.mark.slow
def test_no_output_of_the_release_is_lost(tmp_path, monkeypatch, unreported):
    """The stored study is the full list of outputs: today's commands must write each of them again."""
    from released.make_format1 import analyse

    def names(root):
        files = (path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
        return {re.sub(r"logs/[\d-]+_(\w+)_\w+", r"logs/\1", name) for name in files}

    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    analyse(tmp_path / "today")
    reports = {"results/group.html", "results/sub-01.html", "compared/group.html", "sampled/report.html"}
    assert not (names(unpack(tmp_path / "stored")) | reports) - names(tmp_path / "today")


def test_stored_fits_get_protected_maps_and_a_modulator_of_unknown_sd_a_threshold_of_zero(run, stored):
    folder = stored / "compared/sub-02"
    assert 3 in values(folder, "*contrast-lag_dseg.nii.gz")
    assert run(ppm.main, folder.parent, "--participant-label=02")[0] == 0
    lag, face = (
        json.loads(one(folder, f"*lagged_contrast-{name}_stat-ppm*.json").read_text())
        for name in ("lag", "trialTypeFace")
    )
    assert (lag["Ppm"], lag["ThresholdPerUnit"], lag["VoxelCounts"]["negligible"]) == ("protected", 0, 0)
    assert face["EffectThreshold"] == 0.1 and "ThresholdPerUnit" not in face


def test_stored_results_own_only_files_of_exactly_our_names(stored):
    out = stored / "results"
    everything = {
        path for path in out.rglob("*") if path.is_file() and path.parent.name not in ("results", "logs", "models")
    }
    for path in (one(out, "sub-02*contrast-faces_stat-ppm*.gz"), one(out, "*contrast-mean_stat-ppm*.gz")):
        for old, new in (("contrast-", "contrast-my"), (".nii", "_thresholded.nii"), (".nii.gz", "2.json")):
            Path(str(path).replace(old, new)).write_text("{}")
    results = [*FitFolder.finished(out), *DcmFolder.finished(out), *group_results(out)]
    assert {path for saved in results for path in (saved.record_file, *saved.own_files())} == everything


def test_a_stored_group_is_kept_whole_when_another_formula_is_fitted(run, stored):
    out = stored / "results"
    before = digests(one(out / "group", "*input-faces"))
    assert run(app.main, stored / "study", out, "group", "--contrast=faces", "--prior=flat")[0] == 0
    after = digests(one(out / "analyses/diagnosis", "*input-faces"))
    assert after.keys() == before.keys() and [name for name in before if before[name] != after[name]] == [
        one(out / "group", "*_model.json").name
    ]
    assert not list(out.glob("group/*/*patientVsControl*")) and not (out / "edited").exists()
    assert "/project" not in (out / "dataset_description.json").read_text()


def test_stored_fits_can_be_shared(run, stored):
    assert run(share.main, stored / "results", stored / "sent")[0] == 0
    options = ["--derivatives", stored / "sent", "--contrast=faces", "--exclude=sub-01_run-2", "--prior=flat"]
    assert run(app.main, stored / "study", stored / "centre", *GROUP, *options)[0] == 0
    assert len(pd.read_table(one(stored / "centre", "*_subjects.tsv"))) == 6
