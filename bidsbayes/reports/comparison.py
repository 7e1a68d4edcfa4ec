"""The reports' sections on which model explains each voxel."""

from typing import Any

import numpy as np

from bidsbayes.derivatives.folders import EvidenceFolder, FitFolder, SelectionFolder
from bidsbayes.inputs.errors import listing
from bidsbayes.inputs.images import image_like
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_map
from bidsbayes.plotting.group import plot_selection
from bidsbayes.plotting.maps import plot_evidence
from bidsbayes.plotting.slices import Slicer
from bidsbayes.plotting.style import shortened
from bidsbayes.reports.canvas import Picture, to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.strips import strips_of

_MODELS_SHOWN = 6


def evidence_section(saved: EvidenceFolder) -> dict[str, Any]:
    """One subject's totals, and where each model beats the best of the others."""
    record = saved.record()
    labels = {name: model.Label for name, model in record.Models.items()}
    images = [read_map(saved.file("evidence", model=label)) for label in labels.values()]
    maps = np.array([image.dataobj for image in images])
    if saved.file("geometry").is_file():
        slicer = strips_of(saved)
    else:
        underlay = FitFolder(saved.out_dir, {**saved.entities, "model": next(iter(labels.values()))}).file("underlay")
        mask = image_like(images[0], maps.any(axis=0).astype(np.uint8))
        slicer = Slicer(mask, read_map(underlay) if underlay.exists() else mask)

    def picture(values: np.ndarray, title: str) -> Picture:
        return to_picture(plot_evidence(slicer, image_like(images[0], values), record.Probability, title))

    shown = list(labels)[: 1 if len(labels) == 2 else _MODELS_SHOWN]
    pictures = [
        picture(
            maps[index] - np.delete(maps, index, axis=0).max(axis=0),
            f"'{shortened(name)}', beside the best other model",
        )
        for index, name in enumerate(shown)
    ]
    for large, small in record.Nested[:_MODELS_SHOWN]:
        factor = read_map(saved.file("nested", model=labels[large], nested=labels[small])).get_fdata()
        pictures.append(picture(factor, f"what '{shortened(large)}' adds to '{shortened(small)}' (Savage-Dickey)"))
    return {
        "sources": record.Runs,
        "title": ", ".join(f"{key} {value}" for key, value in saved.entities.items() if key != "sub"),
        "models": load_table(saved.file("totals"), text=["model"]).to_dict("records"),
        "redundancy": record.Redundancy,
        "pictures": pictures,
    }


def selection_section(saved: SelectionFolder) -> dict[str, Any]:
    """A group's winning models, their protected exceedance and their frequencies."""
    record = saved.record()
    slicer = strips_of(saved)
    labels = record.Models
    winner = read_map(saved.file("winner"))
    maps = []
    for name, label in list(labels.items())[:_MODELS_SHOWN]:
        for key, title in (("protected_exceedance", "Protected exceedance"), ("expected", "Expected frequency")):
            path = saved.file(key, model=label)
            maps.append((f"{title} of '{shortened(name)}'", read_map(path)))
    if (same := saved.file("same_frequencies")).exists():
        maps.append(("Probability that the sites share their frequencies", read_map(same)))
    n_subjects = len(load_table(saved.file("subjects"), text=["subject", "site"]))
    methods = (
        f"The log evidence maps of {n_subjects} subjects for {len(labels)} models entered random-effects Bayesian "
        f"model selection at each voxel (Stephan et al. 2009; Rosa et al. 2010) in bidsbayes "
        f"{record.SoftwareVersion}, with a "
        f"uniform Dirichlet prior on the models' frequencies and their exact posterior. A model was said to win where "
        f"its protected exceedance probability (Rigoux et al. 2014) was above {record.Probability:g}."
    )
    return {
        "kind": "selection",
        "formula": listing(labels),
        "title": ", ".join(filter(None, (saved.entities.get("task"), "which model?"))),
        "voxels": record.Voxels,
        "models": load_table(saved.file("models"), text=["name"]).astype({"voxels_won": int}).to_dict("records"),
        "picture": to_picture(plot_selection(slicer, saved.domain(), winner, list(labels), record.Probability, maps)),
        "left_out": load_table(saved.file("excluded"), text=["subject", "part", "reason"]).to_dict("records"),
        "methods": methods,
        "references": references(methods),
    }
