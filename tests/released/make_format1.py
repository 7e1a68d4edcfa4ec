"""Simulate and analyse the tiny study whose results are format1.tar.xz. Only commit 1f3062f may make that archive.

Usage: python make_format1.py ARCHIVE
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd

from bidsbayes.analyses.demo import write_demo_study
from bidsbayes.cli import app, dcm

NEUTRAL_FOLDER = "/project"
FACE, HOUSE = "trial_type.face", "trial_type.house"
DCM = """\
regions.V1 = { sphere = [16, -92, 0], radius = 30 }
regions.FFA = { sphere = [40, -52, -19], radius = 30 }
inputs = { Pictures = ["face", "house"] }
connections = ["V1 <-> FFA"]
drives = { Pictures = ["V1"] }

[models.unselective]

[models.selective]
modulates = { face = ["V1 -> FFA"] }
"""


def write_model(path, variables, instructions=(), contrasts=()):
    run = {
        "Level": "Run",
        "Name": "run",
        "GroupBy": ["run", "subject"],
        "Transformations": {"Transformer": "pybids-transforms-v1", "Instructions": instructions},
        "Model": {"Type": "glm", "X": [*variables, "trans_*"], "HRF": {"Variables": variables, "Model": "spm"}},
        "Contrasts": contrasts,
        "DummyContrasts": {"Test": "t"},
    }
    path.write_text(json.dumps({"Name": path.stem, "BIDSModelVersion": "1.0.0", "Nodes": [run]}, indent=1))
    return path


def run(command, *arguments):
    if command.main([*map(str, arguments)]):
        sys.exit("A command failed.")


def analyse(root):
    study, code, rng = root / "study", root / "study/code", np.random.default_rng(0)
    write_demo_study(study, n_subjects=6, n_runs=2, voxel_size=28, n_sites=2)
    for path in study.glob("sub-0[2-6]/func/*run-2*"):
        path.unlink()
    for path in study.rglob("*_events.tsv"):
        events = pd.read_table(path)
        events.assign(lag=rng.integers(1, 200, len(events))).to_csv(path, sep="\t", index=False)
    mask = nib.load(next(study.rglob("*_mask.nii.gz")))
    halves = 1 + (np.indices(mask.shape)[0] >= mask.shape[0] / 2)
    nib.Nifti1Image(halves.astype(np.int16), mask.affine).to_filename(code / "atlas.nii.gz")
    (code / "streams.toml").write_text(DCM)

    results, dcm_file = root / "results", ["--dcm", code / "streams.toml"]
    run(app, study, results, "participant", "--contrast=faces=face-house", *dcm_file)
    group = ["group", "--group-formula=~ diagnosis", "--site-column=site"]
    run(app, study, results, *group, "--contrast=faces", "--atlas", code / "atlas.nii.gz")
    run(app, study, results, *group, *dcm_file)

    either = {"Name": "either", "ConditionList": [FACE, HOUSE], "Weights": [[1, 0], [0, 1]], "Test": "F"}
    models = [
        write_model(code / "lagged.json", [FACE, HOUSE, "lag"], [{"Name": "Demean", "Input": "lag"}], [either]),
        write_model(code / "faces.json", [FACE]),
    ]
    run(app, study, root / "compared", "participant", "--participant-label", "02", "03", "04", "--model", *models)
    run(app, study, root / "compared", "group", "--participant-label", "02", "03", "04", "--model", *models)

    (code / "one.toml").write_text('regions = ["V1"]\ndrives = { face = ["V1"] }\n[models.only]\n')
    tables = ["--timeseries", next(results.glob("sub-02/func/*timeseries.tsv"))]
    tables += ["--events", next(study.glob("sub-02/func/*events.tsv"))]
    run(dcm, "fit", code / "one.toml", *tables, "--tr=2", "--inference=mcmc", "--draws=400", "-o", root / "sampled")


def pack(root, archive):
    """Without the study's images and the reports, which are large, and which no later step reads."""
    shutil.rmtree(root / "study/sourcedata")
    for path in [*root.glob("study/sub-*/*/*.nii.gz"), *root.rglob("*.html")]:
        path.unlink()
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(filter(Path.is_file, root.rglob("*"))):
            if path.suffix in (".json", ".tsv"):
                path.write_text(path.read_text().replace(str(root), NEUTRAL_FOLDER))
            packed.add(path, path.relative_to(root))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        analyse(Path(folder).resolve())
        pack(Path(folder).resolve(), sys.argv[1])
