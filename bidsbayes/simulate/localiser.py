"""A simulated face and house localiser, on the ICBM152 2009a anatomy that nilearn ships."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from nibabel.processing import resample_from_to

from bidsbayes.geometry import Domain, MaskedGrid
from bidsbayes.glm import make_design
from bidsbayes.simulate.fields import blob, fmri_noise, smooth_noise

SPACE = "MNI152NLin2009aSym"
REPETITION_TIME = 2.0
N_SCANS = 110
_BLOCK_SECONDS = 14.0

# Centres in mm, with their sd in mm and peak in percent signal change.
_VISUAL = [((-14, -94, 0), 9, 1.8), ((16, -92, 0), 9, 1.8)]
_FACE = [((40, -52, -19), 5.5, 1.8), ((-40, -54, -19), 5, 1.2), ((52, -48, 10), 6, 1.0)]
_HOUSE = [((27, -46, -9), 5.5, 1.7), ((-27, -46, -9), 5.5, 1.7)]


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A T1w image, and the grey matter probability of each voxel of a functional grid."""

    t1w: Nifti1Image
    grid: MaskedGrid
    grey_matter: np.ndarray


@dataclass(frozen=True, eq=False)
class SimulatedRun:
    """BOLD series ``(T, N)``, with the tables that fMRIPrep and the experiment would give."""

    series: np.ndarray
    events: pd.DataFrame
    confounds: pd.DataFrame


def template_anatomy(voxel_size: float = 3.0) -> Anatomy:
    """The template (Fonov et al. 2011, NeuroImage 54:313), with its brain on a grid of this voxel size."""
    from nilearn import datasets

    t1w = datasets.load_mni152_template()
    shape = tuple(np.ceil(np.array([156, 192, 156]) / voxel_size).astype(int))
    affine = from_matvec(voxel_size * np.eye(3), [-76.5, -111, -70.5])
    brain, grey = (
        resample_from_to(image, (shape, affine), order=1).get_fdata()
        for image in (t1w, datasets.load_mni152_gm_template())
    )
    mask = brain > 0.2 * brain.max()
    return Anatomy(t1w, MaskedGrid(mask, affine, space_code=4), grey[mask])


def subject_effects(grid: Domain, rng: np.random.Generator, *, selectivity: float = 1.0) -> dict[str, np.ndarray]:
    """Each condition's true map ``(N,)``, with regions that move and scale a little between subjects.

    ``selectivity`` scales the regions that only faces drive.
    """
    shift = rng.normal(0, 1.5, 3)
    gain = rng.normal(1, 0.1)
    visual, face, house = (
        gain * np.sum([peak * blob(grid, centre + shift, sd) for centre, sd, peak in regions], axis=0)
        for regions in (_VISUAL, _FACE, _HOUSE)
    )
    return {"face": visual + selectivity * face, "house": visual + house}


def block_events(conditions: list[str], rng: np.random.Generator) -> pd.DataFrame:
    """Four blocks of each condition."""
    order = rng.permutation(np.repeat(conditions, 4))
    return pd.DataFrame({"onset": 8 + 26.0 * np.arange(len(order)), "duration": _BLOCK_SECONDS, "trial_type": order})


def random_motion(n_scans: int, rng: np.random.Generator) -> pd.DataFrame:
    """A random walk of the head, under fMRIPrep's names."""
    motion = np.cumsum(rng.normal(0, 1, (n_scans, 6)), axis=0) * np.repeat([0.02, 0.0003], 3)
    return pd.DataFrame(motion, columns=[f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"])


def simulate_run(
    anatomy: Anatomy, effects: dict[str, np.ndarray], rng: np.random.Generator, *, noise: float = 1.0
) -> SimulatedRun:
    """Blocks in random order."""
    events = block_events(list(effects), rng)
    regressors = make_design(events, N_SCANS, REPETITION_TIME).matrix[list(effects)].to_numpy()
    return with_noise(anatomy, regressors @ np.array(list(effects.values())), events, rng, noise=noise)


def with_noise(
    anatomy: Anatomy,
    percent: np.ndarray,
    events: pd.DataFrame,
    rng: np.random.Generator,
    *,
    noise: float = 1.0,
    fwhm: float = 1.2,
) -> SimulatedRun:
    """A ``(T, N)`` signal in percent, with drift, motion artefact, and AR(1) noise smoothed by ``fwhm`` voxels."""
    mask = anatomy.grid.mask
    grey = anatomy.grey_matter
    n_scans = len(percent)
    confounds = random_motion(n_scans, rng)
    motion = confounds.to_numpy()
    nuisance = np.column_stack([motion / motion.std(axis=0), np.cos(np.pi * (np.arange(n_scans) + 0.5) / n_scans)])
    percent = percent + 0.2 * nuisance @ smooth_noise(mask, nuisance.shape[1], 4, rng)
    percent += noise * (0.8 + 0.5 * grey) * fmri_noise(mask, n_scans, rng, fwhm=fwhm)
    return SimulatedRun((700 + 300 * grey) * (1 + percent / 100), events, confounds)
