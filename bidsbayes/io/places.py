"""A user's mask and regions: from the options' files, and as they are saved beside a contrast."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from bidsbayes.geometry import Domain, Parcels
from bidsbayes.geometry.labels import Labels
from bidsbayes.geometry.selection import ChosenPlaces
from bidsbayes.inputs.dense import hemisphere_files
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.model import NO_MASK, RegionSettings
from bidsbayes.inputs.regions import names_file, places_in, regions_of_interest
from bidsbayes.io.arrays import open_arrays, save_arrays
from bidsbayes.io.atlases import read_atlas, require_space
from bidsbayes.io.images import read_map

_FEWEST_MASKED = 8


def _masks(settings: RegionSettings) -> list[Path]:
    masks = [region.image for region in regions_of_interest(settings.roi) if region.image]
    return masks if settings.mask in (None, NO_MASK) else [*masks, Path(str(settings.mask))]


def _atlases(settings: RegionSettings) -> list[Path]:
    return [Path(name) for name in (settings.atlas, settings.labels) if name]


def region_files(settings: RegionSettings) -> list[Path]:
    """Every file that these options read."""
    atlases = _atlases(settings)
    atlases = [
        one for path in atlases for one in (hemisphere_files(path).values() if path.suffix == ".gii" else [path])
    ]
    return [*_masks(settings), *atlases, *filter(Path.is_file, map(names_file, atlases))]


def check_regions(settings: RegionSettings, space: str | None) -> None:
    """Refuse a file that is missing, empty, or named for another space."""
    for path in _masks(settings):
        if not np.any(np.asarray(read_map(path).dataobj) > 0):
            raise InputError(f"The mask {path} is empty. It needs positive values in its region.")
        require_space(path, space, "mask")
    for path in _atlases(settings):
        read_atlas(path, space)


def read_labels(settings: RegionSettings, domain: Domain) -> Labels | None:
    """Those of ``--labels``."""
    if not settings.labels:
        return None
    atlas = read_atlas(Path(settings.labels), None)
    return Labels(atlas.image, atlas.names, atlas.file.name).on(domain)


def choose_places(settings: RegionSettings, domain: Domain, earlier: ChosenPlaces | None = None) -> ChosenPlaces:
    """Place the options on a domain. A mask or an atlas replaces the ``earlier`` one, and regions join those."""
    chosen = earlier or ChosenPlaces()
    if settings.mask == NO_MASK:
        chosen = replace(chosen, mask=None, mask_name="")
    elif settings.mask:
        chosen = replace(
            chosen, mask=np.flatnonzero(in_mask(settings.mask, domain)), mask_name=Path(settings.mask).name
        )
    rois = {region.name: np.flatnonzero(region.places(domain)) for region in regions_of_interest(settings.roi)}
    chosen = replace(chosen, rois={**chosen.rois, **rois})
    if not settings.atlas:
        return chosen
    atlas = read_atlas(Path(settings.atlas), None)
    with error_context(atlas.file):
        parcels = Parcels.from_atlas(domain, atlas.image, atlas.names)
    if not parcels.labels:
        raise InputError(f"No region of {atlas.file} holds a voxel of the maps. Check that it is in their space.")
    # Some atlases give a region one name on both sides.
    uses = Counter(atlas.names.values())
    names = [
        f"{name} ({label})" if uses[name] > 1 else name
        for label, name in zip(parcels.labels, parcels.names, strict=True)
    ]
    return replace(
        chosen, parcels=dict(zip(names, np.split(parcels.order, np.cumsum(parcels.sizes)[:-1]), strict=True))
    )


def in_mask(mask: str | Path, domain: Domain) -> np.ndarray:
    """Which ``(N,)`` places an analysis keeps."""
    inside = places_in(mask, domain)
    if inside.sum() < _FEWEST_MASKED:
        raise InputError(
            f"The mask {mask} holds {inside.sum()} of the data's voxels, and a map needs {_FEWEST_MASKED}. Check that "
            "it is in their space. For the mean of a small region, use --roi."
        )
    return inside


def save_places(path: Path, chosen: ChosenPlaces) -> None:
    """Write an ``.npz`` file."""
    arrays: dict[str, object] = {} if chosen.mask is None else {"mask": chosen.mask, "mask_name": chosen.mask_name}
    for kind, regions in (("rois", chosen.rois), ("parcels", chosen.parcels)):
        arrays[f"{kind}_names"] = np.array(list(regions), str)
        arrays[f"{kind}_ends"] = np.cumsum([len(places) for places in regions.values()], dtype=int)
        arrays[kind] = np.concatenate([[], *regions.values()]).astype(np.int32)
    save_arrays(path, arrays)


def load_places(path: Path) -> ChosenPlaces:
    """What ``save_places`` wrote."""
    with open_arrays(path, "a contrast's regions") as stored:

        def regions(kind: str) -> dict[str, np.ndarray]:
            places = np.split(stored[kind], stored[f"{kind}_ends"])[:-1]
            return dict(zip(stored[f"{kind}_names"].tolist(), places, strict=True))

        return ChosenPlaces(stored.get("mask"), str(stored.get("mask_name", "")), regions("rois"), regions("parcels"))
