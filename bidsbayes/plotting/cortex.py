"""Rows of views of the cortex, beside slices of any subcortical voxels.

The meshes are rendered once, as the place that each pixel shows. Every map is then a lookup.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy import sparse

from bidsbayes.compute.jit import kernel
from bidsbayes.geometry import SurfaceGrid
from bidsbayes.geometry.mesh import Mesh, face_normals
from bidsbayes.inputs.dense import SIDES
from bidsbayes.inputs.images import Image
from bidsbayes.plotting.slices import Row, Strips
from bidsbayes.plotting.style import drawing

Array = np.ndarray

_TILE = (280, 190)
_MARGIN = 5
# The sd of the smoothing that opens the sulci.
_INFLATION_MM = 17.0
_SLICES = (4, 5)
# For each view of a left hemisphere, the world's directions that point right, up and at the viewer.
_VIEWS = {
    "lateral": [[0, -1, 0], [0, 0, 1], [-1, 0, 0]],
    "medial": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    "ventral": [[0, -1, 0], [-1, 0, 0], [0, 0, -1]],
}


@dataclass(frozen=True, eq=False)
class Rendering:
    """For each pixel, the place that it shows or -1, and its grey from 0 to 255; and captions by their pixels."""

    places: Array
    greys: Array
    captions: dict[tuple[int, int], str]


def render(grid: SurfaceGrid) -> Rendering:
    """A row of lateral, medial and ventral views for each hemisphere, inflated, with the sulci dark."""
    width, height = _TILE
    rows = []
    captions = {}
    for line, (side, mesh) in enumerate(grid.meshes.items()):
        points, normals, is_sulcal = _inflated(mesh)
        places = np.append(grid.places_of(side), -1)
        scale = min((width - 2 * _MARGIN) / np.ptp(points[:, 1]), (height - 4 * _MARGIN) / np.ptp(points[:, 2]))
        tiles = []
        for column, (name, directions) in enumerate(_VIEWS.items()):
            # The right hemisphere is mirrored to look like a left one, and then its picture is mirrored back.
            view = np.array(directions) * ([-1, 1, 1] if side == "R" else 1) * [[-1 if side == "R" else 1], [1], [1]]
            pixels = points @ view.T * [scale, -scale, 1] + [width / 2, height / 2 + _MARGIN, 0]
            seen = _nearest_vertices(pixels, mesh.faces, width, height)
            lit = np.where(is_sulcal, 115, 175) * (0.45 + 0.55 * np.abs(normals @ view[2]))
            lit[places[:-1] < 0] *= 0.45
            tiles.append([places[seen], np.append(lit, 0)[seen]])
            captions[column * width + _MARGIN, line * height + 3 * _MARGIN] = f"{SIDES[side]} {name}"
        rows.append(np.concatenate(tiles, axis=2))
    picture = np.concatenate(rows, axis=1) if rows else np.zeros((2, 2 * height, 0))
    if not grid.is_vertex.all():
        captions[picture.shape[2] + _MARGIN, 3 * _MARGIN] = "axial, left on the left"
        picture = np.concatenate([picture, _subcortex(grid, picture.shape[1])], axis=2)
    return Rendering(picture[0].astype(np.int32), picture[1].astype(np.uint8), captions)


def _inflated(mesh: Mesh) -> tuple[Array, Array, Array]:
    """The smoothed vertices about their centre, their unit normals, and which of them lay below that surface."""
    first, second, _ = mesh.edges
    size = len(mesh.areas)
    links = sparse.coo_array((np.ones(len(first), np.float32), (first, second)), (size, size)).tocsr()
    links += links.T + sparse.eye_array(size, dtype=np.float32)
    average = sparse.diags_array(1 / links.sum(axis=1)) @ links
    # A plain step adds a variance of half a vertex's area, and n accelerated ones do the work of n (n + 1) / 3.
    steps = int(np.sqrt(2 * _INFLATION_MM**2 / np.median(mesh.areas))) + 1
    points = mesh.positions
    for _ in range(3):
        earlier = points
        for step in range(steps):
            earlier, points = points, earlier + (4 * step + 2) / (2 * step + 3) * (average @ points - earlier)
    of_faces = face_normals(points, mesh.faces)
    normals = np.column_stack([np.bincount(mesh.faces.ravel(), part.repeat(3), size) for part in of_faces.T])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    heights = np.sum((mesh.positions - points) * normals, axis=1) * np.sign(np.sum((points - centre) * normals))
    return points - centre, normals, heights < np.median(heights)


@kernel
def _nearest_vertices(points: Array, faces: Array, width: int, height: int) -> Array:
    """For each pixel, the nearest corner of the foremost triangle there, or -1. ``points`` are x, y and depth."""
    seen = np.full((height, width), -1)
    depths = np.full((height, width), -1e30)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, bx, by, cx, cy = points[a, 0], points[a, 1], points[b, 0], points[b, 1], points[c, 0], points[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if area == 0:
            continue
        for y in range(max(int(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, height)):
            for x in range(max(int(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, width)):
                of_a = ((bx - x) * (cy - y) - (cx - x) * (by - y)) / area
                of_b = ((cx - x) * (ay - y) - (ax - x) * (cy - y)) / area
                of_c = 1 - of_a - of_b
                depth = of_a * points[a, 2] + of_b * points[b, 2] + of_c * points[c, 2]
                if min(of_a, of_b, of_c) > -1e-9 and depth > depths[y, x]:
                    depths[y, x] = depth
                    seen[y, x] = a if of_a >= max(of_b, of_c) else b if of_b >= of_c else c
    return seen


def _subcortex(grid: SurfaceGrid, height: int) -> Array:
    """``(2, height, width)``: the places and greys of evenly spaced axial slices, from the lowest."""
    places = np.flatnonzero(~grid.is_vertex)
    axis = grid.layout.axis
    size = np.linalg.norm(axis.affine[:3, :3], axis=0).max()
    voxels = np.floor((grid.positions[places] - grid.positions[places].min(axis=0)) / size + 0.5).astype(int)
    volume = np.full(voxels.max(axis=0) + 1, -1)
    volume[tuple(voxels.T)] = places
    chosen = np.linspace(0, volume.shape[2] - 1, np.prod(_SLICES) + 2).round().astype(int)[1:-1]
    tiles = np.pad(volume[:, ::-1, chosen].T, ((0, 0), (1, 1), (1, 1)), constant_values=-1)
    sheet = np.block([list(row) for row in np.split(tiles, _SLICES[0])])
    zoom = (height - 4 * _MARGIN) / len(sheet)
    sheet = sheet[np.ix_(*((np.arange(int(length * zoom)) / zoom).astype(int) for length in sheet.shape))]
    sheet = np.pad(sheet, ((height - len(sheet), 0), (0, 0)), constant_values=-1)
    return np.array([sheet, np.where(sheet >= 0, 140, 0)])


class CortexViews(Strips):
    """Draws maps that share a surface. Every figure has the same views."""

    def __init__(self, grid: SurfaceGrid) -> None:
        self.grid = grid
        self.rendering = render(grid)

    def choose(self, peaks: Sequence[Sequence[float]] = ()) -> list[int]:
        return []

    def _anatomy(self, slices: Sequence[int]) -> tuple[Array, float]:
        height, width = self.rendering.greys.shape
        return self.rendering.greys.astype(np.float32), width / height

    def _pixels(self, image: Image, slices: Sequence[int]) -> Array:
        return np.append(self.grid.nearest(image), np.nan)[self.rendering.places]

    def _label(self, axes: Axes, slices: Sequence[int], width: float) -> None:
        sides = " and (below) the ".join(SIDES[side] for side in self.grid.meshes)
        text = f"Lateral, medial and ventral views of the {sides} hemisphere" if sides else "Axial slices"
        axes.text(0.08, 0.08, text, color="white", fontsize=8)

    @drawing()
    def for_paper(self, row: Row) -> Figure:
        """One map on white, with a caption for each view."""
        anatomy, aspect = self._anatomy([])
        pixels = self._coloured(row, anatomy, [])
        pixels[self.rendering.greys == 0] = 255
        figure = Figure(figsize=(7.2, 6.2 / aspect + 0.5), layout="constrained")
        axes = figure.subplots()
        axes.imshow(pixels)
        axes.set_axis_off()
        axes.set_title(row.title, fontsize=8)
        for (x, y), caption in self.rendering.captions.items():
            axes.text(x, y, caption, fontsize=6.5)
        figure.colorbar(ScalarMappable(Normalize(*row.limits), row.colours), ax=axes, label=row.quantity, shrink=0.8)
        return figure
