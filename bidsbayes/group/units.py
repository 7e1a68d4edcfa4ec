"""Whether subjects' maps can be in one unit."""

from collections.abc import Sequence

import numpy as np

from bidsbayes.group.stack import Stack
from bidsbayes.inputs.errors import listing

# People's noise differs by a factor of two or three. Programs' scalings differ by ten or a hundred.
MOST_SCALE_RATIO = 8.0
_VOXELS_JUDGED = 20_000


def unlike_units(stack: Stack, names: Sequence[str]) -> str | None:
    """Sentences that name the largest and the smallest maps, if their sizes are too far apart for one unit."""
    step = 1 + stack.grid.size // _VOXELS_JUDGED
    measure = "absolute effects" if stack.variances is None else "standard errors"
    sizes = np.abs(stack.effects[:, ::step]) if stack.variances is None else np.sqrt(stack.variances[:, ::step])
    known = ((name, row[row > 0]) for name, row in zip(names, sizes, strict=True))
    scales = sorted((float(np.median(row)), name) for name, row in known if len(row))
    if len(scales) < 2 or (ratio := scales[-1][0] / scales[0][0]) <= MOST_SCALE_RATIO:
        return None
    gap = 1 + int(np.argmax(np.diff(np.log([scale for scale, _ in scales]))))
    small, large = (
        listing((f"{name} ({scale:.3g})" for scale, name in part), 12)
        for part in (scales[:gap], scales[: gap - 1 : -1])
    )
    return (
        f"The maps seem to be in different units: their median {measure} differ {ratio:.0f}-fold. "
        f"The small ones are {small}. The large ones are {large}."
    )
