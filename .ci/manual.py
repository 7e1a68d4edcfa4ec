"""Run the commands and examples of the README and the manual. Usage: python .ci/manual.py [PAGE ...]

Each page runs in a folder of its own, which holds a small study under the names that the pages use. Shell blocks run in
order, and so do Python blocks, which share their variables. A comment on the line above a block may say
``<!-- save as NAME -->``, or ``<!-- checked by FILE -->`` if it needs what only that file sets up.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np

from bidsbayes.analyses.demo import write_demo_head, write_demo_study
from bidsbayes.cli.app import main
from bidsbayes.compute.threads import thread_map
from bidsbayes.geometry import MaskedGrid
from bidsbayes.simulate.group import random_atlas

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:<!-- (save as|checked by) (\S+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def prepare(folder: Path) -> None:
    """A raw data set, fMRIPrep's output for it, results, an atlas, and the checkout's worked studies."""
    write_demo_study(study := folder / "FMRIPREP_DIR", n_subjects=12, n_runs=1, voxel_size=10)
    shutil.move(write_demo_head(study), folder)
    shutil.copytree(study, raw := folder / "BIDS_DIR", ignore=shutil.ignore_patterns("*desc-*"))
    (raw / "dataset_description.json").write_text('{"Name": "raw", "BIDSVersion": "1.10.0"}')
    for events in study.rglob("*_events.tsv"):
        events.unlink()
    shutil.copy(study / "code/streams.toml", folder)
    options = ["--derivatives", study, "--contrast=faces=face-house", "--dcm", folder / "streams.toml"]
    if main([*map(str, [raw, folder / "OUT_DIR", "participant", *options])]):
        sys.exit("The study for the manual could not be analysed.")
    mask = nib.load(next(study.rglob("*_mask.nii.gz")))
    grid = MaskedGrid.from_image(mask, mask)
    grid.image(random_atlas(grid, 12, np.random.default_rng(0))).to_filename(folder / "atlas.nii.gz")
    for name in ("dcm", "workflows"):
        shutil.copytree(ROOT / name, folder / name)


def check(page: Path, prepared: Path) -> str:
    """What went wrong on a page, if anything."""
    with TemporaryDirectory() as temporary:
        folder, steps, program = shutil.copytree(prepared, Path(temporary, "page")), [], []
        for mark, name, language, code in BLOCK.findall(page.read_text()):
            if mark == "save as":
                (folder / name).write_text(code)
            elif mark and not (ROOT / name).is_file():
                return f"{page}: there is no {name}."
            elif not mark and language == "sh":
                steps.append(["bash", "-euo", "pipefail", "-c", code])
            elif not mark and language == "python":
                program.append(code)
        for step in [*steps, [sys.executable, "-c", "\n".join(program)]]:
            if (done := subprocess.run(step, cwd=folder, capture_output=True, text=True)).returncode:
                return f"{page}:\n{step[-1]}\n{done.stderr[-2000:]}"
    return ""


if __name__ == "__main__":
    pages = [*map(Path, sys.argv[1:])] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    with TemporaryDirectory() as prepared:
        prepare(Path(prepared))
        sys.exit("\n\n".join(filter(None, thread_map(lambda page: check(page, Path(prepared)), pages, None))) or 0)
