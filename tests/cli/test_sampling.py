import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import digests, one, values

from bidsbayes.cli import app, dcm, ppm
from bidsbayes.dcm import load_models, simulate
from bidsbayes.inference import chains

pytestmark = pytest.mark.usefixtures("unrendered")


@pytest.fixture
def cohort(pristine_cohort, tmp_path):
    return shutil.copytree(pristine_cohort, tmp_path / "cohort")


@pytest.fixture
def atlas(cohort):
    mask = nib.load(one(cohort / "results/sub-01", "*mask.nii.gz"))
    halves = 1 + (np.indices(mask.shape)[0] > mask.shape[0] / 2)
    nib.Nifti1Image(halves.astype(np.int16), mask.affine).to_filename(cohort / "atlas.nii.gz")
    (cohort / "atlas.tsv").write_text("My atlas\r\nIndex;Name\r\n1;<b>left\r\n2;=right\r\n")
    return cohort / "atlas.nii.gz"


def test_saved_results_can_be_sampled_unless_the_chains_do_not_mix(cohort, run, monkeypatch):
    results = cohort / "results"
    options = [results, "--participant-label=01", "--contrast=d=face-house", "--prior=global", "--inference=MCMC"]
    before = digests(results)
    with monkeypatch.context() as patch:
        patch.setattr(chains, "FEWEST_EFFECTIVE_DRAWS", 10**6)
        code, message = run(ppm.main, *options, "--draws=200")
    assert code == 75 and "have not mixed" in message and digests(results) == before

    assert run(ppm.main, *options)[0] == 0
    sidecar = json.loads(one(results, "*contrast-d_stat-ppm_statmap.json").read_text())
    assert (sidecar["Inference"], sidecar["Draws"]) == ("mcmc", 2000)
    assert sidecar["Sampling"]["VariationalShift"] < 0.3 and sidecar["Sampling"]["LargestRHat"] <= 1.05
    joint, single = (values(results, f"*contrast-d_stat-{stat}_statmap.nii.gz") for stat in ("jointppm", "ppm"))
    assert (joint <= single + 1e-3).all() and np.sum(joint > 0.95) == sidecar["JointVoxels"]
    assert "Largest R-hat" in (results / "sub-01.html").read_text()


def test_a_sampled_group_with_an_atlas(cohort, atlas, run):
    options = ["--contrast=faces", "--inference=mcmc", "--prior=global", "--atlas", atlas]
    assert run(app.main, cohort / "study", cohort / "results", "group", *options)[0] == 0
    regions, page = pd.read_table(one(cohort, "*_regions.tsv")), (cohort / "results/group.html").read_text()
    assert (
        list(regions["region"]) == ["<b>left", "'=right"] and len(pd.read_table(one(cohort, "*regionPairs.tsv"))) == 3
    )
    assert "&lt;b&gt;left" in page and "Bowman FD" in page and "Largest R-hat" in page
    inside, labels = values(cohort / "results/group", "*brain_mask.nii.gz") > 0, nib.load(atlas).get_fdata()
    painted, estimates = (values(cohort, name) for name in ("*desc-regionMean*.gz", "task*unshrunk*stat-effect*.gz"))
    for label, region in enumerate(regions.itertuples(), start=1):
        members = inside & (labels == label)
        assert region.voxels == members.sum() > 100
        np.testing.assert_allclose(painted[members], region.probability, atol=1e-5)
        assert region.lower < estimates[members].mean() < region.upper


def test_a_bad_atlas_is_refused_by_a_dry_run(cohort, atlas, run):
    command = [app.main, cohort / "study", cohort / "results", "group", "--dry-run", "--atlas"]
    code, message = run(*command, shutil.copy(atlas, cohort / "tpl-Other_dseg.nii.gz"))
    assert code == 65 and "is in Other" in message
    (cohort / "atlas.tsv").write_text("index\tname\n1\ta\n1\tb\n")
    assert "atlas.tsv, line 3" in run(*command, atlas)[1] and run(*command, cohort / "absent.nii")[0] == 66


@pytest.mark.slow
def test_a_sampled_dcm(tmp_path, run):
    (tmp_path / "m.toml").write_text('regions = ["a"]\ndrives = { u = ["a"] }\n[models.only]\n')
    events = pd.DataFrame({"onset": np.arange(0, 120, 40), "duration": 20, "trial_type": "u"})
    series = simulate(load_models(tmp_path / "m.toml")["only"], {"C[a<-u]": 1}, events, tr=2, n_scans=60, noise_sd=0.5)
    for name, table in {"timeseries": series.timeseries, "events": events}.items():
        table.to_csv(tmp_path / f"{name}.tsv", sep="\t", index=False)
    tables = [f"--{name}={tmp_path / name}.tsv" for name in ("timeseries", "events")]
    options = ["--tr=2", "--inference=mcmc", "--draws=400", "--nprocs=1", "-o", tmp_path / "out"]
    code, message = run(dcm.main, "fit", tmp_path / "m.toml", *tables, *options)
    assert code == 0 and "sampled log evidence" in message
    assert pd.read_table(tmp_path / "out/parameters.tsv")["r_hat"].max() <= 1.05
    assert "annealed importance" in (tmp_path / "out/report.html").read_text()
