import nibabel as nib
import numpy as np
import pytest
from helpers import box
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bidsbayes.geometry import Parcels, common_grid
from bidsbayes.inputs.errors import InputError


def ragged(rng):
    return box(6, 5, 4).restricted(rng.random(120) < 0.7)


@given(st.integers(0, 10**6))
def test_clusters_are_the_connected_parts_of_the_graph(seed):
    rng = np.random.default_rng(seed)
    domain = ragged(rng)
    selected = rng.random(domain.size) < 0.5
    graph = domain.restricted(selected).graph
    axis, place = np.nonzero(graph.following < graph.size)
    edges = coo_array((np.ones(len(place)), (place, graph.following[axis, place])), (graph.size, graph.size))
    count, parts = connected_components(edges, directed=False)
    clusters = domain.clusters(selected)
    assert not clusters[~selected].any()
    assert len(set(zip(parts, clusters[selected], strict=True))) == count == clusters.max()
    assert domain.cluster_sizes(clusters)["volume_mm3"].sum() == pytest.approx(27 * selected.sum())


def test_a_part_knows_its_places_in_the_whole_and_its_way_to_an_image():
    rng = np.random.default_rng(0)
    whole = ragged(rng)
    keep = rng.random(whole.size) < 0.5
    part = whole.restricted(keep)
    np.testing.assert_array_equal(whole.shared_with(part), keep)
    np.testing.assert_array_equal(part.positions, whole.positions[keep])
    np.testing.assert_array_equal(whole.nearest(part.image(part.positions[:, 0])), keep * whole.positions[:, 0])
    with pytest.raises(InputError, match="These are on different grids"):
        whole.require_aligned(box(6, 5, 4, size=2), "These")


@pytest.mark.parametrize("shift", [0, 1])
def test_interpolation_keeps_a_ramp_and_its_gaps(shift):
    domain = box(6, 5, 4).restricted(np.arange(120) >= 20)
    affine = nib.affines.from_matvec(3 * np.eye(3), [shift, 0, 0])
    ramp = (3 * np.indices((7, 5, 4))[0] + shift).astype(np.float32)
    known = np.indices(ramp.shape)[1] != 2
    (found,) = domain.interpolate(nib.Nifti1Image(ramp, affine), [ramp], known)
    x, y, _ = domain.positions.T
    np.testing.assert_allclose(found, np.where(y == 6, np.nan, x), rtol=1e-5)


def test_the_common_grid_is_the_commonest_and_holds_the_others():
    grid = common_grid([box(4, 4, 4).mask_image(), box(4, 4, 4).mask_image(), box(4, 4, 4, size=5).mask_image()])
    assert repr(grid) == "<MaskedGrid | 216 voxels of 3 x 3 x 3 mm>"


@given(st.integers(0, 10**6))
def test_regional_means_equal_a_loop(seed):
    rng = np.random.default_rng(seed)
    domain = ragged(rng)
    labels = rng.choice([0, 2, 7, 40], domain.size)
    parcels = Parcels.from_atlas(domain, domain.image(labels), {7: "seven"})
    values = rng.normal(size=(3, domain.size))
    assert parcels.names == ("2", "seven", "40")
    expected = np.column_stack([values[:, labels == label].mean(axis=1) for label in (2, 7, 40)])
    np.testing.assert_allclose(parcels.means(values), expected)
    np.testing.assert_array_equal(domain.nearest(parcels.image(np.array(parcels.labels))), labels)


def test_restricted_parcels_drop_small_regions_and_keep_their_names():
    parcels = Parcels.from_labels(box(8, 1, 1), np.array([5, 5, 0, 3, 3, 9, 9, 9]), {9: "nine"})
    fewer = parcels.restricted(np.arange(8) != 3, fewest=2)
    assert fewer.names == ("5", "nine") and fewer.sizes.tolist() == [2, 3]
    assert fewer.domain.positions[:, 0].tolist() == [0, 3, 15, 18, 21]
