"""Whether the checks of preprocessing tell misplaced runs and incomplete T1w images from good ones."""

from collections.abc import Iterator

import nibabel as nib
import numpy as np
from common import DATA, show
from nibabel.affines import from_matvec

from bidsbayes.anat import Segmentation, Template, segment
from bidsbayes.anat.coregistration import Coregistration, coregister, judge
from bidsbayes.anat.segmentation import with_remainder
from bidsbayes.anat.volume import Volume
from bidsbayes.simulate.head import coil_field, with_rician_noise

HEADS = {
    "forrest": "fmri/forrest-objects/sub-02/anat/sub-02_T1w.nii.gz",
    "uih": "t1w/sub-uih_T1w.nii.gz",
    "colin": "t1w/sub-colin_T1w.nii.gz",
}
# Other, GM, WM and CSF in the simulated runs. The second has almost no contrast between grey and white matter.
CONTRASTS = {"uih": (4, 80, 66, 100), "colin": (4, 80, 78, 88)}


def segmented(t1w: Volume, template: Template) -> Segmentation:
    """A head's segmentation."""
    return segment(nib.Nifti1Image(t1w.values[..., 0], t1w.affine), template=template)


def mean_bold(name: str, rng: np.random.Generator) -> Volume:
    """A real run's mean, or one made from SPM's labels, with bias, noise and 2 mm of distortion."""
    if name == "forrest":
        image = nib.load(DATA / "fmri/forrest-objects/sub-02/func/sub-02_task-oneback_bold.nii.gz")
        return Volume(np.mean(image.dataobj[..., 10:14], axis=3), image.affine)
    labels = nib.load(DATA / f"t1w/sub-{name}_desc-spm_dseg.nii.gz")
    clean = Volume(np.take(CONTRASTS[name], labels.get_fdata().astype(int)), labels.affine).smoothed(1.6, 3)
    field = clean.like(rng.normal(size=clean.shape)).smoothed(15).flat
    distorted = clean.at(clean.points + field / field.std() * [0, 2, 0]).reshape(clean.shape)
    return clean.like(with_rician_noise(distorted * coil_field(clean, 0.6, rng), 2, rng))


def placements(bold: Volume, other: Volume, tissues: Volume) -> Iterator[tuple[str, Coregistration]]:
    """The run as it is found, a slab of it, the run moved away, and another person's run."""
    found = coregister(bold, tissues)
    yield "as found", found
    first = bold.shape[2] // 2 - 5
    slab = Volume(bold.values[:, :, first : first + 10], bold.affine @ from_matvec(np.eye(3), [0, 0, first]))
    yield "ten slices", coregister(slab, tissues)
    for name, shift in {"5 mm forward": (0, 5, 0), "20 mm forward": (0, 20, 0), "20 mm down": (0, 0, -20)}.items():
        yield name, judge(bold, tissues, from_matvec(np.eye(3), shift) @ found.matrix, found.information)
    yield "another head", coregister(other, tissues)


def damaged(whole: Segmentation) -> Iterator[dict[str, object]]:
    """What is reported of a head that is whole, has lost its side, or has a lesion 44 mm wide."""
    values = whole.t1w.flat[:, 0]
    there = whole.warp.to_template(whole.t1w.points)
    matter = whole.tissues.flat[:, :2].sum(axis=1)
    fluid = 0.28 * np.median(values[whole.tissues.flat[:, 1] > 0.9])
    changes = {
        "whole": (np.zeros(len(values), bool), 0),
        "cut": (there[:, 0] > 45, 0),
        "lesion": (np.linalg.norm(there - [40, -20, 25], axis=1) < 22, fluid),
    }
    for name, (gone, filling) in changes.items():
        found = segmented(whole.t1w.like(np.where(gone, filling, values)), whole.template) if gone.any() else whole
        rest = (matter > 0.5) & ~gone
        moved = np.linalg.norm(found.warp.to_template(whole.t1w.points[rest]) - there[rest], axis=1)
        yield {
            "T1w": name,
            "lost ml": matter[gone].sum() * abs(np.linalg.det(whole.t1w.affine)) / 1000,
            "unseen ml": found.coverage.unseen_ml,
            "lesion ml": found.coverage.lesion_ml,
            "partial": found.coverage.partial,
            "warp change mm": np.median(moved),
        }


if __name__ == "__main__":
    template, rng = Template.default(), np.random.default_rng(0)
    runs = {name: mean_bold(name, rng) for name in HEADS}
    for name, path in HEADS.items():
        head = segmented(Volume.from_image(nib.load(DATA / path)).smoothed(0.6, 2), template)
        other = runs["uih" if name == "forrest" else "forrest"]
        rows = [
            {"run": case, "match": found.match, "displaced": found.displaced_match, "verdict": found.verdict}
            for case, found in placements(runs[name], other, with_remainder(head.tissues))
        ]
        show(f"Coregistration to {name}", rows)
        show(f"Coverage of {name}", list(damaged(head)))
