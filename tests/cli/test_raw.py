import json
import shutil
from itertools import islice

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import digests, highest_near, one, values

from bidsbayes.anat import coregistration
from bidsbayes.anat.volume import Volume
from bidsbayes.cli import segment
from bidsbayes.cli.app import main
from bidsbayes.glm import make_design
from bidsbayes.io.transforms import read_field, write_matrix
from bidsbayes.simulate.head import simulate_head, with_rician_noise
from bidsbayes.simulate.scores import dice

pytestmark = pytest.mark.slow

OPTIONS = ["participant", "--use-t2w", "--prior=flat", "--confounds=none", "--nprocs=1"]


@pytest.fixture(scope="module")
def head():
    return simulate_head(np.random.default_rng(4), voxel_size=2, deformation=3)


@pytest.fixture(autouse=True)
def few_figures(monkeypatch, request):
    """Only the test of a partial head renders its figures, which are slow."""
    if "partial_head" not in request.node.name:
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def write_raw(root, **images):
    (folder := root / "sub-a/anat").mkdir(parents=True)
    (root / "dataset_description.json").write_text("{}")
    for kind, image in images.items():
        nib.save(image, folder / f"sub-a_{kind}.nii.gz")
    return root


def small_run(head, rng):
    """Forty scans at 4 mm, with a response of 3% everywhere, and their events."""
    scan = Volume.from_image(head.render("bold", rng, noise=0)).smoothed(1.5, 4)
    events = pd.DataFrame({"onset": [8, 44], "duration": 14, "trial_type": "go"})
    gain = 1 + 0.03 * make_design(events, 40, 2.0).matrix["go"].to_numpy(np.float32)
    return nib.Nifti1Image(with_rician_noise(scan.values * gain, 0.5, rng), scan.affine), events


@pytest.fixture(scope="module")
def finished(head, tmp_path_factory):
    """A folder with a ``raw`` subject and its ``out``. Its noisy T1w needs its T2w, and its run has bad scans."""
    root, rng = tmp_path_factory.mktemp("raw"), np.random.default_rng(1)
    raw = write_raw(root / "raw", T1w=head.render("T1w", rng, noise=14), T2w=head.render("T2w", rng))
    bold, events = small_run(head, rng)
    bold.dataobj[..., 20] = 0
    bold.dataobj[:, :, 15:25, 5] = np.nan
    bold.dataobj[..., 33] = rng.uniform(0, 300, bold.shape[:3])
    (folder := raw / "sub-a/func").mkdir()
    nib.save(bold, folder / "sub-a_task-t_bold.nii")
    events.to_csv(folder / "sub-a_task-t_events.tsv", sep="\t", index=False)
    times = np.resize([0.9, 1.0, 1.1], bold.shape[2]).tolist()
    (folder / "sub-a_task-t_bold.json").write_text(json.dumps({"RepetitionTime": 2, "SliceTiming": times}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        assert main([str(raw), str(root / "out"), *OPTIONS]) == 0
    return root


def verdict(report):
    """What stands between a page's title and its first section."""
    return report.read_text().split("</h1>")[1].split("<section")[0]


def test_a_t2w_is_used_and_a_whole_head_passes(finished, head):
    out = finished / "out"
    assert json.loads(one(out, "sub-a_dseg.json").read_text())["Inputs"] == ["sub-a_T1w.nii.gz", "sub-a_T2w.nii.gz"]
    # The T1w alone gives 0.92.
    assert dice(values(out, "sub-a_dseg.nii.gz"), head.labels)[0] > 0.97
    assert "passed its checks" in verdict(out / "sub-a.html")
    assert not pd.read_table(one(out, "*volumes.tsv"))["partial"].any()


def test_bad_scans_derail_neither_realignment_nor_the_mask(finished, head):
    out = finished / "out"
    found = json.loads(one(out, "*preproc_bold.json").read_text())["BadScans"]
    assert found == {"Blank": [21], "NotFinite": [6], "Outlying": [34]}
    assert [name for name in pd.read_table(one(out, "*design.tsv")) if "censored" in name] == [
        f"censored_{scan}" for scan in (6, 21, 34)
    ]
    confounds = pd.read_table(one(out, "*confounds*.tsv"))
    assert confounds.filter(regex="^trans_.$").drop(33).abs().max(axis=None) < 0.1
    assert np.ptp(confounds["global_signal"]) < 0.05 * confounds["global_signal"].mean()
    effect = values(out, "*unshrunk*stat-effect*.gz")
    assert 64 * np.count_nonzero(effect) > 8 * np.isin(head.labels, (1, 2)).sum()
    assert np.median(effect[effect != 0]) == pytest.approx(3, rel=0.05)


def test_a_failed_coregistration_stops_unless_it_is_kept(run, finished, head, tmp_path, monkeypatch):
    # Further starts, which tests/anat follows, would only take time.
    attempts = coregistration._attempts
    monkeypatch.setattr(coregistration, "_attempts", lambda *pair: islice(attempts(*pair), 1))
    raw, out = (shutil.copytree(finished / name, tmp_path / name) for name in ("raw", "out"))
    bold = small_run(head, np.random.default_rng(2))[0]
    nib.save(nib.Nifti1Image(bold.dataobj[:, ::-1], bold.affine), one(raw, "*bold.nii"))
    code, message = run(main, raw, out, *OPTIONS)
    assert code == 65 and "of the run to the T1w failed" in message and "--keep-failed-alignment" in message
    code, message = run(main, raw, out, *OPTIONS, "--keep-failed-alignment")
    assert code == 0 and "Warning: sub-a_task-t: The alignment" in message
    assert "Preprocessing failed" in verdict(out / "sub-a.html")
    assert run(main, raw, out, *OPTIONS)[0] == 65


def test_nitransforms_reads_our_warps(finished, head, nitransforms):
    out = finished / "out"
    brain = np.isin(head.labels.ravel(), (1, 2))
    own, origins = head.shares.points[brain][::50], head.origins.flat[brain][::50]
    for pattern, start, end in (("*from-T1w*xfm.nii.gz", origins, own), ("*to-T1w*xfm.nii.gz", own, origins)):
        field = nitransforms.nonlinear.DenseFieldTransform.from_filename(one(out, pattern), fmt="itk")
        mapped = field.map(start)
        assert np.percentile(np.linalg.norm(mapped - read_field(one(out, pattern)).at(start), axis=1), 95) < 0.2
        assert np.median(np.linalg.norm(mapped - end, axis=1)) < 0.5 * np.median(np.linalg.norm(start - end, axis=1))


def test_nitransforms_reads_our_matrices(nitransforms, tmp_path):
    matrix = np.vstack([np.eye(4)[:3] + np.random.default_rng(0).normal(0, 0.2, (3, 4)), [0, 0, 0, 1]])
    write_matrix(tmp_path / "xfm.txt", matrix)
    np.testing.assert_allclose(nitransforms.linear.load(tmp_path / "xfm.txt", fmt="itk").matrix, matrix, atol=1e-6)


def test_a_partial_head_without_bold_is_segmented_once_in_a_templateflow_space(run, data, head, tmp_path):
    t1w = head.render("T1w", np.random.default_rng(3)).slicer[:, :, :-24]
    raw, out = write_raw(tmp_path / "raw", T1w=t1w), tmp_path / "out"
    code, message = run(main, raw, out, "participant", "--template", data / "template")
    assert code == 0 and "only segmented" in message and "outside the T1w" in message
    assert np.mean(values(out, "*dseg.nii.gz")[head.labels[:, :, :-24] == 2] == 2) > 0.9
    assert one(out, "*space-MNI152NLin2009cAsym_label-GM*.gz")
    assert pd.read_table(one(out, "*volumes.tsv"))["partial"].all()
    before = one(out, "*dseg.nii.gz").stat().st_mtime_ns
    assert run(segment.main, one(raw, "*T1w.nii.gz"), out, "--template", data / "template")[0] == 0
    assert one(out, "*dseg.nii.gz").stat().st_mtime_ns == before
    for report in (out / "sub-a.html", out / "sub-a_T1w.html"):
        assert "outside the T1w" in verdict(report) and "data:image" in report.read_text()


def test_a_failed_head_writes_no_result_unless_it_is_kept(run, head, tmp_path):
    image = head.render("T1w", np.random.default_rng(4)).slicer[::2, ::2, ::2]
    raw = write_raw(tmp_path / "raw", T1w=nib.Nifti1Image(image.get_fdata()[::-1, :, ::-1], image.affine))
    path, out = one(raw, "*T1w.nii.gz"), tmp_path / "out"
    code, message = run(main, raw, out, "participant")
    assert code == 65 and f"{path}: The alignment" in message and not list(tmp_path.rglob("out/sub-*"))
    assert "--keep-failed-alignment" in message
    assert run(segment.main, path, out, "--keep-failed-alignment")[0] == 0
    assert "Preprocessing failed" in verdict(out / "sub-a_T1w.html")


@pytest.mark.parametrize("labels", [[], ["--participant-label", "01", "02"]])
def test_a_subject_missing_from_the_derivatives_fails_by_name(run, pristine_study, study, tmp_path, labels):
    shutil.rmtree(study / "sub-02")
    options = ["--derivatives", study, "--prior", "flat", *labels]
    code, message = run(main, pristine_study, tmp_path / "out", "participant", *options)
    assert code == 66 and "sub-02 was not preprocessed" in message
    assert [path.name for path in (tmp_path / "out").glob("sub-*/")] == ["sub-01"]


def test_raw_data_show_the_face_and_place_areas(run, data, tmp_path):
    raw = shutil.copytree(data / "fmri/forrest-objects", tmp_path / "raw", copy_function=shutil.copyfile)
    # At 2 mm, the T1w takes a fraction of the time.
    t1w = Volume.from_image(nib.load(one(raw, "*T1w.nii.gz"))).smoothed(0.6, 2)
    nib.save(nib.Nifti1Image(t1w.values[..., 0], t1w.affine), one(raw, "*T1w.nii.gz"))
    out = tmp_path / "out"
    before = digests(raw)
    contrasts = ["--contrast=faces=3*face-house-scene-object", "--contrast=places=house+scene-face-body"]
    assert run(main, raw, out, "participant", *contrasts, "--prior", "tissue")[0] == 0
    for name, point in (("faces", (39, -69, -6)), ("places", (-27, -42, -9))):
        assert highest_near(nib.load(one(out, f"*contrast-{name}_stat-ppm*.gz")), point, 6) > 0.999
    assert {"trans_x", "framewise_displacement", "csf"} <= set(pd.read_table(one(out, "*confounds*.tsv")))
    assert "passed its checks" in verdict(out / "sub-02.html")
    assert digests(raw) == before


def test_a_run_without_a_t1w_stays_native_and_has_its_slices_timed(run, data, tmp_path):
    code, message = run(main, data / "fmri/opennft-feedback", tmp_path, "participant")
    assert code == 0 and "stay in its own space" in message
    assert json.loads(one(tmp_path, "*preproc_bold.json").read_text())["SliceTimingCorrected"]
    t = Volume.from_image(nib.load(one(tmp_path, "*stat-t_statmap.nii.gz")))
    back = t.points[:, 1] < np.percentile(t.points[t.flat[:, 0] != 0, 1], 10)
    active = values(tmp_path, "*stat-ppm*.gz").ravel() > 0.99
    assert active[back].sum() > 0.3 * active.sum() > 30
