"""Unified segmentation and normalisation (Ashburner and Friston 2005, NeuroImage 26:839)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec, voxel_sizes

from bidsbayes.anat.coregistration import Coregistration, coregister
from bidsbayes.anat.coverage import Coverage, exposed_white_matter
from bidsbayes.anat.head_model import HeadModel, classify, fit_head
from bidsbayes.anat.labels import OTHER, filled, largest_part, likeliest, smooth_labels
from bidsbayes.anat.mixture import bins_of
from bidsbayes.anat.template import CSF, GM, TEMPLATE_CODE, TISSUES, WM, Template
from bidsbayes.anat.volume import Volume, grid_points, transformed
from bidsbayes.anat.warp import Warp
from bidsbayes.compute.threads import blocks, serial_blas, thread_map
from bidsbayes.geometry import MaskedGrid
from bidsbayes.inputs.choices import MAX_GRID_VOXELS
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import ImageLike, load_image, opened

_COARSEST_MM = 5.5


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A head's tissues, on the grid of its T1w.

    Attributes
    ----------
    tissues : Volume
        The probabilities of GM, WM and CSF.
    t2w : Coregistration or None
        How the T2w was registered to the T1w, if one was given.
    """

    t1w: Volume
    grid: MaskedGrid
    tissues: Volume
    head: HeadModel
    template: Template
    t2w: Coregistration | None = None

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        volumes = ", ".join(f"{name} {size:.0f} ml" for name, size in self.volumes.items())
        return f"<Segmentation | {volumes}{' (partial)' if self.coverage.partial else ''}, {state}>"

    @cached_property
    def coverage(self) -> Coverage:
        """How much of the brain is outside the image, cut away or lost to a lesion."""
        return replace(self.head.coverage, exposed_cm2=exposed_white_matter(self.t1w, self.tissues))

    @property
    def failures(self) -> list[str]:
        """A sentence for each check that failed. There are none unless ``strict`` was off."""
        failures = list(self.head.failures)
        if self.t2w and self.t2w.verdict == "failed":
            failures.append(self.t2w.describe("T2w"))
        return failures

    @property
    def warnings(self) -> list[str]:
        """A sentence for each reason to look at a result that is valid."""
        warnings = self.coverage.warnings
        if not self.converged:
            warnings.append("The segmentation had not settled.")
        if self.t2w and self.t2w.verdict == "doubtful":
            warnings.append(self.t2w.describe("T2w"))
        return warnings

    @property
    def converged(self) -> bool:
        """Whether the fit had settled."""
        return self.head.converged

    @property
    def warp(self) -> Warp:
        """The map between the T1w and the template, in both directions."""
        return self.head.warp

    @property
    def probabilities(self) -> dict[str, Nifti1Image]:
        """The posterior probability of ``"GM"``, ``"WM"`` and ``"CSF"``."""
        return {name: self.grid.placed(self.tissues.values[..., index]) for index, name in enumerate(TISSUES)}

    @cached_property
    def labels(self) -> Nifti1Image:
        """The likeliest class: 1 GM, 2 WM, 3 CSF, and 0 for anything else."""
        return self.grid.placed(likeliest(self.tissues.values))

    @cached_property
    def brain_mask(self) -> Nifti1Image:
        """Grey and white matter, with the ventricles and the sulci that they enclose."""
        labels = np.asarray(self.labels.dataobj)
        matter = self.tissues.like((labels == GM + 1) | (labels == WM + 1))
        deep = self.tissues.like(labels > 0).smoothed(5).values[..., 0] > 0.9
        return self.grid.placed(filled(deep | (matter.smoothed(1.5).values[..., 0] > 0.3)).astype(np.uint8))

    @cached_property
    def bias_field(self) -> Nifti1Image:
        """The field that multiplied the T1w. It is about one in the brain."""
        field = self.head.log_gain
        matrix = self.warp.matrix @ self.t1w.affine
        slabs = [
            field.at(grid_points((1, *self.t1w.shape[1:]), matrix @ from_matvec(np.eye(3), [index, 0, 0])))[:, 0]
            for index in range(self.t1w.shape[0])
        ]
        log_gain = np.reshape(slabs, self.t1w.shape)
        return self.grid.placed(np.exp(log_gain[self.tissues.values[..., WM] > 0.5].mean() - log_gain))

    @property
    def corrected(self) -> Nifti1Image:
        """The T1w, divided by its bias field."""
        return self.grid.placed(self.t1w.values[..., 0] / self.bias_field.dataobj)

    @property
    def volumes(self) -> dict[str, float]:
        """Each tissue's expected volume, in millilitres. They are of part of a brain if ``coverage.partial``."""
        totals = (
            self.tissues.values.sum(axis=0).sum(axis=(0, 1), dtype=float) * abs(np.linalg.det(self.t1w.affine)) / 1000
        )
        return dict(zip(TISSUES, totals.tolist(), strict=True))

    @cached_property
    def sources(self) -> Volume:
        """For each voxel of the template's 2 mm grid, the point of the T1w that it comes from."""
        prior = self.template.prior
        return prior.like(self.warp.to_subject(prior.points))

    def normalised(self, image: ImageLike) -> Nifti1Image:
        """An image that is aligned with the T1w, on the template's 2 mm grid. It is zero past the image's edges."""
        volume = Volume.from_image(load_image(image, "What is normalised"))
        sources = self.sources
        values = volume.smoothed(0.5).at(sources.flat)[:, 0] * volume.nearest(sources.flat)[1]
        return MaskedGrid(np.ones(sources.shape, bool), sources.affine, TEMPLATE_CODE).image(values)


def segment(
    t1w: ImageLike,
    t2w: ImageLike | None = None,
    *,
    template: Template | None = None,
    strict: bool = True,
    n_threads: int | None = None,
) -> Segmentation:
    """Fit a mixture of Gaussians, a bias field, deformed tissue priors and a Markov random field to a head.

    Parameters
    ----------
    t1w : Nifti1Image or path
        A 3D image in any orientation, whole or skull-stripped. It may lack part of the brain, or have a lesion.
    t2w : Nifti1Image or path or None
        The same head's T2w, on any grid, as a second channel. It is registered to the T1w.
    template : Template or None
        The tissue priors (default: ICBM152 2009a, as nilearn ships it).
    strict : bool
        If false, an alignment that fails its checks is returned, and the result's ``failures`` say why.
    n_threads : int or None
        The default is every core that the process may use.

    Returns
    -------
    Segmentation
        The tissues, the bias field and the warp to the template.

    Raises
    ------
    InputError
        If the head cannot be aligned.

    Examples
    --------
    >>> head = segment("sub-01_T1w.nii.gz")
    >>> head.probabilities["GM"].to_filename("grey.nii.gz")
    """
    with opened(t1w, "The T1w") as image:
        grid = MaskedGrid.from_image(image)
        channels = [_checked(image, "T1w")]
    second = None
    if t2w is not None:
        with opened(t2w, "The T2w") as image:
            second = _checked(image, "T2w")
    with serial_blas():
        template = template or Template.default()
        head = fit_head(channels, template, n_threads, strict=strict)
        tissues = _classify_voxels(channels, head, template, n_threads)
        placed = None
        if second is not None:
            placed = coregister(second, with_remainder(tissues))
            if strict:
                placed.check("T2w")
            channels.append(Volume(second.values, placed.matrix @ second.affine))
            if not channels[1].nearest(tissues.points[tissues.flat[:, GM] > 0.5][::50])[1].mean() > 0.995:
                raise InputError("The T2w does not cover the whole brain. Leave it out.")
            head = fit_head(channels, template, n_threads, strict=strict)
            tissues = _classify_voxels(channels, head, template, n_threads)
    return Segmentation(channels[0], grid, tissues, head, template, placed)


def with_remainder(tissues: Volume) -> Volume:
    """Tissue probabilities on a grid of about 1.5 mm, with a last class for all else, to register other images to."""
    coarse = tissues.smoothed(0.8, 1.5)
    return coarse.like(np.column_stack([coarse.flat, 1 - coarse.flat @ np.ones(len(TISSUES), np.float32)]).clip(1e-3))


def _checked(image: Nifti1Image, kind: str) -> Volume:
    sizes = voxel_sizes(image.affine)
    if len(image.shape) < 3 or np.prod(image.shape[3:]) != 1 or np.prod(image.shape, dtype=float) > MAX_GRID_VOXELS:
        raise InputError(f"The {kind} must be one volume of at most {MAX_GRID_VOXELS:,} voxels, not {image.shape}.")
    if sizes.max() > _COARSEST_MM or (sizes * image.shape[:3]).min() < 80:
        raise InputError(
            f"The {kind} has {image.shape[:3]} voxels of {sizes.round(3).tolist()} mm. It must cover the whole brain, "
            f"with voxels of at most {_COARSEST_MM} mm."
        )
    volume = Volume.from_image(image)
    np.maximum(volume.values, 0, out=volume.values)
    if not np.ptp(volume.values) > 0:
        raise InputError(f"The {kind} is blank: it has no two positive values that differ.")
    return volume


def _classify_voxels(channels: list[Volume], head: HeadModel, template: Template, n_threads: int | None) -> Volume:
    """The probabilities of GM, WM and CSF. Only the box that could hold brain is visited."""
    image = channels[0]
    prior = template.prior
    possible = prior.points[prior.flat[:, : CSF + 1].sum(axis=1) > 0.02][::7]
    voxels = transformed(np.linalg.inv(image.affine), head.warp.to_subject(possible))
    low = np.clip(voxels.min(axis=0) - 2, 0, np.subtract(image.shape, 1)).astype(int)
    high = np.clip(voxels.max(axis=0) + 3, low + 1, image.shape).astype(int)
    local = np.empty((*(high - low), OTHER + 1), np.float32)

    def classify_slab(rows: slice) -> None:
        shape = local[rows].shape[:3]
        points = grid_points(shape, image.affine @ from_matvec(np.eye(3), np.add(low, (rows.start, 0, 0))))
        raw = np.hstack(
            [
                image.values[low[0] :, low[1] : high[1], low[2] : high[2]][rows].reshape(-1, 1),
                *(channel.at(points) for channel in channels[1:]),
            ]
        )
        bins = bins_of(raw * np.exp(head.log_gain.at(transformed(head.warp.matrix, points))))
        posterior = classify(head.mixture.table, bins, prior.at(head.warp.to_template(points)))[0]
        posterior[:, OTHER] += posterior[:, OTHER + 1] + posterior[:, OTHER + 2]
        local[rows] = posterior[:, : OTHER + 1].reshape(*shape, -1)

    thread_map(classify_slab, blocks(len(local), 4), n_threads)
    posterior = smooth_labels(local, voxel_sizes(image.affine), n_threads)
    # Marrow, muscle and the eyes can look like brain, but are not joined to it.
    matter = posterior[..., GM] + posterior[..., WM] > 0.5
    posterior[matter & ~largest_part(matter)] = 0
    tissues = np.zeros((*image.shape, len(TISSUES)), np.float32)
    tissues[tuple(map(slice, low, high, strict=True))] = posterior[..., :OTHER]
    return Volume(tissues, image.affine)
