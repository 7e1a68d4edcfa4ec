"""Users' own graphs, from BOLD images to group results."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import box, one
from nipype import Function, MapNode, Node, Workflow

from bidsbayes.inference import compare_models
from bidsbayes.inputs.model import RunModel
from bidsbayes.interfaces import (
    BuildDesign,
    ExtractRegions,
    FitDcm,
    FitGroup,
    FitPeb,
    FitRun,
    MapContrast,
    SelectModels,
)
from bidsbayes.io.images import write_image
from bidsbayes.statsmodel import flag_model
from bidsbayes.workflows import GroupConfiguration, init_group_wf

SUBJECTS = ["2", "3", "4", "5"]


def test_from_bold_to_a_group_map_and_a_peb(tiny, tmp_path):
    def files(folder, ending):
        return [str(one(folder, f"sub-{label}*{ending}")) for label in SUBJECTS]

    bold, masks, grid = files(tiny.prep, "bold.nii.gz"), files(tiny.prep, "mask.nii.gz"), box(4, 4, 4)
    (tmp_path / "design.tsv").write_text("mean\n1\n1\n1\n1\n")
    write_image(tmp_path / "atlas.nii.gz", grid.image(1 + (grid.positions[:, 0] > 4)))
    model, flat = flag_model(RunModel(confounds="none")).content(), {"prior": "flat"}
    design = MapNode(BuildDesign(model=model, repetition_time=2), ["bold_file", "events_file"], name="design")
    design.inputs.trait_set(bold_file=bold, events_file=files(tiny.raw, "events.tsv"))
    fit = MapNode(FitRun(effects=["a", "b"]), ["bold_file", "mask_file", "design_file"], name="fit")
    fit.inputs.trait_set(bold_file=bold, mask_file=masks)
    maps = MapNode(MapContrast(contrast="a", settings=flat), ["likelihood_file"], name="maps")
    pooling = FitGroup(contrast="mean", settings=flat, design_file=tmp_path / "design.tsv")
    group = Node(pooling, name="group")
    group.inputs.atlas_file = tmp_path / "atlas.nii.gz"
    models = tiny.root / "models.toml"
    regions = MapNode(ExtractRegions(model_file=models), ["bold_files", "mask_files", "design_files"], name="regions")
    regions.inputs.trait_set(bold_files=bold, mask_files=masks)
    fitting = FitDcm(model_file=models, tr=2.0, echo_time=0.03, field_strength=3.0)
    dcms = MapNode(fitting, ["timeseries_files", "confounds_files", "events_files"], name="dcms")
    peb = Node(FitPeb(), name="peb")

    graph = Workflow(name="own", base_dir=tmp_path)
    graph.connect(
        [
            (design, fit, [("design_file", "design_file")]),
            (fit, maps, [("likelihood_file", "likelihood_file")]),
            (maps, group, [("unshrunk_effect_file", "effect_files"), ("unshrunk_variance_file", "variance_files")]),
            (design, regions, [("design_file", "design_files")]),
            (design, dcms, [("modelled_events_file", "events_files")]),
            (regions, dcms, [(field, field) for field in ("timeseries_files", "confounds_files")]),
            (dcms, peb, [("fits_file", "fits_files")]),
        ]
    )
    results = {node.name: node.result.outputs for node in graph.run()}

    tiny.group(participant_label=SUBJECTS)
    tiny.group(participant_label=SUBJECTS, dcm=models)
    own = nib.load(results["group"].unshrunk_effect_file).get_fdata().mean()
    assert own == pytest.approx(tiny.effect("task*unshrunk*")) and own == pytest.approx(1.05, abs=0.05)
    assert (pd.read_table(results["group"].regions_file)["effect"] > 0.9).sum() == 2
    for path, ending in (
        (results["peb"].parameters_file, "_parameters.tsv"),
        (results["peb"].models_file, "_models.tsv"),
    ):
        pd.testing.assert_frame_equal(
            pd.read_table(path), pd.read_table(one(tiny.out / "group", f"*{ending}")), atol=1e-4
        )


def test_selection_maps_equal_the_function(tmp_path):
    grid, evidence = box(3, 3, 3), np.random.default_rng(0).normal(0, 2, (6, 2, 27)) + np.array([[3], [0]])
    files = [[tmp_path / f"{person}{model}.nii.gz" for model in "ab"] for person in range(6)]
    for path, values in zip(np.ravel(files), evidence.reshape(12, -1), strict=True):
        write_image(path, grid.image(values))
    outputs = SelectModels(evidence_files=files, models=["a", "b"]).run(cwd=tmp_path).outputs
    found = nib.load(outputs.exceedance_files[0]).get_fdata().ravel()
    np.testing.assert_allclose(found, compare_models(evidence.transpose(2, 0, 1)).exceedance[:, 0], atol=1e-4)


def test_the_group_graph_looks_for_subjects_only_when_it_runs(tiny, tmp_path):
    def bring(source, target):
        import shutil

        return shutil.move(source, target)

    later = tiny.root / "later"
    group = init_group_wf(GroupConfiguration(bids_dir=tiny.raw, out_dir=later, contrast=["a", "b"], prior="flat"))
    subjects = Node(Function(["source", "target"], ["done"], bring), name="subjects")
    subjects.inputs.trait_set(source=str(tiny.out), target=str(later))
    graph = Workflow(name="own", base_dir=tmp_path)
    graph.connect(subjects, "done", group, "inputnode.wait_for")
    graph.run()
    tiny.out = later
    assert [tiny.effect(f"*input-{name}*unshrunk*") for name in "ab"] == pytest.approx([1, 0.5], abs=0.05)
    assert "earlier analysis" not in (later / "group.html").read_text()
