import nibabel as nib
import numpy as np
import pytest
from helpers import box
from hypothesis import given
from hypothesis import strategies as st
from meshes import dense_laplacian, globe, grayordinates, on_meshes, sheet
from nilearn.datasets import load_fsaverage

from bidsbayes.geometry.mesh import Mesh, fsaverage5_mesh
from bidsbayes.geometry.surface import mean_surface
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.errors import InputError
from bidsbayes.spatial import MapLikelihood
from bidsbayes.spatial.bundles import bundle_of
from bidsbayes.spatial.field import Field
from bidsbayes.spatial.noise import DataPrecision, NoiseField
from bidsbayes.spatial.posterior import fit_map
from bidsbayes.spatial.smoothing import smooth
from bidsbayes.spatial.solver import Solver
from bidsbayes.spatial.variance import posterior_moments


def dense_problem(rng, order, size=200):
    domain = on_meshes(globe(size, rng))
    graph = domain.restricted(rng.random(size) < 0.9).graph
    laplacian = dense_laplacian(graph)
    precision = rng.uniform(0.5, 2, graph.size).astype(np.float32)
    strength = rng.uniform(0.5, 3, graph.size).astype(np.float32) if order == 2 else 1.5
    stencil = laplacian + 0.1 * np.eye(graph.size)
    prior = [strength * np.eye(graph.size), strength * stencil, stencil * strength @ stencil][order]
    data = np.sqrt(np.outer(precision, precision)) * (0.5 * np.eye(graph.size) + 0.3 * laplacian)
    solver = Solver(Field(graph, order, 0.1, strength), DataPrecision(graph, precision, NoiseField(0.5, 0.3)))
    return solver, precision, prior, data


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 2]))
def test_the_solver_equals_dense_algebra_on_an_irregular_mesh(seed, order):
    rng = np.random.default_rng(seed)
    solver, _, prior, data = dense_problem(rng, order)
    estimate = rng.normal(size=len(prior))
    expected = np.linalg.solve(prior + data, data @ estimate)
    np.testing.assert_allclose(solver.posterior_mean(estimate, 1e-6), expected, atol=2e-4)
    for roots, matrix in ((solver.field.roots(), prior), (solver.data.roots(), data)):
        units = [bundle_of(rows) for rows in np.array_split(np.eye(len(prior)), 25)]
        columns = np.hstack([root(bundle)[:-1] for root in roots for bundle in units])
        np.testing.assert_allclose(columns @ columns.T, matrix, atol=1e-3)


def test_probed_variances_are_the_dense_ones():
    rng = np.random.default_rng(1)
    solver, precision, prior, data = dense_problem(rng, 2, 700)
    _, found, _ = posterior_moments(solver, MapLikelihood(np.zeros_like(precision), precision), rng, 1)
    exact = np.linalg.inv(prior + data)
    assert np.sqrt(np.mean(np.log(found[0] / np.diag(exact)) ** 2)) < 0.03
    following = solver.field.graph.following
    rows, places = np.nonzero(following < len(exact))
    assert np.corrcoef(found[1:][rows, places], exact[places, following[rows, places]])[0, 1] > 0.99


def test_a_flat_regular_mesh_is_a_slice():
    flat, voxels = on_meshes(sheet(40, 3.0)), box(40, 40, 1)
    inner = (np.abs(voxels.positions[:, :2] - 58.5) < 52).all(axis=1)
    assert flat.graph.step == pytest.approx(3)
    np.testing.assert_allclose(dense_laplacian(flat.graph)[inner], dense_laplacian(voxels.graph)[inner], atol=1e-5)
    rng = np.random.default_rng(0)
    estimate = 3 * np.exp(-(voxels.distances((60, 60, 0)) ** 2) / 150) + rng.normal(size=1600)
    likelihood = MapLikelihood(estimate, np.ones(1600), rng.normal(size=(64, 1600)))
    on_mesh, on_slice = (fit_map(likelihood, domain.graph) for domain in (flat, voxels))
    assert np.sqrt(np.mean(((on_mesh.mean - on_slice.mean) ** 2 / on_slice.variance)[inner])) < 0.15
    assert np.median((on_mesh.variance / on_slice.variance)[inner]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("width", [1.0, 3.0])
def test_widths_are_in_mm_however_uneven_the_edges(width):
    mesh = sheet(61, 2.0)
    domain = on_meshes(Mesh.from_arrays(mesh.coordinates * [1.3, 1 / 1.3, 1], mesh.faces))
    point = (np.arange(domain.size) == domain.size // 2).astype(np.float32)
    weights = domain.graph.window(width).total(point)
    offsets = domain.positions[:, :2] - domain.positions[domain.size // 2, :2]
    assert weights.sum() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(np.sqrt(weights @ offsets**2), 2 * width, rtol=0.05)


def test_nothing_joins_two_structures_or_crosses_a_wall():
    whole = grayordinates()
    domain = whole.restricted(~whole.is_vertex | (whole.positions[:, 0] != 12))
    clusters = domain.clusters(np.ones(domain.size, bool))
    assert clusters.max() == 6
    spread = smooth(domain.graph, (clusters == 5)[None].astype(np.float32), [30])[0, 0]
    np.testing.assert_allclose(spread, clusters == 5, atol=1e-5)
    sizes = domain.cluster_sizes(clusters)
    assert sizes["volume_mm3"][4:] == pytest.approx([27 * 8, 27 * 8])
    assert sizes["area_mm2"].sum() == pytest.approx(2 * (33**2 - 33 * 3))


def test_spectra_match_the_eigenvectors_and_draws_match_their_maps():
    rng = np.random.default_rng(0)
    graph = on_meshes(globe(1500, rng)).graph
    values, vectors = np.linalg.eigh(dense_laplacian(graph))
    maps = (rng.normal(size=(64, graph.size)) / np.sqrt(0.3 + 0.5 * values) @ vectors.T).astype(np.float32)
    spectra = graph.spectra()
    np.testing.assert_allclose(np.sort(spectra.eigenvalues), values, atol=0.6)
    field = NoiseField.from_null_maps(maps, graph)
    assert (field.own, field.coupling) == pytest.approx((0.3, 0.5), rel=0.15)
    power = spectra.power(maps)
    assert spectra.variance(power) == pytest.approx(maps.var(), rel=0.03)
    drawn = spectra.draw(power, 64, rng) * maps.std()
    np.testing.assert_allclose(*(smooth(graph, one, [1, 5, 20]).std(axis=(1, 2)) for one in (drawn, maps)), rtol=0.06)


@pytest.mark.parametrize("prior", ["adaptive", "laplacian"])
def test_the_sampler_gives_a_flat_mesh_what_it_gives_a_slice(prior):
    flat, voxels = on_meshes(sheet(24, 3.0)), box(24, 24, 1)
    estimate = 2 * np.sin(voxels.positions[:, 0] / 10) + np.random.default_rng(0).normal(size=576)
    likelihood = MapLikelihood(estimate, np.ones(576))
    found, expected = (fit_map(likelihood, one.graph, prior=prior, sampler=Sampler(400)) for one in (flat, voxels))
    assert np.sqrt(np.mean((found.mean - expected.mean) ** 2 / expected.variance)) < 0.3
    assert np.median(found.variance / expected.variance) == pytest.approx(1, abs=0.15)


def test_a_group_lies_on_the_mean_mesh_of_one_density():
    grids = [(name, on_meshes(sheet(5, size))) for name, size in (("a", 2.0), ("b", 4.0))]
    mean = mean_surface(grids).meshes["L"]
    np.testing.assert_allclose(mean.coordinates, sheet(5, 3.0).coordinates)
    assert mean.areas.sum() == pytest.approx((64 + 256) / 2)
    with pytest.raises(InputError, match="c and a are on different meshes, of 36 and 25"):
        mean_surface([*grids, ("c", on_meshes(sheet(6, 2.0)))])


def test_a_mesh_in_scanner_space_is_brought_to_the_template():
    template = fsaverage5_mesh("L")
    pial = load_fsaverage()["pial"].parts["left"]
    moved = nib.affines.from_matvec(0.9 * nib.eulerangles.euler2mat(0.1, 0.05, -0.15), [5, 30, -20])
    own = Mesh.from_arrays(nib.affines.apply_affine(moved, pial.coordinates), pial.faces)
    aligned = own.aligned_with(template)
    assert np.linalg.norm(aligned.positions - template.positions, axis=1).mean() < 3
    np.testing.assert_array_equal(aligned.coordinates, own.coordinates)
