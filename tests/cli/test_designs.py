"""The usual designs, by flags."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import box, one, values
from tiny import Tiny

from bidsbayes.analyses.configuration import ParticipantConfiguration
from bidsbayes.cli import app, ppm
from bidsbayes.glm.design import response, scan_times
from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.io.images import write_image

SCANS, GRID = 150, box(4, 4, 4)
RNG = np.random.default_rng(0)
EVENTS = pd.DataFrame(
    {
        "onset": np.round(4 + 7.7 * np.arange(36) + RNG.uniform(0, 4, 36), 1),
        "duration": 1.0,
        "trial_type": ["a", "b"] * 18,
        "load": np.repeat(RNG.permutation(np.resize([2, 4, 10], 18)), 2),
        "gain": RNG.integers(-5, 9, 36),
        "word": "=word",
    }
)
IS_A = (EVENTS["trial_type"] == "a").to_numpy()


def course(heights, delay=0.0):
    return response(EVENTS["onset"].to_numpy() + delay, np.ones(36), scan_times(SCANS, 2.0), np.array(heights, float))


def study_of(root, signal, people=1, events=EVENTS):
    study = Tiny(root).start(kind=list("xyzxyz")[:people])
    for number in range(1, people + 1):
        study.add(f"sub-{number}_task-t")
        events.to_csv(one(study.raw, f"sub-{number}_*events.tsv"), sep="\t", index=False, na_rep="n/a")
        noise = np.random.default_rng(number).normal(0, 0.1, (SCANS, GRID.size))
        series = 100 + noise + np.reshape(signal - signal.mean(axis=0), (SCANS, -1))
        write_image(one(study.prep, f"sub-{number}_*bold.nii.gz"), GRID.series_image(series, 2))
    return study


def summary(folder, label):
    return json.loads(one(folder, f"*contrast-{label}_stat-ppm_statmap.json").read_text())


def test_crossed_columns_give_main_effects_and_interactions(tmp_path, unrendered):
    cue = pd.DataFrame({"onset": [0.0], "duration": 1.0, "trial_type": "cue"})
    study = study_of(tmp_path, course(1 + 2 * ~IS_A), events=pd.concat([cue, EVENTS.astype({"load": str})]))
    study.participant(factors=["trial_type", "load"])
    assert study.effect("*unshrunk_contrast-trialType") == pytest.approx(2, abs=0.1)
    assert summary(study.out, "load")["Estimate"]["conditions"] == ["a_10", "a_2", "a_4", "b_10", "b_2", "b_4"]
    interaction = summary(study.out, "trialTypeXLoad")
    assert interaction["Estimate"]["rows"] == [[0, 1, -1, 0, -1, 1], [-1, 1, 0, 1, -1, 0]]
    assert interaction["VoxelCounts"]["present"] == 0 and summary(study.out, "cue")
    page = one(study.out, "*.html").read_text()
    assert "crossed factors trial_type, load" in page and "For the F contrasts" in page


def test_a_modulator_single_trials_and_the_check_of_the_response(tmp_path):
    study = study_of(tmp_path, course(4 + 0.3 * EVENTS["gain"] * IS_A))
    study.participant(modulator="a=gain", single_trials=True)
    assert study.effect("*unshrunk_contrast-aXGain") == pytest.approx(0.3, abs=0.02)
    assert study.effect("*unshrunk_contrast-a") == pytest.approx(4 + 0.3 * EVENTS["gain"][IS_A].mean(), abs=0.1)
    assert summary(study.out, "aXGain")["ModulatorSD"] == pytest.approx(EVENTS["gain"][IS_A].std(ddof=0), rel=1e-4)
    trials = pd.read_table(one(study.out, "*betaseries.tsv"))
    assert trials[["trial_type", "gain"]].equals(EVENTS[["trial_type", "gain"]]) and set(trials["word"]) == {"'=word"}
    image = nib.load(one(study.out, "*betaseries.nii.gz"))
    assert image.shape == (4, 4, 4, 36) and np.allclose(image.affine, GRID.affine)
    assert np.corrcoef(image.get_fdata().mean(axis=(0, 1, 2))[IS_A], trials["gain"][IS_A])[0, 1] > 0.9
    page = one(study.out, "*.html").read_text()
    assert all(words in page for words in ("modulated by gain", "Mumford JA", "Later than the model"))
    assert "does not come when" not in page
    study.participant(modulator="a=gain")
    assert not list(study.out.rglob("*betaseries*"))


def test_a_late_response_is_warned_of_and_a_basis_set_mends_it(tmp_path, unrendered):
    study = study_of(tmp_path, np.outer(course(4 * IS_A, 2.0), np.arange(GRID.size) < 16))
    study.participant()
    page = one(study.out, "*.html").read_text()
    assert "2.0 s late for a" in page and "<li>The response does not come when the model expects it: a" in page
    assert study.effect("*unshrunk_contrast-a") < 0.8
    study.participant(hrf="derivative")
    page = one(study.out, "*.html").read_text()
    assert "s late" not in page and "Calhoun VD" in page
    assert study.effect("*unshrunk_contrast-a") == pytest.approx(1, abs=0.12)


def test_lags_have_curves_and_their_conditions_can_be_contrasted(tmp_path, run, unrendered):
    study = study_of(tmp_path, course(4 * IS_A + 1))
    study.participant(hrf="fir", contrast="d=a-b")
    assert study.effect("*unshrunk_contrast-d") == pytest.approx(4, abs=0.4)
    curves = pd.read_table(one(study.out, "*curves.tsv"))
    assert curves["time"][curves["effect"].idxmax()] in (4, 6) and summary(study.out, "aAnyLag")["Test"] == "F"
    assert run(ppm.main, study.out, "--contrast=early=a_lag_2s")[0] == 0
    assert "9 lags from 0 to 16 s" in one(study.out, "*.html").read_text()


def test_f_contrasts_come_from_saved_results_for_subjects_and_groups(tmp_path, run, unreported):
    study = study_of(tmp_path, np.outer(course(4 * ~IS_A), np.arange(GRID.size) < 16), people=6)
    study.participant(f_contrast="any=a; b")
    asked = values(study.out / "sub-1", "*any_stat-logBF*.gz")
    assert run(ppm.main, study.out, "--participant-label=1", "--f-contrast=again=a;b;a+b")[0] == 0
    np.testing.assert_allclose(values(study.out, "*again_stat-logBF*.gz"), asked, atol=1e-4)
    assert "other weights" in run(ppm.main, study.out, "--f-contrast=any=a")[1]
    group = [app.main, study.raw, study.out, "group", "--nprocs=1", "--prior=flat"]
    assert run(*group, "--f-contrast=any", "--group-formula=kind", "--group-contrast=kinds=y-x; z-x")[0] == 0
    evidence = values(study.out / "group", "*contrast-mean_stat-logBF*.gz").ravel()
    assert evidence[:16].min() > 10 > np.median(evidence[16:]) + 10
    assert np.median(values(study.out / "group", "*contrast-kinds_stat-logBF*.gz")) < 0
    assert "estimates were of a; b, which were tested together" in (study.out / "group.html").read_text()
    assert "Did you mean 'any'" in run(*group, "--f-contrast=anny")[1]


def test_effects_of_the_whole_response_never_pool_with_those_of_the_canonical_column(tiny):
    three = {"participant_label": ["2", "3", "4"]}
    tiny.participant(hrf="derivative", **three)
    assert tiny.group(dry_run=True, **three).plan
    record = one(tiny.out / "sub-3", "*likelihood.json")
    content = json.loads(record.read_text())
    assert content.pop("SizesWholeResponse")
    record.write_text(json.dumps(content))
    with pytest.raises(InputError, match="the meaning of an effect with derivatives"):
        tiny.group(dry_run=True, **three)


def test_the_methods_name_masks_regions_and_labels(tiny):
    write_image(tiny.root / "half.nii.gz", GRID.image(np.arange(GRID.size) < 32))
    tiny.group(mask=tiny.root / "half.nii.gz", roi="here=3,3,3,4")
    page = (tiny.out / "group.html").read_text()
    assert "was limited to half.nii.gz" in page and "effect was the mean of" in page and "Rolls ET" in page


def test_the_methods_name_a_visit_contrast(tmp_path, unreported):
    study = Tiny(tmp_path).start(age=[20, 30, 40])
    for stem in (f"sub-{number}_ses-{session}_task-t" for number in "123" for session in ("pre", "post")):
        study.add(stem)
    study.participant()
    study.group(visit_contrast="change=post-pre")
    assert "(post-pre) was taken within each subject" in (study.out / "group.html").read_text()


def test_a_seed_gives_an_interaction_for_each_condition(tmp_path, unrendered):
    seed, in_seed = np.random.default_rng(1).normal(size=SCANS), np.arange(GRID.size) < 8
    study = study_of(tmp_path, np.outer(seed, in_seed) + np.outer(seed * (0.2 + 2 * course(IS_A)), ~in_seed))
    write_image(mask := tmp_path / "seed.nii.gz", GRID.image(in_seed))
    study.participant(roi=f"s={mask}", ppi="s", high_pass=0, contrast="d=a_x_s - b_x_s")
    assert values(study.out, "*unshrunk_contrast-d_stat-effect*.gz").ravel()[8:].mean() == pytest.approx(2, abs=0.15)
    assert "McLaren DG" in one(study.out, "*.html").read_text() and "a_x_s" in pd.read_table(
        one(study.out, "*design.tsv")
    )
    record = one(study.out, "*likelihood.json").read_text()
    assert str(tmp_path) not in record and json.loads(record)["Design"]["ppi"].startswith("s=sha256:")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--modulator=c=gain"], "level 'c'"),
        (["--modulator=a=gian"], "Did you mean 'gain'"),
        (["--modulator=a=word"], "is not a number"),
        (["--factors", "load", "word"], "'word' needs two levels"),
        (["--factors", "trial_type", "gain"], "not fully crossed"),
        (["--f-contrast=x=a; c"], "no condition 'c'"),
        (["--f-contrast=x=a", "--contrast=x=b"], "Two contrasts"),
        (["--ppi=s"], "Add --roi"),
    ],
)
def test_faulty_designs_are_refused_before_any_fit(tmp_path, run, flags, message):
    study = study_of(tmp_path, course(IS_A))
    code, said = run(
        app.main, study.raw, study.out, "participant", "--derivatives", study.prep, "--confounds=none", *flags
    )
    assert code in (64, 65, 66) and message in said and not list(study.out.rglob("*.gz"))


@pytest.mark.parametrize("options", [{"factors": "a"}, {"modulator": "gain"}, {"hrf": "fir", "dcm": Path("m.toml")}])
def test_options_that_make_no_design_are_refused(options):
    with pytest.raises(UsageError):
        ParticipantConfiguration(bids_dir="in", out_dir="out", **options)
