"""Subjects' maps on one grid."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bidsbayes.compute.threads import thread_map
from bidsbayes.geometry import Domain
from bidsbayes.geometry.of_images import require_same_places
from bidsbayes.inputs.choices import MAX_SERIES_VALUES
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import Image, ImageLike, count_maps, load_image, map_shape, opened

# An effect and its variance, if there is one, as (N,) values that are NaN where there are no data.
Pair = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True, eq=False)
class Stack:
    """``(n, N)`` effects, which are NaN where a subject has no data, and their variances if those are known."""

    grid: Domain
    effects: np.ndarray
    variances: np.ndarray | None

    def __repr__(self) -> str:
        return f"<Stack | {len(self.effects):,} subjects, {self.grid.size:,} voxels>"


def on_grid(grid: Domain, effect: Image, variance: Image | None) -> Pair:
    """A subject's maps on a grid. A variance that is not positive or, without one, an effect of zero is missing."""
    images = [effect] if variance is None else [effect, variance]
    if any(
        count_maps(image) != 1 or len(image.shape) < (2 if isinstance(image, DenseImage) else 3) for image in images
    ):
        raise InputError("Each effect and variance must be one 3D image.")
    if variance is not None:
        require_same_places(effect, variance, "An effect and its variance")
    maps = [np.asarray(image.dataobj, np.float32).reshape(map_shape(effect)) for image in images]
    known = np.isfinite(maps[0]) & (maps[0] != 0 if variance is None else np.isfinite(maps[1]) & (maps[1] > 0))
    maps = grid.interpolate(effect, maps, known)
    return maps[0], None if variance is None else maps[1]


def read_on_grid(grid: Domain, effect: ImageLike, variance: ImageLike | None) -> Pair:
    """``on_grid``, for images or their files."""
    variance_image = None if variance is None else load_image(variance, "A variance", dense=True)
    with opened(effect, "An effect", dense=True) as effect_image:
        return on_grid(grid, effect_image, variance_image)


def stack_maps(grid: Domain, readers: Sequence[Callable[[], Pair]], fewest: int, n_threads: int | None) -> Stack:
    """``gather_maps``, for effects and their variances."""
    grid, arrays = gather_maps(grid, readers, fewest, n_threads)
    return Stack(grid, arrays[0], arrays[1] if len(arrays) > 1 else None)


def gather_maps(
    grid: Domain, readers: Sequence[Callable[[], Iterable[np.ndarray | None]]], fewest: int, n_threads: int | None
) -> tuple[Domain, np.ndarray]:
    """Read each subject's K maps once. Gives the voxels that ``fewest`` subjects have, and ``(K, n, N)`` values."""

    def read(reader: Callable[[], Iterable[np.ndarray | None]]) -> list[np.ndarray]:
        maps = [values for values in reader() if values is not None]
        known = np.isfinite(maps[0])
        if known.sum() * len(readers) > MAX_SERIES_VALUES:
            raise InputError(f"Voxels times subjects is past the limit of {MAX_SERIES_VALUES:,}. Use a tighter mask.")
        return [np.packbits(known), *(values[known] for values in maps)]

    def unpack(bits: np.ndarray) -> np.ndarray:
        return np.unpackbits(bits, count=len(counts)).view(bool)

    subjects = thread_map(read, readers, n_threads)
    counts = np.zeros(grid.size, np.int32)
    for bits, *_ in subjects:
        counts += unpack(bits)
    kept = counts >= fewest
    if not kept.any():
        raise InputError(f"No voxel has data from {fewest} subjects. Check their maps, and that they share a template.")
    arrays = np.empty((len(subjects[0]) - 1, len(subjects), int(kept.sum())), np.float32)
    for index, parts in enumerate(subjects):
        known = unpack(parts[0])
        arrays[:, index] = np.nan
        for array, values in zip(arrays, parts[1:], strict=True):
            array[index, known[kept]] = values[kept[known]]
        parts.clear()
    return grid.restricted(kept), arrays
