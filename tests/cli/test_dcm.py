import json
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import one

from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.cli import app
from bidsbayes.cli.dcm import main
from bidsbayes.dcm.eigenvariate import eigenvariates
from bidsbayes.inputs.errors import SubjectFaults
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.finder import find_runs
from bidsbayes.io.runs import Selection

STUDY = Path(__file__).parents[2] / "dcm/attention"
FIRST = ("participant", "--participant-label", "01")


def free_energies(folder):
    return pd.read_table(one(folder, "*models.tsv"), index_col="model")["free_energy"]


@pytest.mark.slow
def test_the_attention_study_runs_on_a_simulation(tmp_path):
    subprocess.run([sys.executable, STUDY / "run.py", tmp_path], check=True)
    energies = free_energies(tmp_path)
    assert energies["forward"] > energies["backward"] + 3
    assert load_fits(tmp_path / "dcm.npz")["both"].free_energy == pytest.approx(energies["both"])
    assert "Attention" in (tmp_path / "report.html").read_text()


def test_spm_region_and_model_files(run, data, tmp_path):
    folder = data / "dcm-fmri/attention"
    regions = ["--timeseries", *folder.glob("matlab/VOI*"), "--events", folder / "events.tsv", "--tr", 3.22]
    cases = {"forward": [STUDY / "models.toml", *regions], "forward_delay_tr": [*folder.glob("matlab/DCM*")]}
    for name, arguments in cases.items():
        assert run(main, "fit", *arguments, "--conventions", "spm", "-o", tmp_path / name)[0] == 0
        expected = json.loads((folder / f"reference/{name}.json").read_text())["F"]
        assert free_energies(tmp_path / name).filter(like="forward").item() == pytest.approx(expected, abs=0.01)
    code, message = run(main, "fit", folder / "matlab/VOI_V1_1.mat", "-o", tmp_path / "wrong")
    assert code == 65 and "it has no 'DCM'" in message


def test_a_users_own_table_is_never_replaced(run, tmp_path):
    (tmp_path / "models.tsv").write_text("mine")
    assert run(main, "fit", STUDY / "models.toml", "--timeseries", "y.tsv", "-o", tmp_path)[0] == 73


def test_combined_echoes_get_their_field_and_echo_time_from_the_raw_sidecars(study, tmp_path):
    raw, prepared = tmp_path / "raw", tmp_path / "prepared"
    for root in (raw, prepared):
        (root / "sub-1/func").mkdir(parents=True)
        (root / "dataset_description.json").write_text("{}")
    (prepared / "sub-1/func/sub-1_task-a_space-T1w_desc-preproc_bold.nii.gz").touch()
    (raw / "task-b_echo-4_bold.json").write_text('{"EchoTime": 0.09}')
    times = np.array([0.0137, 0.03, 0.047])
    for number, time in enumerate(times, start=1):
        (raw / f"task-a_echo-{number}_bold.json").write_text(json.dumps({"EchoTime": time}))
        (raw / f"sub-1/func/sub-1_task-a_echo-{number}_bold.json").write_text('{"MagneticFieldStrength": 3}')
    (found,) = find_runs(raw, prepared, Selection(), SubjectFaults(), [])
    echo_time, tesla = DcmPlan.read(file := study / "code/streams.toml").scanner_of(found)

    def combined(rate):
        return np.sum(times * np.exp(-times / 0.045) * np.exp(-times * rate))

    assert tesla == 3 and echo_time == pytest.approx(
        np.log(combined(1 / 0.045) / combined(1 / 0.045 + 1e-3)) / 1e-3, 1e-4
    )
    file.write_text("echo_time = 0.035\n" + file.read_text())
    assert DcmPlan.read(file).scanner_of(found) == (0.035, 3)


def test_an_eigenvariate_has_the_size_and_sign_of_a_voxel():
    series = np.random.default_rng(0).normal(size=(30, 1))
    (first, second), share = eigenvariates([np.tile(series, 7), np.tile(-2 * series, 7)])
    np.testing.assert_allclose(np.column_stack([first, second]), series * [1, -2])
    assert share == pytest.approx(100)


@pytest.mark.slow
def test_from_bids_with_a_sphere_a_mask_and_an_atlas(run, study, tmp_path):
    truth = nib.load(one(study, "sub-01_desc-house_truth*"))
    ventral = (truth.get_fdata() > 0.6) & (np.indices(truth.shape)[1] > 5)
    labels = nib.Nifti1Image((ventral * np.where(np.indices(truth.shape)[0] > 9, 7, 3)).astype(np.int16), truth.affine)
    labels.as_reoriented([[0, -1], [1, 1], [2, 1]]).to_filename(study / "code/atlas.nii.gz")
    truth.to_filename(study / "code/visual.nii.gz")
    file = study / "code/streams.toml"
    text = file.read_text().replace('sphere = [27, -46, -9], peak = "house"', 'atlas = "atlas.nii.gz", label = 7')
    file.write_text(text.replace("sphere = [16, -92, 0]", 'mask = "visual.nii.gz", peak = "face", active = "house"'))

    out = tmp_path / "out"
    assert run(app.main, study, out, *FIRST, "--dcm", file)[0] == 0
    regions = pd.read_table(one(out, "*regions.tsv"), index_col="region")
    assert regions["voxels"]["PPA"] == np.sum(labels.get_fdata() == 7) and regions["x"]["PPA"] > 20
    assert regions["y"]["V1"] < -80
    energies = free_energies(out)
    assert energies["selective"] > energies["unselective"] + 3
    assert "desc streams" in (out / "sub-01.html").read_text()

    assert run(app.main, study, out, *FIRST, "--high-pass", 90, "--prior", "flat")[0] == 0
    assert one(out, "*desc-streams_dcm.npz")
    events = one(study, "sub-01*run-1_events.tsv")
    events.write_text(events.read_text().replace("34\t14", "35\t14"))
    assert run(app.main, study, out, "participant", "--participant-label", "01", "--prior", "flat")[0] == 0
    assert not list(out.rglob("*desc-streams*"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[16, -92, 0]", "[160, -92, 0]", "region 'V1' of streams.toml is empty"),
        ('peak = "face"', 'peak = "faces"', "Did you mean 'face'"),
        ('"face", "house"]', '"face", "hose"]', "Did you mean 'house'"),
        ("inputs =", 'space = "MNI152NLin6Asym"\ninputs =', "are in the space MNI152NLin6Asym"),
    ],
)
def test_faults_of_regions_are_named(run, study, tmp_path, old, new, message):
    (file := study / "code/streams.toml").write_text(file.read_text().replace(old, new))
    code, printed = run(app.main, study, tmp_path / "out", *FIRST, "--dcm", file, "--prior", "flat")
    assert code == 65 and message in printed
