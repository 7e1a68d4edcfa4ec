"""What the benchmarks share: the real data, clocks, and tables."""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel import Nifti1Image

from bidsbayes.geometry import MaskedGrid

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def show(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Print one table."""
    print(f"\n{title}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:.4g}'.format)}", flush=True)


def seconds(job: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter) -> float:
    """The median time of a job, after one run that warms it up."""
    times = []
    for _ in range(repeats + 1):
        start = clock()
        job()
        times.append(clock() - start)
    return float(np.median(times[1:]))


def command(name: str, *arguments: object, environment: Mapping[str, str] | None = None) -> dict[str, float]:
    """Run one of the installed commands, and measure it."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [Path(sys.executable).with_name(name), *map(str, arguments)],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{name} {arguments} failed.")
    return {
        "seconds": time.perf_counter() - start,
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "peak GB": usage.ru_maxrss / 2**20,
    }


def ball(side: int, size: float) -> MaskedGrid:
    """A round mask, of voxels of this size in mm."""
    return MaskedGrid(
        np.linalg.norm(np.indices((side,) * 3) - (side - 1) / 2, axis=0) < side / 2, np.diag([size] * 3 + [1])
    )


def in_memory(path: Path) -> Nifti1Image:
    """An image that no longer costs a read."""
    image = nib.load(path)
    return Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)


def nilearn_maps(
    bold: Nifti1Image, design: pd.DataFrame, mask: Nifti1Image, fwhm: float, names: Sequence[str]
) -> list[dict[str, Nifti1Image]]:
    """nilearn's smoothed AR(1) fit, and each named column's maps."""
    from nilearn.glm.first_level import FirstLevelModel

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = FirstLevelModel(mask_img=mask, smoothing_fwhm=fwhm, signal_scaling=False)
        model.fit(bold, design_matrices=design)
        return [model.compute_contrast(name, output_type="all") for name in names]
