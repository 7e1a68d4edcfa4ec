"""How long does each part of the brain remember? A simulated study, from files to group maps of the winning model.

Usage: python workflows/memory_span/run.py OUT_DIR [VOXEL_MM [SEED]]

Visual cortex follows an observer with a short memory, and frontal cortex one with a long memory. The two model files
beside this one say so, and would fit a real study of the same task unchanged.
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bidsbayes.analyses.demo import describe_study, write_run
from bidsbayes.cli.app import main as bidsbayes
from bidsbayes.simulate.localiser import template_anatomy
from bidsbayes.simulate.memory import regions, simulate_memory_run

MODELS = sorted(Path(__file__).parent.glob("model-*_smdl.json"))


def main(out_dir: Path, voxel_size: float = 4.0, seed: float = 0) -> None:
    """Simulate twelve subjects, run both levels, and score the maps against the truth."""
    study, results, anatomy = out_dir / "study", out_dir / "results", template_anatomy(voxel_size)
    describe_study(study, "a simulated study of memory span")
    for number, rng in enumerate(np.random.default_rng(int(seed)).spawn(12), start=1):
        write_run(study, f"sub-{number:02}_task-memory", anatomy.grid, simulate_memory_run(anatomy, rng))
    for level in ("participant", "group"):
        if code := bidsbayes([str(study), str(results), level, "--model", *map(str, MODELS)]):
            sys.exit(code)

    heights = regions(anatomy.grid)
    places = {f"{name} region": height > 0.5 for name, height in heights.items()} | {
        "silent": sum(heights.values()) == 0
    }
    table = pd.DataFrame(index=pd.Index(places, name="share of voxels with protected exceedance above 0.95"))
    for name in heights:
        (path,) = results.rglob(f"*model-{name}_stat-protectedExceedance_statmap.nii.gz")
        wins = nib.load(path).get_fdata()[anatomy.grid.mask] > 0.95
        table[name] = [wins[place].mean() for place in places.values()]
    table.to_csv(out_dir / "scores.tsv", sep="\t")
    print(table.round(4))


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), *map(float, sys.argv[2:]))
