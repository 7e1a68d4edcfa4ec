"""Masks, regions and names through the commands, and what ``bidsbayes-ppm`` keeps."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import box, one, values

from bidsbayes.cli import ppm
from bidsbayes.derivatives.folders import FitFolder, GroupFolder
from bidsbayes.glm import GlmFit
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.plotting import plot_region_values
from bidsbayes.reports.peaks import peak_section

GRID = box(4, 4, 4)
HALF = GRID.positions[:, 0] < GRID.positions[:, 0].mean()


@pytest.fixture
def images(tiny, monkeypatch):
    monkeypatch.chdir(tiny.root)
    GRID.image(HALF).to_filename("half.nii.gz")
    GRID.image(2 - HALF).to_filename("atlas.nii.gz")
    (tiny.root / "atlas.tsv").write_text("index\tname\n1\t<left>\n2\t=right\n")


def table(folder, ending):
    return pd.read_table(one(folder, f"*{ending}.tsv"))


def summary(folder, contrast):
    return json.loads(one(folder, f"*contrast-{contrast}_stat-ppm_statmap.json").read_text())


def test_a_subject_keeps_its_mask_regions_and_labels(tiny, images, run, log):
    folder = tiny.out / "sub-2"
    options = {"participant_label": "2", "mask": "half.nii.gz", "labels": "atlas.nii.gz"}
    options["roi"] = ["all=0,0,0,99", "nowhere=90,0,0,2"]
    tiny.participant(**options)
    (fit,) = FitFolder.finished(tiny.out, "2")
    expected = GlmFit(load_likelihood(fit.file("likelihood")), "flat").contrast("a").region("half.nii.gz")
    whole, nowhere = table(folder, "a_regionTable").itertuples()
    assert (whole.lower_95, whole.upper_95) == pytest.approx(expected.interval(), rel=1e-4) and whole.voxels == 32
    assert nowhere.voxels == 0 and np.isnan(nowhere.effect) and "'nowhere' holds no voxel" in log.text
    assert np.array_equal(values(folder, "*contrast-a_dseg.nii.gz").ravel() > 0, HALF)
    assert values(folder, "*unshrunk_contrast-a_stat-variance_statmap.nii.gz").all()
    peaks = table(folder, "a_peakTable")
    height = fit.record().Runs[0].Conditions["a"]["EventPeak"]
    assert set(peaks["region"]) == {"<left>"} and np.allclose(peaks["response_effect"], height * peaks["effect"])
    assert peak_section(fit, "a")["rows"][0]["x"] == peaks["x"][0]

    assert run(ppm.main, tiny.out, "--participant-label=2", "--effect-threshold=2", "--atlas=atlas.nii.gz")[0] == 0
    tiny.participant(**options)
    regions = table(folder, "a_regionTable").set_index("region")
    assert list(regions.index) == ["all", "nowhere", "<left>"] and regions["probability_within"]["all"] > 0.99
    assert summary(folder, "a").items() >= {"EffectThreshold": 2, "Mask": "half.nii.gz"}.items()
    assert run(ppm.main, tiny.out, "--participant-label=2", "--effect-threshold=0", "--mask=none")[0] == 0
    assert table(folder, "a_regionTable")["voxels"][0] == 64
    assert set(table(folder, "a_peakTable")["region"]) <= {"<left>", "'=right"}
    assert not [path for path in folder.rglob("*.json") if str(tiny.root) in path.read_text()]

    tiny.participant(participant_label="2")
    assert summary(folder, "a")["EffectThreshold"] == 0.1 and not list(folder.rglob("*regionTable*"))


def test_a_group_gives_each_subjects_value_and_keeps_a_new_threshold(tiny, images, run):
    folder = tiny.out / "group"
    options = {"group_formula": "kind", "roi": "half=half.nii.gz"}
    tiny.group(**options)
    subjects = table(folder, "regionValues")
    own = [
        values(tiny.out / name, "*unshrunk_contrast-a_stat-effect*.gz").ravel()[HALF] for name in subjects["subject"]
    ]
    assert np.allclose(subjects["value"], np.mean(own, axis=1), atol=1e-4) and list(subjects["group"]) == list("xyxyx")
    (region,) = table(folder, "mean_regionTable").itertuples()
    assert region.lower_95 < subjects["value"].mean() < region.upper_95
    assert "P(above 0.1)" in (page := (tiny.out / "group.html").read_text()) and 'data-x="' in page
    (axes,) = plot_region_values(subjects).axes
    assert np.allclose(axes.collections[0].get_offsets()[:, 1], subjects["response_value"])

    assert run(ppm.main, tiny.out, "--level=group", "--effect-threshold=5", "--roi=all=0,0,0,99")[0] == 0
    assert summary(tiny.out / "sub-1", "a")["EffectThreshold"] == 0.1
    tiny.group(**options)
    assert summary(folder, "mean")["EffectThreshold"] == 5 and not (tiny.out / "analyses").exists()
    assert list(table(folder, "mean_regionTable")["region"]) == ["half", "all"]
    assert str(tiny.root) not in GroupFolder.all_in(tiny.out)[0].record_file.read_text()

    people = tiny.raw / "participants.tsv"
    people.write_text(people.read_text().replace("sub-1\tx", "sub-1\ty"))
    code, message = run(ppm.main, tiny.out, "--level=group", "--probability=0.99")
    assert code == 65 and "have changed" in message
    tiny.group(**options, mask="half.nii.gz")
    assert summary(folder, "mean")["EffectThreshold"] == 0.1
    assert np.array_equal(values(folder, "*desc-brain_mask.nii.gz").ravel() > 0, HALF)


def test_an_atlas_adds_to_the_regional_models_columns(tiny, images):
    tiny.group(atlas="atlas.nii.gz")
    model, plain = (table(tiny.out / "group", f"mean_{name}") for name in ("regions", "regionTable"))
    assert list(model.columns[:8]) == ["label", "region", "voxels", "effect", "sd", "lower", "upper", "probability"]
    assert model["unshrunk_lower_95"].equals(plain["lower_95"]) and model["region"].equals(plain["region"])


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--mask=lost.nii", "lost.nii"),
        ("--mask=empty.nii", "is empty"),
        ("--mask=speck.nii", "use --roi"),
        ("--roi=a=space-T1w_mask.nii", "is in T1w"),
        ("--roi=a=1,2,3", "NAME=X,Y,Z,RADIUS"),
        ("--labels=speck.nii", "whole numbers"),
    ],
)
def test_a_bad_image_changes_nothing(tiny, images, run, flag, words):
    speck = 0.5 * (np.arange(GRID.size) == 0)
    for name, volume in (("empty", 0 * speck), ("speck", speck), ("space-T1w_mask", HALF)):
        GRID.image(volume).to_filename(f"{name}.nii")
    before = summary(tiny.out / "sub-1", "a")
    code, message = run(ppm.main, tiny.out, "--probability=0.9", flag)
    assert code and words in message and summary(tiny.out / "sub-1", "a") == before
