import json

import nibabel as nib
import numpy as np
import pytest
from helpers import one
from tiny import Tiny

from bidsbayes.cli import ppm
from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.plotting import plot_ppm
from bidsbayes.reports.faceless import faceless_underlay


def test_a_groups_figures_are_saved_with_the_image_that_they_show(tiny, monkeypatch):
    monkeypatch.undo()
    tiny.group(figures="svg", effect_threshold=0.8)
    folder = tiny.out / "figures/group"
    assert "with probability 0.95</text>" in one(folder, "*_glass.svg").read_text()
    assert one(folder, "*_design.svg") and one(folder, "*_quality.svg")
    effect = min((tiny.out / "group").rglob("*contrast-*_stat-effect_statmap.nii.gz"))
    decided = nib.load(one(tiny.out / "group", "*_dseg.nii.gz")).get_fdata() < 3
    assert 0 < decided.mean() < 1
    saved = nib.load(one(folder, "*thresholded*")).get_fdata()
    assert np.array_equal(saved, nib.load(effect).get_fdata() * decided)
    drawn = plot_ppm(effect, cuts=[3]).axes[0].images[1].get_array()
    assert np.array_equal(drawn.filled(0), saved[:, :, 1].T)


@pytest.fixture
def one_run(tmp_path, unrendered):
    study = Tiny(tmp_path).start(age=[20])
    study.add("sub-1_task-t_run-1")
    return study


def test_figures_need_no_refit_follow_the_results_and_spare_the_users_files(one_run, run):
    one_run.participant()
    assert not (one_run.out / "figures").exists()
    record = one(one_run.out, "*likelihood.json")
    fitted = record.stat().st_mtime_ns
    one_run.participant(figures="png")
    folder = one_run.out / "figures/sub-1"
    assert record.stat().st_mtime_ns == fitted and nib.load(one(folder, "*contrast-a_desc-thresh*")).get_fdata().any()
    (edited := one(folder, "*contrast-a_slices.png")).write_text("mine")

    assert run(ppm.main, one_run.out, "--effect-threshold=50", "--figures=PDF")[0] == 0
    assert list(folder.glob("*.png")) == [edited] and one(folder, "*contrast-a_slices.pdf")
    assert not nib.load(one(folder, "*contrast-a_desc-thresh*")).get_fdata().any()
    one_run.participant(effect_threshold=0.2)
    assert nib.load(one(folder, "*contrast-a_desc-thresh*")).get_fdata().any()
    assert json.loads((folder / "figures.json").read_text())["Format"] == "pdf"


@pytest.mark.parametrize("space", ["MNI152Lin", "T1w"])
def test_a_mask_of_the_whole_head_lets_no_face_through(tmp_path, space):
    affine = nib.affines.from_matvec(4 * np.eye(3), (-80, -120, -100))
    head = np.random.default_rng(0).integers(1, 255, (41, 60, 45)).astype(np.uint8)
    fit = FitFolder(tmp_path, {"sub": "1", "space": space})
    fit.folder.mkdir(parents=True)
    nib.Nifti1Image(np.ones_like(head), affine).to_filename(fit.file("mask"))
    nib.Nifti1Image(head, affine).to_filename(fit.file("underlay"))
    shown = faceless_underlay(fit).get_fdata()
    eyes_and_nose, brain = np.s_[:, 44:, :17], np.s_[5:35, 5:40, 20:40]
    assert np.ptp(shown[eyes_and_nose]) == 0
    assert np.array_equal(shown[brain], head[brain]) == (space != "T1w")
