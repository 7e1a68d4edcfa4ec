"""The simulated study as a preprocessed BIDS data set."""

from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bidsbayes import __version__
from bidsbayes.geometry import Domain, MaskedGrid
from bidsbayes.inputs.dense import SIDES
from bidsbayes.inputs.errors import OutputError
from bidsbayes.inputs.text import read_json
from bidsbayes.io.dense_files import write_gifti
from bidsbayes.io.files import staged, write_json, write_table
from bidsbayes.io.images import image_name, write_image
from bidsbayes.io.names import entities_of
from bidsbayes.simulate.cortex import SURFACE_SPACE, simulate_surface_run, template_surface
from bidsbayes.simulate.head import simulate_head
from bidsbayes.simulate.localiser import (
    REPETITION_TIME,
    SPACE,
    SimulatedRun,
    simulate_run,
    subject_effects,
    template_anatomy,
)

# Each site's noise, against the usual.
_SITES = {"north": 1.0, "south": 0.8, "west": 1.4, "east": 1.1}
MODEL_FILE = "code/streams.toml"
HEAD_FILE = "sourcedata/sub-01_T1w.nii.gz"
_MODELS = """\
regions.V1 = { sphere = [16, -92, 0] }
regions.FFA = { sphere = [40, -52, -19], peak = "face" }
regions.PPA = { sphere = [27, -46, -9], peak = "house" }
inputs = { Pictures = ["face", "house"] }
connections = ["V1 <-> FFA", "V1 <-> PPA"]
drives = { Pictures = ["V1"] }

[models.unselective]

[models.selective]
modulates = { face = ["V1 -> FFA"], house = ["V1 -> PPA"] }
"""


def describe_study(root: Path, title: str) -> None:
    """Start a simulated data set, in a folder that holds no other."""
    description = root / "dataset_description.json"
    name = f"bidsbayes demo: {title}"
    ours = description.is_file() and read_json(description).get("Name") == name
    if not ours and root.exists() and (root.is_file() or any(root.iterdir())):
        raise OutputError(f"{root} holds other files, which the demo could overwrite. Choose a new folder.")
    content = {
        "Name": name,
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "bidsbayes-demo", "Version": __version__}],
        "Acknowledgements": "Anatomy: ICBM152 2009a, McConnell Brain Imaging Centre (Fonov et al. 2011).",
    }
    with staged() as stage:
        write_json(stage(description), content)


def write_run(root: Path, stem: str, grid: Domain, run: SimulatedRun) -> None:
    """Write a run as fMRIPrep would, with its events."""
    start = root / stem.partition("_")[0] / "func" / stem
    sidecar = {
        "TaskName": entities_of(stem)["task"],
        "RepetitionTime": REPETITION_TIME,
        "StartTime": REPETITION_TIME / 2,
        "EchoTime": 0.03,
        "MagneticFieldStrength": 3,
    }
    with staged() as stage:
        if isinstance(grid, MaskedGrid):
            bold = grid.series_image(np.rint(run.series), REPETITION_TIME, np.int16)
            write_image(stage(Path(f"{start}_space-{SPACE}_desc-preproc_bold.nii.gz")), bold)
            write_json(stage(Path(f"{start}_space-{SPACE}_desc-preproc_bold.json")), sidecar)
            write_image(stage(Path(f"{start}_space-{SPACE}_desc-brain_mask.nii.gz")), grid.mask_image())
        else:
            for side in SIDES:
                name = f"{start}_hemi-{side}_space-{SURFACE_SPACE}_bold"
                write_gifti(stage(Path(f"{name}.func.gii")), grid.image(np.rint(run.series.T)), side)
                write_json(stage(Path(f"{name}.json")), sidecar)
        write_table(stage(Path(f"{start}_events.tsv")), run.events)
        write_table(stage(Path(f"{start}_desc-confounds_timeseries.tsv")), run.confounds)


def write_demo_study(
    root: Path,
    *,
    n_subjects: int = 2,
    n_runs: int = 2,
    voxel_size: float = 3.0,
    n_sites: int = 3,
    surface: bool = False,
    seed: int = 0,
) -> None:
    """Write a study of up to four sites, whose patients answer faces weakly. True effects go in ``sourcedata``.

    With ``surface``, its runs are on fsaverage5, and not in volumes.
    """
    describe_study(root, "a simulated face and house localiser")
    anatomy = None if surface else template_anatomy(voxel_size)
    people = pd.DataFrame(
        {
            "participant_id": [f"sub-{index + 1:02}" for index in range(n_subjects)],
            "site": np.resize(list(_SITES)[:n_sites], n_subjects),
            "diagnosis": np.resize(np.repeat(["control", "patient"], n_sites), n_subjects),
            "age": np.random.default_rng([seed, 1]).integers(20, 60, n_subjects),
        }
    )
    grid = anatomy.grid if anatomy else template_surface()
    t1w = anatomy.t1w.slicer[::2, ::2, ::2] if anatomy else None
    simulate = partial(simulate_run, anatomy) if anatomy else partial(simulate_surface_run, template_surface())
    with staged() as stage:
        stage(root / MODEL_FILE).write_text(_MODELS)
        write_table(stage(root / "participants.tsv"), people)
    generators = np.random.default_rng(seed).spawn(n_subjects)
    for (subject, site, diagnosis, _), rng in zip(people.to_numpy(), generators, strict=True):
        effects = subject_effects(grid, rng, selectivity=0.3 if diagnosis == "patient" else 1.0)
        with staged() as stage:
            if t1w:
                nib.save(t1w, stage(root / subject / "anat" / f"{subject}_space-{SPACE}_desc-preproc_T1w.nii.gz"))
            for name, effect in effects.items():
                write_image(
                    stage(root / "sourcedata" / image_name(f"{subject}_desc-{name}_truth.nii.gz", grid)),
                    grid.image(effect),
                )
        for index in range(1, n_runs + 1):
            write_run(root, f"{subject}_task-localiser_run-{index}", grid, simulate(effects, rng, noise=_SITES[site]))


def write_demo_head(root: Path, seed: int = 0) -> Path:
    """Add a whole-head T1w of the first subject to the study."""
    rng = np.random.default_rng(seed)
    with staged() as stage:
        write_image(stage(root / HEAD_FILE), simulate_head(rng).render("T1w", rng))
    return root / HEAD_FILE
