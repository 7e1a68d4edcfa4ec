"""What every public function and result of the mathematics has in common."""

import dataclasses
import importlib

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import box, random_design
from meshes import grayordinates

from bidsbayes.anat import Segmentation, Template, segment
from bidsbayes.anat.coverage import Coverage
from bidsbayes.anat.head_model import HeadModel
from bidsbayes.anat.mixture import Mixture
from bidsbayes.anat.volume import Volume
from bidsbayes.anat.warp import Warp
from bidsbayes.glm import compare_designs, fit_glm, fit_single_trials, make_design
from bidsbayes.group import fit_group
from bidsbayes.inputs.errors import InputError

GRID = box(6, 6, 6)
PACKAGES = tuple(f"bidsbayes.{name}" for name in ("glm", "group", "anat", "spatial", "geometry"))
ONE_TRIAL = pd.DataFrame({"onset": [50.0], "duration": 20.0, "trial_type": "a"})
MEAN = pd.DataFrame({"mean": np.ones(8)})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    images = {
        "bold": GRID.series_image(rng.normal(size=(160, GRID.size)), 2, np.float64),
        "mask": GRID.image(np.arange(GRID.size) > 20),
        "atlas": GRID.image(np.arange(GRID.size) // 80 + 1),
        **{f"effect{n}": GRID.image(rng.normal(size=GRID.size)) for n in range(8)},
        "variance": GRID.image(rng.uniform(0.1, 0.2, GRID.size)),
    }
    for name, image in images.items():
        image.to_filename(folder / f"{name}.nii.gz")
    return {name: folder / f"{name}.nii.gz" for name in images}


def results_of(given):
    design = random_design(np.random.default_rng(0))
    fit = fit_glm(given["bold"], design, mask=given["mask"], prior="tissue", tissues=[given["variance"]])
    group = fit_group([given[f"effect{n}"] for n in range(8)], [given["variance"]] * 8, MEAN, mask=given["mask"])
    maps = fit.contrast("a")
    return (
        fit,
        maps,
        maps.region(given["mask"]),
        group.contrast("mean"),
        group.regional("mean", given["atlas"], n_draws=200),
    )


@pytest.fixture(scope="module")
def from_paths(files):
    return results_of(files | {"bold": str(files["bold"])})


def test_paths_give_what_their_images_give(files, from_paths):
    _, *from_images = results_of({name: nib.load(path) for name, path in files.items()})
    for one, other in zip(from_paths[1:], from_images, strict=True):
        np.testing.assert_array_equal(*(getattr(result.sd, "dataobj", result.sd) for result in (one, other)))


def test_a_bad_path_is_named(files, tmp_path):
    design = random_design(np.random.default_rng(0))
    (cut := tmp_path / "cut.nii.gz").write_bytes(files["bold"].read_bytes()[:9000])
    with pytest.raises(InputError, match=r"cut\.nii\.gz: this image is damaged"):
        fit_glm(cut, design)
    with pytest.raises(InputError, match=r"bold\.nii\.gz: Each effect and variance must be one 3D"):
        fit_group([files["effect0"]] * 7 + [files["bold"]], None, MEAN)
    with pytest.raises(InputError, match=r"absent\.nii does not exist"):
        segment(tmp_path / "absent.nii")
    with pytest.raises(InputError, match=r"mask\.nii\.gz: The T1w has .* must cover the whole brain"):
        segment(files["mask"])
    with pytest.raises(TypeError, match="a nibabel image or the path of a NIfTI file, not ndarray"):
        fit_glm(np.zeros((4, 4, 4, 160)), design)


def held_by(result):
    """The result, and every result of these packages that it holds."""
    if dataclasses.is_dataclass(result) and type(result).__module__.startswith(PACKAGES):
        yield result
        for field in dataclasses.fields(result):
            # The design that a group was given is no result.
            if field.name != "design":
                yield from held_by(getattr(result, field.name))


def test_every_result_prints_as_one_short_line(from_paths):
    fit, maps, *_ = from_paths
    rng, volume = np.random.default_rng(0), Volume(np.ones((6, 6, 6, 3)), GRID.affine)
    design = random_design(rng)
    mixture = Mixture(np.ones((3, 1)), np.ones((3, 1, 1)), np.ones(3), np.ones(6))
    head = HeadModel(Warp(np.eye(4), volume), volume, mixture, 0.9, True, Coverage(1200, 0, 0), ())
    others = [
        fit.any_effect("a", "b"),
        fit.evidence,
        *fit.bad_scans,
        fit_single_trials(GRID.series_image(rng.normal(size=(40, GRID.size)), 2), ONE_TRIAL, 2),
        maps.grid.graph,
        grayordinates(),
        dataclasses.replace(fit, ppm="gaussian").contrast("a"),
        make_design(pd.DataFrame({"onset": 9.0 * np.arange(30), "duration": 1, "trial_type": range(30)}), 160, 2),
        compare_designs([(GRID, rng.normal(size=(160, GRID.size)))], {"a": [design[["a"]]]}, [design[["constant"]]]),
        Segmentation(volume, GRID, volume, head, Template("tiny", volume)),
    ]
    results = [part for result in (*from_paths, *others) for part in held_by(result)]
    for result in results:
        assert len(repr(result)) <= 100 and "\n" not in repr(result), type(result)
    for package in map(importlib.import_module, PACKAGES):
        for kind in filter(dataclasses.is_dataclass, map(vars(package).get, package.__all__)):
            assert any(isinstance(result, kind) for result in results), kind
