"""A raw and a preprocessed data set that are small enough to analyse in a moment."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import box, values

from bidsbayes.glm import make_design
from bidsbayes.io.images import write_image
from bidsbayes.workflows import GroupConfiguration, ParticipantConfiguration, run_group, run_participant

SCANS = 80
EVENTS = pd.DataFrame({"onset": 6 + 18.0 * np.arange(8), "duration": 8.0, "trial_type": ["a", "b"] * 4})
MODELS = """\
regions.left = { sphere = [0, 4, 4], radius = 4 }
regions.right = { sphere = [9, 4, 4], radius = 4 }
inputs = { both = ["a", "b"] }
connections = ["left -> right"]
drives = { both = ["left"] }
[models.plain]
[models.modulated]
modulates = { a = ["left -> right"] }
"""


@dataclass
class Tiny:
    root: Path

    def __post_init__(self):
        self.raw, self.prep, self.out = (self.root / name for name in ("raw", "prep", "out"))

    def start(self, **columns):
        """The top-level files. Each column has a value for each of sub-1, sub-2, ..."""
        for folder, kind in ((self.raw, "raw"), (self.prep, "derivative")):
            folder.mkdir(parents=True)
            (folder / "dataset_description.json").write_text(json.dumps({"Name": "tiny", "DatasetType": kind}))
        people = pd.DataFrame(columns)
        people.insert(0, "participant_id", [f"sub-{number + 1}" for number in people.index])
        people.to_csv(self.raw / "participants.tsv", sep="\t", index=False)
        (self.root / "models.toml").write_text(MODELS)
        return self

    def add(self, stem, effect=1.0, space="space-MNI152Lin", seed=0, start_time=1.0):
        """A run in which every voxel answers 'a' by this percentage, and 'b' by half of it."""
        rng, grid = np.random.default_rng([seed, *stem.encode()]), box(4, 4, 4)
        folder = Path(*(part for part in stem.split("_") if part.startswith(("sub-", "ses-"))), "func")
        for root in (self.raw, self.prep):
            (root / folder).mkdir(parents=True, exist_ok=True)
        EVENTS.to_csv(self.raw / folder / f"{stem}_events.tsv", sep="\t", index=False)
        design = make_design(EVENTS, SCANS, 2.0, start_time=start_time).matrix
        signal = effect * (design["a"] + design["b"] / 2).to_numpy()
        series = 100 + (signal - signal.mean())[:, None] + rng.normal(0, 0.3, (SCANS, grid.size))
        start = f"{self.prep / folder / stem}_{space}"
        write_image(Path(f"{start}_desc-preproc_bold.nii.gz"), grid.series_image(series, 2))
        write_image(Path(f"{start}_desc-brain_mask.nii.gz"), grid.mask_image())
        sidecar = {"RepetitionTime": 2.0, "StartTime": start_time, "EchoTime": 0.03, "MagneticFieldStrength": 3}
        Path(f"{start}_desc-preproc_bold.json").write_text(json.dumps(sidecar))

    def copy(self, root):
        return Tiny(Path(shutil.copytree(self.root, root)))

    def participant(self, **options):
        usual = {"derivatives": self.prep, "confounds": "none", "prior": "flat", "nprocs": 1}
        if "model" in options:
            del usual["confounds"]
        return run_participant(ParticipantConfiguration(bids_dir=self.raw, out_dir=self.out, **usual | options))

    def group(self, **options):
        usual = {"nprocs": 1} | ({} if "dcm" in options else {"contrast": "a", "prior": "flat"})
        return run_group(GroupConfiguration(**{"bids_dir": self.raw, "out_dir": self.out} | usual | options))

    def effect(self, pattern="*", folder="."):
        """The mean over voxels of the one unshrunk map that matches."""
        return values(self.out / folder, f"{pattern}_stat-effect_statmap.nii.gz").mean()
