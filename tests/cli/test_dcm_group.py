import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import one

from bidsbayes.analyses.demo import MODEL_FILE
from bidsbayes.cli import app
from bidsbayes.cli.dcm import main
from bidsbayes.dcm import average_fits, compare_fits, fit_dcm, load_models, prune_fit, reduce_fit, simulate
from bidsbayes.inference import compare_models
from bidsbayes.io.spm_files import read_fit

GROUP = ("group", "--group-formula=diagnosis", "--site-column=site")
OPTIONAL = """
regions = ["a", "b", "c"]
connections = ["a -> b"]
drives = { u = ["a"] }
[optional]
connections = ["b -> c", "a -> c"]
modulates = { v = ["b -> c"] }
"""


def test_optional_parts_make_whole_models_that_reduction_ranks(tmp_path):
    (tmp_path / "m.toml").write_text(OPTIONAL)
    models, true = load_models(tmp_path / "m.toml"), "without a -> c, v on b -> c"
    assert list(models) == ["full", "without a -> c", "without v on b -> c", "without b -> c, v on b -> c", true]
    events = pd.DataFrame(
        {
            "onset": [*range(0, 600, 40), 0, 240, 480],
            "duration": [20] * 15 + [120] * 3,
            "trial_type": [*"u" * 15, *"vvv"],
        }
    )
    truth = {"C[a<-u]": 1, "A[b<-a]": 0.4, "A[c<-b]": 0.4}
    series = simulate(models[true], truth, events, tr=2, n_scans=300, noise_sd=0.1).timeseries
    full = fit_dcm(models["full"], series, events, tr=2)
    fits = {name: reduce_fit(full, model) for name, model in models.items()}
    assert fits["full"].free_energy == pytest.approx(full.free_energy)
    assert compare_fits(fits).set_index("model")["probability"].idxmax() == true
    assert fits[true].free_energy == pytest.approx(fit_dcm(models[true], series, events, tr=2).free_energy, abs=0.5)
    assert prune_fit(full).free_parameters == fits[true].free_parameters
    assert average_fits(fits).set_index("parameter")["probability"]["B[c<-b,v]"] < 0.1


@pytest.mark.slow
def test_from_bids_to_group_effects(run, pristine_cohort, tmp_path):
    study, out, file = pristine_cohort / "study", tmp_path / "out", tmp_path / "streams.toml"
    text = (study / MODEL_FILE).read_text().replace("9]", "9], radius = 12").replace("0] }", "0], radius = 12 }")
    file.write_text('families = { plain = "unselective", "<i>" = "selective" }\n' + text)
    assert run(app.main, study, out, "participant", "--dcm", file, "--prior=flat", "--nprocs=1")[0] == 0
    assert run(app.main, study, out, *GROUP, "--dcm", file, "--group-contrast=patients=patient")[0] == 0
    models, families = (
        pd.read_table(one(out / "group", f"*{kind}.tsv"), index_col=0) for kind in ("models", "families")
    )
    assert families["exceedance"]["<i>"] == models["exceedance"]["selective"]
    effects = pd.read_table(one(out / "group", "*_parameters.tsv"), index_col=["covariate", "target"])["mean"]
    assert effects["diagnosis[patient]", "FFA"] < 0 < effects["patients", "FFA"] < effects["mean", "FFA"]
    assert "<i>" not in (out / "group.html").read_text()
    assert (
        run(main, GROUP[0], out, *GROUP[1:], "--participants", study / "participants.tsv", "-o", tmp_path / "loose")[0]
        == 0
    )
    np.testing.assert_allclose(pd.read_table(tmp_path / "loose/parameters.tsv")["mean"], effects[:-2])


@pytest.mark.slow
def test_rest_skips_the_glm_and_reaches_the_group(run, pristine_cohort, tmp_path):
    study, out, file = (
        shutil.copytree(pristine_cohort / "study", tmp_path / "study"),
        tmp_path / "out",
        tmp_path / "rest.toml",
    )
    for path in study.rglob("*events.tsv"):
        path.unlink()
    regions = "".join(
        f"regions.{name} = {{ sphere = [{x}, -90, 0], radius = 12 }}\n" for name, x in (("l", -15), ("r", 15))
    )
    file.write_text(f'{regions}connections = "l <-> r"')
    for options in (["participant", "--nprocs=1"], GROUP):
        assert run(app.main, study, out, *options, "--dcm", file)[0] == 0
    assert not list(out.rglob("*statmap*")) and "Whittle" in (out / "sub-01.html").read_text()
    assert json.loads(one(out, "*group.json").read_text())["Fields"] == ["A"]


def test_a_table_of_log_evidences_as_a_spreadsheet_saves_it(run, tmp_path):
    (tmp_path / "f.csv").write_text("Evidence\n\nSubject;a;b\nsub-1;-10,5;-12\n2;-7;-7,25\n3;-3;-9\n4;-9;-1\n")
    assert run(main, "group", tmp_path / "f.csv", "--exclude=4", "-o", tmp_path / "out")[0] == 0
    expected = compare_models([[-10.5, -12], [-7, -7.25], [-3, -9]]).exceedance
    np.testing.assert_allclose(pd.read_table(tmp_path / "out/models.tsv")["exceedance"], expected)


def test_spms_own_fits_are_imported(run, data, tmp_path):
    folder = data / "dcm-fmri/attention"
    stored, fit = (
        json.loads((folder / "reference/spm12_matlab_forward.json").read_text()),
        read_fit(folder / "matlab/DCM_forward_spm12.mat"),
    )
    for key in ("mean", "sd"):
        expected = pd.Series(stored[f"posterior_{key}"], stored["parameters"])
        np.testing.assert_allclose(fit.parameters[key], expected[: len(fit.free_parameters)], atol=1e-6)
    for number in range(3):
        shutil.copytree(folder / "matlab", tmp_path / f"sub-{number}", copy_function=shutil.copyfile).chmod(0o755)
    code, message = run(main, "group", *tmp_path.glob("sub-*"), "-o", tmp_path / "out")
    assert code == 0 and "3 of the 3 fits" in message and "pooled as they" in (tmp_path / "out/report.html").read_text()
    assert pd.read_table(tmp_path / "out/models.tsv", index_col=0)["summed_log_evidence"][
        "forward_spm12"
    ] == pytest.approx(3 * stored["F"])


@pytest.mark.slow
def test_the_laterality_study(data, tmp_path):
    subprocess.run(
        [sys.executable, Path(__file__).parents[2] / "dcm/laterality/run.py", data / "dcm-fmri/peb", tmp_path],
        check=True,
    )
    effects = pd.read_table(tmp_path / "parameters.tsv", index_col="parameter").query("covariate == 'LI'")
    assert effects["mean"].idxmax() == "B[rdF<-rdF,Words]"
