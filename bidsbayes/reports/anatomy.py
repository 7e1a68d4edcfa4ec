"""The sections of a report on segmentation and preprocessing, made from saved results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes

from bidsbayes.anat.volume import Volume
from bidsbayes.inputs.confounds import MOTION
from bidsbayes.inputs.text import read_json
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_volume
from bidsbayes.io.names import entities_of, stem_of
from bidsbayes.io.results import AnatomyFolder
from bidsbayes.reports.canvas import WIDTH_INCHES, Picture, to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.page import drawing, write_page

# The axis of each slice, and how far along the brain it is.
_CUTS = ((2, 0.3), (2, 0.55), (2, 0.78), (1, 0.42), (0, 0.56))
_GREY, _WHITE = "#ff5c4d", "#1f6fff"


def outline_figure(
    image: Nifti1Image, brain: Nifti1Image, outlines: Mapping[str, Nifti1Image], colours: str = "gray"
) -> Picture:
    """Slices through the box that holds ``brain``, so that no face is shown, with each outline's 0.5 contour."""
    image = nib.as_closest_canonical(image)
    volume, sizes = Volume.of(image), voxel_sizes(image.affine)
    mask = np.asarray(nib.as_closest_canonical(brain).dataobj) > 0
    ends = [np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))[[0, -1]] for axis in range(3)]
    box = tuple(
        slice(max(low - int(6 / size), 0), high + 1 + int(6 / size))
        for (low, high), size in zip(ends, sizes, strict=True)
    )
    values, inside = volume.values[..., 0][box], volume.values[..., 0][mask][::7]
    limits = (
        (0, 1.25 * np.percentile(inside, 99)) if colours == "gray" else 1 + np.abs(inside - 1).max() * np.array([-1, 1])
    )
    contours = {colour: Volume.of(outline) for colour, outline in outlines.items()}
    spans = np.array([np.delete(values.shape * sizes, axis) for axis, _ in _CUTS])

    figure = Figure(figsize=(WIDTH_INCHES, WIDTH_INCHES * spans[:, 1].max() / spans[:, 0].sum()), facecolor="black")
    layout = {"left": 0, "right": 1 if colours == "gray" else 0.92, "bottom": 0, "top": 1, "wspace": 0}
    for axes, (axis, place) in zip(
        figure.subplots(1, len(_CUTS), width_ratios=spans[:, 0].tolist(), gridspec_kw=layout), _CUTS, strict=True
    ):
        index, (across, up) = int(place * values.shape[axis]), np.delete(sizes, axis)
        drawn = axes.imshow(
            values.take(index, axis).T, colours, vmin=limits[0], vmax=limits[1], origin="lower", aspect=up / across
        )
        voxels = np.stack(
            np.meshgrid(
                *(
                    np.arange(n) + part.start if k != axis else [index + part.start]
                    for k, (n, part) in enumerate(zip(values.shape, box, strict=True))
                ),
                indexing="ij",
            ),
            axis=3,
        ).take(0, axis)
        for colour, contour in contours.items():
            levels = contour.at(nib.affines.apply_affine(image.affine, voxels).reshape(-1, 3)).reshape(voxels.shape[:2])
            if min(levels.shape) > 1:
                axes.contour(levels.T, [0.5], colors=colour, linewidths=0.6)
        axes.set_axis_off()
    figure.text(0.004, 0.03, "L", color="white")
    if colours != "gray":
        figure.colorbar(drawn, cax=figure.add_axes((0.935, 0.1, 0.01, 0.8))).ax.tick_params(colors="white")
    return to_picture(figure)


def motion_figure(confounds: pd.DataFrame) -> Picture:
    """Translations, rotations and framewise displacement, scan by scan."""
    figure = Figure(figsize=(WIDTH_INCHES, 2))
    panels = figure.subplots(1, 3, gridspec_kw={"left": 0.06, "right": 0.99, "bottom": 0.2, "top": 0.86, "wspace": 0.2})
    curves = (
        confounds[list(MOTION[:3])],
        np.degrees(confounds[list(MOTION[3:])]),
        confounds[["framewise_displacement"]],
    )
    for axes, values, title in zip(
        panels, curves, ("Translation (mm)", "Rotation (degrees)", "Displacement (mm)"), strict=True
    ):
        axes.plot(np.arange(1, len(values) + 1), values, lw=1)
        axes.set(title=title, xlabel="Scan")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].legend(list("xyz"), ncols=3, frameon=False, fontsize=8)
    return to_picture(figure)


def anatomy_section(saved: AnatomyFolder) -> dict[str, Any]:
    """What the ``anatomy`` macro shows. Call it inside ``drawing``."""
    record = saved.record()
    files = saved.files(record["Template"])
    image = {
        name: read_volume(files[name])
        for name in ("T1w", "mask", "bias", "GM", "WM", "template_T1w", "template_GM", "prior_WM")
    }
    methods = (
        f"The T1w{' and T2w were' if record['UsedT2w'] else ' was'} segmented, corrected for bias and normalised to "
        f"{record['Template']} (Fonov et al. 2011) with bidsbayes {record['SoftwareVersion']}, by one generative model "
        "with a Markov random field on the labels (after Ashburner and Friston 2005)."
    )
    methods = (
        methods if record["Template"].startswith("MNI152NLin2009") else methods.replace(" (Fonov et al. 2011)", "")
    )
    return {
        "title": saved.stem,
        "record": record,
        "volumes": load_table(files["volumes"], text=["tissue"]).to_dict("records"),
        "tissues": outline_figure(image["T1w"], image["mask"], {_GREY: image["GM"], _WHITE: image["WM"]}),
        "bias": outline_figure(image["bias"], image["mask"], {"black": image["mask"]}, "RdBu_r"),
        "normalised": outline_figure(
            image["template_T1w"], _above_half(image["template_GM"]), {_WHITE: image["prior_WM"]}
        ),
        "methods": methods,
        "references": references(methods),
    }


def preprocessing_sections(folder: Path, heads: Sequence[AnatomyFolder]) -> list[dict[str, Any]]:
    """One section for each run that was preprocessed in a subject's folder."""
    sections = []
    for path in sorted(folder.glob("**/sub-*_desc-preproc_bold.json")):
        sidecar, entities = read_json(path), entities_of(path)
        source = stem_of({key: value for key, value in entities.items() if key not in ("space", "desc")})
        mean = read_volume(path.with_name(path.name.replace("desc-preproc_bold.json", "boldref.nii.gz")))
        head = next((head for head in heads if head.stem == sidecar.get("Anatomy")), None)
        outlines = {_WHITE: read_volume(head.files(entities["space"])["template_WM"])} if head else {}
        confounds = load_table(path.with_name(f"{source}_desc-confounds_timeseries.tsv"))
        pictures = {"registration": outline_figure(mean, mean, outlines), "motion": motion_figure(confounds)}
        sections.append({"title": source, "sidecar": sidecar, "space": entities.get("space"), **pictures})
    return sections


def _above_half(image: Nifti1Image) -> Nifti1Image:
    return Nifti1Image((np.asarray(image.dataobj) > 0.5).astype(np.uint8), image.affine)


def write_anatomy_report(saved: AnatomyFolder) -> Path:
    """A page for a head that was segmented on its own."""
    with drawing():
        heads = [anatomy_section(saved)]
    return write_page(saved.out_dir / f"{saved.stem}_T1w.html", "anatomy.html", heading=saved.stem, heads=heads)
