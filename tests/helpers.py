"""Naive versions and small builders that several test files use."""

import gzip
import hashlib
import json
import re
import zlib
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bidsbayes.dcm import DcmFit, load_models
from bidsbayes.dcm.families.bold.parameters import fmri_parameters
from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm import make_design
from bidsbayes.inference import Gaussian
from bidsbayes.io.images import write_image
from bidsbayes.spatial.field import Field


def box(*shape, size=3.0):
    return MaskedGrid(np.ones(shape, bool), np.diag([size, size, size, 1]))


def random_design(rng, labels=("a", "b"), n_scans=160):
    count = n_scans // 4
    events = {"onset": 7.5 * np.arange(count), "duration": 4.0, "trial_type": rng.permutation(np.resize(labels, count))}
    return make_design(pd.DataFrame(events), n_scans, 2.0).matrix


def dense_precision(field):
    """A field's precision matrix, from the voxels' coordinates alone."""
    voxels = np.argwhere(field.graph.mask)
    steps = np.abs(voxels[:, None] - voxels[None])
    adjacency = (steps.sum(axis=2) == 1) * (steps @ field.graph.weights.astype(float))
    laplacian = np.diag(adjacency.sum(axis=1) + field.ridge) - adjacency
    strengths = np.diag(field.strengths.astype(float))
    return [strengths, strengths @ laplacian, laplacian @ strengths @ laplacian][field.order]


def dense_data_precision(graph, precision, own, coupling):
    """The precision matrix of errors from a noise field."""
    laplacian = dense_precision(Field(graph, 1, 0.0, 1.0))
    return np.sqrt(np.outer(precision, precision)) * (own * np.eye(graph.size) + coupling * laplacian)


def one(folder, pattern):
    (path,) = folder.rglob(pattern)
    return path


def values(folder, pattern):
    return nib.load(one(folder, pattern)).get_fdata()


def digests(folder):
    """Of images' contents: the compressor now and then packs the same bytes in another way."""

    def digest(path):
        content = path.read_bytes()
        with suppress(OSError, EOFError, zlib.error):
            content = gzip.decompress(content)
        return hashlib.sha256(content)

    return {str(path.relative_to(folder)): digest(path).hexdigest() for path in folder.rglob("*") if path.is_file()}


def near_a_peak(clusters, point, within):
    peaks = clusters[clusters["class"] == "activated"][["x", "y", "z"]].to_numpy()
    return np.linalg.norm(peaks - point, axis=1).min() <= within


def highest_near(image, point, radius):
    return image.get_fdata().ravel()[MaskedGrid.from_image(image).distances(point) <= radius].max()


def as_fit(parameters, prior, posterior, free_energy=0.0):
    """A DCM fit of which only the beliefs matter."""
    nothing = np.zeros(0)
    return DcmFit(
        "m",
        "fmri",
        "spm",
        (),
        tuple(parameters),
        prior,
        posterior,
        free_energy,
        0,
        0,
        0,
        nothing,
        nothing,
        nothing,
        50,
        1,
        True,
        "",
    )


def laterality_fits(data):
    """The sixty stored first-level posteriors, and their design."""
    stored, root = dict(np.load(data / "dcm-fmri/peb/first_level.npz")), Path(__file__).parents[1]
    (model,) = load_models(root / "dcm/laterality/models.toml").values()
    by_name = {parameter.name: parameter for parameter in fmri_parameters(model)}
    parameters, prior = (
        [by_name[name] for name in stored["parameters"]],
        Gaussian(stored["prior_mean"], np.diag(stored["prior_variance"])),
    )
    beliefs = zip(stored["posterior_mean"], stored["posterior_covariance"], stored["F"], strict=True)
    fits = [as_fit(parameters, prior, Gaussian(mean, covariance), energy) for mean, covariance, energy in beliefs]
    return fits, pd.read_table(data / "dcm-fmri/peb/design_matrix.tsv", index_col=0)


def node(level, x, group_by, instructions=(), model=None, **more):
    """A node of a BIDS Stats Model. ``model`` adds to its ``Model``."""
    steps = {"Transformer": "pybids-transforms-v1", "Instructions": list(instructions)}
    kind = "glm" if level in ("Run", "Dataset") else "meta"
    content = {
        "Level": level,
        "Name": level.lower(),
        "GroupBy": group_by,
        "Model": {"Type": kind, "X": x, **(model or {})},
    }
    return content | {"Transformations": steps} | more


def contrast(name, weights, test="t"):
    rows = np.transpose(list(weights.values())).tolist()
    return {"Name": name, "ConditionList": list(weights), "Weights": rows, "Test": test}


def model_file(path, *nodes, **more):
    path.write_text(json.dumps({"Name": path.stem, "BIDSModelVersion": "1.0.0", "Nodes": nodes, **more}))
    return path


def _length_of_run(root, start):
    """The repetition time, and a number of scans that just holds the events."""
    task = re.search(r"task-[^_]+", start)[0]
    sidecars = (json.loads(path.read_text()) for path in sorted(root.rglob(f"*{task}*bold.json")))
    tr = next((sidecar["RepetitionTime"] for sidecar in sidecars if "RepetitionTime" in sidecar), 2)
    for path in (Path(f"{start}_events.tsv"), root / f"{task}_events.tsv"):
        if path.exists():
            events = pd.read_table(path)
            return tr, int(((events["onset"] + events["duration"].fillna(0)).max() + 20) / tr)
    return tr, 200


def add_noise_images(root, seed=0):
    """Make a data set of tables and empty images into a preprocessed one, with tiny images of noise."""
    rng, grid = np.random.default_rng(seed), box(4, 4, 4)
    (root / "dataset_description.json").write_text('{"DatasetType": "derivative"}')
    runs = {
        re.sub(r"(_echo-\d)?_(bold|events)\..*", "", str(path))
        for path in root.glob("sub-*/**/func/*")
        if re.search(r"_(bold.nii|events.tsv)", path.name)
    }
    names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    names += ["framewise_displacement", "csf", "white_matter", *(f"a_comp_cor_0{index}" for index in range(6))]
    for start in sorted(runs):
        tr, n_scans = _length_of_run(root, start)
        write_image(
            Path(f"{start}_space-MNI152Lin_desc-preproc_bold.nii.gz"),
            grid.series_image(rng.normal(100, 1, (n_scans, 64)), tr),
        )
        write_image(Path(f"{start}_space-MNI152Lin_desc-brain_mask.nii.gz"), grid.mask_image())
        confounds = pd.DataFrame(rng.normal(0, 0.01, (n_scans, len(names))).round(5), columns=names)
        confounds.to_csv(f"{start}_desc-confounds_timeseries.tsv", sep="\t", index=False)
    return root
