"""A raw data set and its derivatives, with images of a few voxels that all have the same effects."""

import json
import re
import shlex

import nibabel as nib
import numpy as np
import pandas as pd

from bidsbayes.cli.app import main
from bidsbayes.glm import make_design

SPACE = "space-MNI152NLin2009cAsym"
N_SCANS = 80


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        image = nib.Nifti1Image(content.astype(np.float32), np.diag([3.0, 3, 3, 1]))
        image.header.set_zooms((3, 3, 3, 2)[: content.ndim])
        nib.save(image, path)
    elif isinstance(content, pd.DataFrame):
        content.to_csv(path, sep="\t", index=False)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def events_of(conditions):
    onsets = np.arange(6, 2 * N_SCANS - 20, 18)
    return pd.DataFrame({"onset": onsets, "duration": 8, "trial_type": np.resize(list(conditions), len(onsets))})


class BareStudy:
    def __init__(self, top, capsys):
        self.top = top
        self.raw = top / "raw"
        self.prepared = top / "prepared"
        self.out = top / "out"
        self._capsys = capsys
        self._rng = np.random.default_rng(0)
        for root in (self.raw, self.prepared):
            save(root / "dataset_description.json", {})

    def start(self, root, name):
        """The start of the paths of a run's files."""
        return root.joinpath(*re.findall(r"(?:sub|ses)-[^_]+", name), "func", name)

    def file(self, root, name, ending):
        return self.start(root, name).with_name(f"{name}_{ending}")

    def acquire(self, name, effects=None):
        """A raw run. With no conditions, it has no events."""
        save(self.file(self.raw, name, "bold.nii.gz"), np.ones((2, 2, 2, N_SCANS)))
        save(self.file(self.raw, name, "bold.json"), {"RepetitionTime": 2})
        if effects != {}:
            save(self.file(self.raw, name, "events.tsv"), events_of(effects or "ab"))

    def add(self, name, effects=None, space=SPACE):
        """A raw run and its preprocessed one. ``effects`` are in percent, by condition."""
        self.acquire(name, effects)
        signal = np.zeros(N_SCANS)
        if effects:
            signal = make_design(events_of(effects), N_SCANS, 2.0).matrix[list(effects)].to_numpy() @ [
                *effects.values()
            ]
        series = 100 + signal - signal.mean() + self._rng.normal(0, 0.1, (5, 5, 4, N_SCANS))
        save(self.file(self.prepared, name, f"{space}_desc-preproc_bold.nii.gz"), series)
        save(self.file(self.prepared, name, f"{space}_desc-preproc_bold.json"), {"RepetitionTime": 2, "StartTime": 1})
        save(self.file(self.prepared, name, f"{space}_desc-brain_mask.nii.gz"), np.ones((5, 5, 4)))

    def add_map(self, name, size=1.0, contrast="c"):
        """Another program's maps."""
        ending = f"contrast-{contrast}_stat-{{}}_statmap.nii.gz"
        save(self.file(self.prepared, name, ending.format("effect")), self._rng.normal(size, 0.05, (5, 5, 4)))
        save(self.file(self.prepared, name, ending.format("variance")), np.full((5, 5, 4), 0.01))

    def call(self, *arguments):
        """The exit code, and all that was printed."""
        code = main([str(argument) for argument in arguments])
        return code, "".join(self._capsys.readouterr())

    def participant(self, *flags):
        usual = ["--derivatives", self.prepared, "--prior=flat", "--nprocs=1"]
        confounds = [] if "--model" in flags else ["--confounds=none"]
        return self.call(self.raw, self.out, "participant", *usual, *confounds, *flags)

    def group(self, *flags):
        return self.call(
            self.raw, self.out, "group", "--derivatives", self.prepared, "--prior=flat", "--nprocs=1", *flags
        )

    def effect(self, start, contrast):
        (path,) = self.out.rglob(f"{start}*desc-unshrunk_contrast-{contrast}_stat-effect_statmap.nii.gz")
        return nib.load(path).get_fdata().mean()

    def remedy(self, message, flag):
        """The arguments that a message spells out for a flag. A filter file is written as the message shows it."""
        if flag == "--bids-filter-file":
            return [flag, save(self.top / "filter.json", re.search(r'\{"bold": \{.*?\}\}', message)[0])]
        return [flag, shlex.split(re.search(rf"{flag} ('[^']+'|[^\s,]+?(?=[.,]?(\s|$)))", message)[1])[0]]
