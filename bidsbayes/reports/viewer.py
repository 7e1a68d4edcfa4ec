"""What a report's viewer shows. Every class and number is computed here, and templates/viewer.js only draws them."""

import base64
from collections.abc import Sequence
from typing import Any

import nibabel as nib
import numpy as np
from isal import isal_zlib
from matplotlib.colors import to_rgb
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, voxel_sizes

from bidsbayes.derivatives.folders import ContrastsFolder
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.geometry import Domain
from bidsbayes.geometry.labels import Labels
from bidsbayes.glm import VoxelClass
from bidsbayes.glm.ladder import CLASS_STEP, Ladder
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.io.displays import load_display
from bidsbayes.io.images import read_map
from bidsbayes.plotting.cortex import CortexViews
from bidsbayes.plotting.maps import largest_shown
from bidsbayes.plotting.slices import Strips
from bidsbayes.plotting.style import COOL, HATCHING, NEGLIGIBLE, WARM
from bidsbayes.reports.faceless import faceless_underlay

# For all of a page's viewers. Its pictures take about 0.2 MB for each contrast besides.
PAGE_BYTES = 9_000_000
_SHADES = 32
# A code that no ladder has.
_OUTSIDE = 1


def viewer_section(
    saved: ContrastsFolder[Any],
    slicer: Strips,
    sections: Sequence[dict[str, Any]],
    unit: str,
    most_bytes: float = PAGE_BYTES,
) -> dict[str, Any]:
    """What the ``viewer`` macro shows: as many of these contrasts' sections as fit, in their order."""
    grid = saved.domain()
    views, order, centre = _cortex(slicer) if isinstance(slicer, CortexViews) else _planes(saved, grid)
    data: dict[str, Any] = {
        **views,
        **_names(saved.anatomical_labels(), grid, order),
        "unit": unit,
        "outside": _OUTSIDE,
        "classStep": CLASS_STEP,
        "warm": WARM(np.linspace(0, 1, _SHADES), bytes=True)[:, :3].tolist(),
        "cool": COOL(np.linspace(0, 1, _SHADES), bytes=True)[:, :3].tolist(),
        "tint": [round(255 * share) for share in to_rgb(NEGLIGIBLE)],
        "hatching": HATCHING,
        "maps": [],
    }
    labels = {summary.Contrast: label for label, summary in saved.contrasts(None).items()}
    used = _size_of(data)
    for section in sections:
        shown = _map(saved, labels[section["summary"].Contrast], section["summary"], grid, order)
        if (used := used + _size_of(shown)) > most_bytes:
            break
        rows = section["peaks"]["rows"] if section["peaks"] else section.get("clusters")
        point = [rows[0][axis] for axis in "xyz"] if rows else centre
        data["maps"].append(shown | {"id": section["id"], "start": point})
    return {
        "data": data if data["maps"] else None,
        "left_out": [section["summary"].Contrast for section in sections[len(data["maps"]) :]],
    }


def _planes(saved: ContrastsFolder[Any], grid: Domain) -> tuple[dict[str, Any], np.ndarray, list[float]]:
    """A volume's geometry and anatomy, the order in which the page counts its places, and its centre in mm."""
    # The page counts places along axes that run to the right, the front and the top.
    numbers = nib.as_closest_canonical(grid.image(np.arange(1, grid.size + 1), np.int32))
    volume = np.asarray(numbers.dataobj)
    voxels = np.argwhere(volume)
    start = voxels.min(axis=0)
    stop = voxels.max(axis=0) + 1
    box = volume[tuple(map(slice, start, stop, strict=True))]
    order = box[box > 0] - 1
    affine = numbers.affine @ nib.affines.from_matvec(np.eye(3), start)
    underlay = np.asarray(nib.as_closest_canonical(faceless_underlay(saved)).dataobj)
    zoom = np.array(underlay.shape) // volume.shape
    anatomy = underlay[tuple(map(slice, start * zoom, stop * zoom, strict=True))]
    data: dict[str, Any] = {
        "shape": box.shape,
        "sizes": voxel_sizes(affine).tolist(),
        "toMillimetres": affine[:3].tolist(),
        "toVoxels": np.linalg.inv(affine)[:3].tolist(),
        "mask": _packed(box > 0, "u1"),
        "zoom": zoom.tolist(),
        # Fewer greys take less room.
        "anatomy": _packed(anatomy.astype(np.uint8) // 4 * 3, "u1"),
    }
    return data, order, apply_affine(affine, np.array(box.shape) // 2).tolist()


def _cortex(views: CortexViews) -> tuple[dict[str, Any], np.ndarray, list[float]]:
    """The same for a surface, whose geometry is the place that each pixel shows."""
    picture = views.rendering
    positions = views.grid.positions
    data = {
        "picture": picture.places.shape[::-1],
        "places": _packed(picture.places, "<i4"),
        "anatomy": _packed(picture.greys, "u1"),
        "positions": _packed(positions, "<f4"),
        "captions": [[*pixel, caption] for pixel, caption in picture.captions.items()],
    }
    return data, np.arange(len(positions)), positions[len(positions) // 2].tolist()


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(isal_zlib.compress(values.astype(dtype).tobytes(), 2)).decode()


def _size_of(data: dict[str, Any]) -> int:
    return sum(len(value) for value in data.values() if isinstance(value, str))


def _names(labels: Labels | None, grid: Domain, order: np.ndarray) -> dict[str, Any]:
    """The names that occur, and each place's number among them."""
    positions = grid.positions[order]
    found = np.zeros(len(positions), int)
    if labels and isinstance(labels.image, DenseImage):
        found = np.asarray(labels.image.dataobj)[grid.mask][order].astype(int)
    elif labels:
        volume = np.asanyarray(labels.image.dataobj).reshape(labels.image.shape[:3], order="F")
        voxels = np.rint(apply_affine(np.linalg.inv(labels.image.affine), positions)).astype(int)
        inside = ((voxels >= 0) & (voxels < volume.shape)).all(axis=1)
        found[inside] = volume[tuple(voxels[inside].T)]
    present, numbers = np.unique(found, return_inverse=True)
    names = [labels.names.get(label, str(label)) if labels and label else "" for label in present.tolist()]
    return {"names": names, "regions": _packed(numbers, "<u2")}


def _map(saved: ContrastsFolder[Any], label: str, summary: MapSummary, grid: Domain, order: np.ndarray) -> dict:
    def values(key: str) -> np.ndarray:
        image: Nifti1Image = read_map(saved.contrast_file(label, key))
        return np.asarray(image.dataobj)[grid.mask]

    threshold = summary.applied_threshold
    probability = summary.Probability
    # A contrast may have a mask of its own, inside the fit's.
    if summary.Test == "F":
        main = values("log_bayes_factor")
        extra = None
        analysed = main != 0
        ladder = Ladder.from_chances([threshold], probability, [[values("ppm")[analysed]]])
    else:
        main = values("effect")
        extra = np.sqrt(values("variance"))
        classes = values("classes")
        analysed = classes > 0
        path = saved.contrast_file(label, "ladder")
        ladder = load_display(path, Ladder) if saved.has(path) else _single_rung(classes[analysed], summary)
    codes = np.full((len(ladder.thresholds), grid.size), _OUTSIDE, np.uint8)
    codes[:, analysed] = ladder.codes
    own = np.abs(ladder.thresholds - threshold).argmin()
    rung = np.abs(ladder.probabilities - probability).argmin()
    # Two digits of a typical error, as far as 16 bits allow.
    finest = 0.1 if extra is None else np.median(extra[analysed]) / 10
    digits = int(min(np.ceil(-np.log10(finest or 1)), np.floor(np.log10(32767 / (np.abs(main).max() or 1)))))
    kinds, passed = np.divmod(codes[own], CLASS_STEP)
    top = largest_shown(main[analysed & (passed > rung) & (kinds < VoxelClass.NEGLIGIBLE)], threshold)
    return {
        "name": summary.Contrast,
        "test": summary.Test,
        "note": f"The response to one event peaks at {summary.EventPeak:.2g} of the effect."
        if summary.EventPeak
        else "",
        "thresholds": [f"{size:.3g}" for size in ladder.thresholds],
        "probabilities": ladder.probabilities.tolist(),
        "threshold": int(own),
        "rung": int(rung),
        "codes": _packed(codes[:, order], "u1"),
        "digits": digits,
        "top": float(f"{top:.2g}"),
        "values": _packed(np.rint(main[order] * 10.0**digits), "<i2"),
        "errors": None if extra is None else _packed(np.rint(np.minimum(extra[order] * 10.0**digits, 65535)), "<u2"),
    }


def _single_rung(classes: np.ndarray, summary: MapSummary) -> Ladder:
    """What results with no ladder can show."""
    codes = np.where(classes < VoxelClass.UNDECIDED, CLASS_STEP * classes + 1, 0).astype(np.uint8)
    return Ladder(np.array([summary.applied_threshold]), np.array([summary.Probability]), codes[None])
