import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import model_file, near_a_peak, node, one, values
from meshes import MESHES, PEAK, dtseries, globe, grayordinates, on_meshes, save_mesh, simulated, write_surface_study
from nibabel.cifti2 import LabelAxis, ParcelsAxis
from nilearn.surface import InMemoryMesh, SurfaceImage

from bidsbayes.cli import app, ppm, share
from bidsbayes.glm import GlmFit, fit_glm, make_design
from bidsbayes.group import fit_group
from bidsbayes.inputs.errors import InputError
from bidsbayes.interfaces import FitGroup
from bidsbayes.io.dense_files import write_gifti
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.plotting import plot_ppm
from bidsbayes.simulate.fields import blob

CONTRAST = ["--contrast", "faces=face-house"]


def command(study, out, level, *options):
    template = ["--template", str(study / "code")] if level == "participant" else []
    return app.main([str(study), str(out), level, "--nprocs", "1", *template, *map(str, options)])


def peaks(folder):
    return pd.read_table(one(folder, "*contrast-faces_peakTable.tsv"))


def test_gifti_runs_give_both_formats_and_new_contrasts(tmp_path):
    study, out = write_surface_study(tmp_path / "study", "gifti", n_runs=2), tmp_path / "out"
    options = ["--f-contrast", "any=face;house", "--single-trials", "--roi", f"hot={','.join(map(str, PEAK))},6"]
    assert command(study, out, "participant", *CONTRAST, *options) == 0
    assert near_a_peak(peaks(out), PEAK, 5)
    dense = values(out, "*contrast-faces_stat-ppm_statmap.dscalar.nii")[0]
    halves = [nib.load(one(out, f"*hemi-{side}_space-fsLR_contrast-faces_stat-ppm*.func.gii")) for side in "LR"]
    np.testing.assert_array_equal(np.concatenate([half.agg_data() for half in halves]), dense)
    assert dense[1000] > 0.99 > dense[:1000].max()
    wall = np.abs(on_meshes(*MESHES).positions[:, 0]) < 12
    np.testing.assert_array_equal(values(out, "*brain_mask.dscalar.nii")[0] == 0, wall)
    assert values(out, "*contrast-any_stat-ppm_statmap.dscalar.nii")[0, 1000] > 0.99
    assert values(out, "*run-1*betaseries.dscalar.nii").shape == (8, 2000)
    region, grid = pd.read_table(one(out, "*faces_regionTable.tsv")).iloc[0], on_meshes(*MESHES)
    assert 0.5 < region["lower_95"] < np.mean(2 * blob(grid, PEAK, 6)[grid.distances(PEAK) <= 6]) < region["upper_95"]

    shutil.rmtree(study)
    again = GlmFit(load_likelihood(one(out, "*a_space-fsLR_likelihood.npz"))).contrast("face - house")
    np.testing.assert_allclose(again.ppm(0.1).get_fdata()[0], dense, atol=1e-4)
    assert ppm.main([str(out), "--effect-threshold", "5"]) == 0
    assert nib.load(one(out, "*hemi-R*contrast-faces_stat-ppm*.func.gii")).agg_data().max() < 0.5


@pytest.mark.slow
def test_cifti_subjects_are_shared_and_pooled_with_sites_and_an_atlas(tmp_path):
    study, out = write_surface_study(tmp_path / "study", "cifti", n_subjects=8), tmp_path / "out"
    assert command(study, out, "participant", *CONTRAST) == 0
    assert share.main([str(out), str(tmp_path / "sent")]) == 0
    grid = grayordinates(MESHES)
    labels = np.where(grid.distances(PEAK) < 8, 1, 2 + (grid.positions[:, 0] > 0))
    names = LabelAxis(["a"], [{key: (name, (0, 0, 0, 1)) for key, name in enumerate(["?", "hot", "left", "right"])}])
    atlas = tmp_path / "atlas.dlabel.nii"
    nib.Cifti2Image(labels[None].astype(np.float32), (names, grid.layout.axis)).to_filename(atlas)
    options = ["--derivatives", tmp_path / "sent", "--site-column", "site", "--atlas", atlas, "--labels", atlas]
    assert command(study, tmp_path / "all", "group", "--contrast", "faces", *options, "--figures", "png") == 0
    best = pd.read_table(one(tmp_path / "all", "*_peakTable.tsv")).iloc[0]
    assert best["region"] == "hot"
    assert 300 < best["area_mm2"] < 1200
    regions = pd.read_table(one(tmp_path / "all", "*_regions.tsv")).set_index("region")["effect"]
    assert regions["hot"] > 1 > 10 * abs(regions["left"])
    assert one(tmp_path / "all", "*_cortex.png").stat().st_size > 10_000

    pd.DataFrame({"mean": np.ones(8)}).to_csv(tmp_path / "design.tsv", sep="\t", index=False)
    effects = sorted(out.glob("sub-*/func/*unshrunk_contrast-faces_stat-effect*.nii"))
    step = FitGroup(effect_files=effects, design_file=tmp_path / "design.tsv", contrast="mean")
    assert nib.load(step.run(cwd=tmp_path).outputs.ppm_file).get_fdata()[0, 1000] > 0.99


@pytest.mark.slow
def test_models_are_compared_and_selected_on_the_surface(tmp_path):
    study, out = write_surface_study(tmp_path / "study", "cifti", n_subjects=6), tmp_path / "out"
    models = []
    for name in ("face", "house"):
        hrf = {"HRF": {"Variables": [f"trial_type.{name}"], "Model": "spm"}}
        models.append(
            model_file(tmp_path / f"{name}.json", node("Run", [f"trial_type.{name}"], ["subject"], model=hrf))
        )
    assert command(study, out, "participant", "--model", *models) == 0
    assert command(study, out, "group") == 0
    frequency = values(out / "group", "*model-face_stat-frequency*")[0]
    assert frequency[1000] > 0.8
    assert np.median(frequency[:1000]) == pytest.approx(0.5, abs=0.1)


def test_a_dcm_takes_its_regions_from_vertices(tmp_path):
    study, out = write_surface_study(tmp_path / "study", "gifti"), tmp_path / "out"
    grid = on_meshes(*MESHES)
    far = grid.distances(grid.positions[grid.positions[:, 0].argmin()]) < 8
    write_gifti(tmp_path / "hemi-L_far.func.gii", grid.image(far), "L")
    (tmp_path / "two.toml").write_text(
        f'regions.hot = {{ sphere = {PEAK.tolist()}, peak = "face" }}\n'
        'regions.far = { mask = "hemi-L_far.func.gii" }\n'
        'connections = ["hot -> far"]\ndrives = { face = ["hot"] }\n[models.only]\n'
    )
    assert command(study, out, "participant", "--dcm", tmp_path / "two.toml") == 0
    regions = pd.read_table(one(out, "*_regions.tsv")).set_index("region")
    assert regions.loc["far", "voxels"] == far.sum()
    assert list(regions.loc["hot", ["x", "y", "z"]]) == pytest.approx(PEAK, abs=4)
    series, design = (pd.read_table(one(out, f"*_{name}.tsv")) for name in ("timeseries", "design"))
    assert series["hot"].corr(design["face"]) > 0.4


def test_the_persons_own_mesh_sets_areas_and_the_template_positions(tmp_path):
    study = write_surface_study(tmp_path / "study", "cifti")
    assert command(study, tmp_path / "template", "participant", *CONTRAST) == 0
    for side, mesh in zip("LR", MESHES, strict=True):
        own = mesh.from_arrays(mesh.coordinates + 40, mesh.faces)
        save_mesh(study / f"sub-0/anat/sub-0_hemi-{side}_space-fsLR_den-1k_midthickness.surf.gii", own)
    assert command(study, tmp_path / "own", "participant", *CONTRAST) == 0
    template, own = (peaks(tmp_path / name).iloc[:1] for name in ("template", "own"))
    assert near_a_peak(own, PEAK, 5)
    ratio = (template["area_mm2"] / template["vertices"]) / (own["area_mm2"] / own["vertices"])
    assert ratio[0] == pytest.approx(1.36, abs=0.05)


def without_template(study):
    shutil.rmtree(study / "code/tpl-fsLR")


def with_another_mesh(study):
    save_mesh(one(study, "*hemi-R_midthickness.surf.gii"), globe(900, np.random.default_rng(0)))


def without_one_hemisphere(study):
    one(study, "*run-2*hemi-L_bold.func.gii").unlink()


def cut_short(study):
    one(study, "*run-1*hemi-R_bold.func.gii").write_text("<GIFTI")


def parcellated(study):
    for path in study.rglob("*.func.gii"):
        path.unlink()
    parcels = ParcelsAxis.from_brain_models([("a", on_meshes(*MESHES).layout.axis[:5])])
    dtseries(np.ones((110, 1)), parcels).to_filename(
        study / "sub-0/func/sub-0_task-a_run-1_space-fsLR_bold.ptseries.nii"
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_template, "tpl-fsLR_hemi-L_den-1k_midthickness.surf.gii in"),
        (with_another_mesh, "has 900 vertices, but the data are on a mesh of 1,000"),
        (without_one_hemisphere, "Fetch the hemisphere that one of them lacks"),
        (cut_short, "damaged"),
        (parcellated, "these data are parcellated"),
    ],
)
def test_bad_surfaces_are_refused_by_name(tmp_path, capsys, spoil, message):
    study = write_surface_study(tmp_path / "study", "gifti", n_runs=2)
    spoil(study)
    assert command(study, tmp_path / "out", "participant", "--dry-run") != 0
    assert message in capsys.readouterr().err


def test_volumes_are_chosen_unless_a_surface_is_asked_for(tmp_path, capsys):
    study = write_surface_study(tmp_path / "study", "cifti")
    start = study / "sub-0/func/sub-0_task-a_run-1_space-MNI152NLin6Asym"
    for ending, shape in (("preproc_bold", (4, 4, 4, 110)), ("brain_mask", (4, 4, 4))):
        nib.Nifti1Image(np.ones(shape, np.float32), np.eye(4)).to_filename(f"{start}_desc-{ending}.nii.gz")
    assert app.main([str(study), str(tmp_path / "out"), "participant", "--dry-run"]) == 0
    assert "space-MNI152NLin6Asym: 1 runs" in capsys.readouterr().out
    assert command(study, tmp_path / "out", "participant", "--dry-run", "--space", "fsLR") == 0
    assert "space-fsLR_den-2k: 1 runs" in capsys.readouterr().out


def test_native_surfaces_are_never_pooled(tmp_path, capsys):
    study, out = write_surface_study(tmp_path / "study", "gifti", space="fsnative"), tmp_path / "out"
    for side, mesh in zip("LR", MESHES, strict=True):
        save_mesh(study / f"sub-0/anat/sub-0_hemi-{side}_midthickness.surf.gii", mesh)
    assert command(study, out, "participant", *CONTRAST) == 0
    assert peaks(out)["region"].isna().all()
    assert command(study, out, "group") != 0
    assert "in its own space" in capsys.readouterr().err


def test_python_takes_cifti_and_nilearn_images_and_returns_their_kind():
    grid = on_meshes(*MESHES)
    run = simulated(grid, 0)
    design = make_design(run.events, 110, 2.0)
    cifti = dtseries(run.series, grid.layout.axis)
    pairs = [(mesh.coordinates, mesh.faces) for mesh in MESHES]
    sides = ("left", "right")
    meshes = {side: InMemoryMesh(*pair) for side, pair in zip(sides, pairs, strict=True)}
    surface = SurfaceImage(meshes, dict(zip(sides, np.split(run.series.T, 2), strict=True)))
    first = fit_glm(cifti, design.matrix, effects=design.effects, meshes=pairs).contrast("face")
    second = fit_glm(surface, design.matrix, effects=design.effects).contrast("face")
    reread = nib.Cifti2Image.from_bytes(first.mean.to_bytes())
    assert reread.header.get_axis(1) == grid.layout.axis
    np.testing.assert_allclose(second.mean.data.parts["right"], reread.get_fdata()[0, 1000:], atol=1e-4)
    assert second.region(second.grid.image(grid.distances(PEAK) < 6)).mean == pytest.approx(15.5, abs=3)
    shown = plot_ppm(second, 1.0).axes[0].images[0].get_array().astype(int)
    left, right = np.split(shown[..., 0] - shown[..., 2] > 100, 2)
    assert right.any()
    assert not left.any()
    with pytest.raises(InputError, match=r"meshes=\(left, right\)"):
        fit_glm(cifti, design.matrix)

    rng = np.random.default_rng(0)
    people = [second.grid.image(2 * blob(grid, PEAK, 6) + rng.normal(size=grid.size)) for _ in range(12)]
    found = fit_group(people, None, pd.DataFrame({"mean": np.ones(12)})).contrast("mean")
    assert near_a_peak(found.clusters(), PEAK, 6)


def test_a_series_may_hold_only_subcortical_voxels():
    whole = grayordinates()
    run = simulated(whole, 0)
    design = make_design(run.events, 110, 2.0)
    series = run.series[:, -54:] + 20 * np.outer(design.matrix["face"], np.arange(54) < 27)
    maps = fit_glm(dtseries(series, whole.layout.axis[-54:]), design.matrix, effects=design.effects).contrast("face")
    assert maps.clusters()[["voxels", "vertices"]].to_numpy().tolist() == [[27, 0]]
    assert plot_ppm(maps).axes[0].images


def test_real_movements_are_where_the_motor_cortex_has_them(data):
    folder = data / "surface-fmri/msc-motor"
    runs = sorted(folder.rglob("*.dtseries.nii"))
    designs = [make_design(pd.read_table(path), 104, 2.2) for path in sorted(folder.rglob("*events.tsv"))]
    effects = designs[0].effects
    fit = fit_glm(runs, [one.matrix for one in designs], effects=effects, meshes=[one(folder, "*midthickness*")])
    for name, place in {"RHand": (-38, -24, 46), "RFoot": (-7, -18, 74), "Tongue": (-56, -10, 29)}.items():
        maps = fit.contrast({other: 1 if other == name else -0.25 for other in effects})
        assert near_a_peak(maps.clusters(1.0).iloc[:1], place, 12)
