import io

import numpy as np
import pandas as pd
import pytest
from helpers import as_fit, box
from matplotlib.colors import to_hex

from bidsbayes.dcm import fit_peb
from bidsbayes.dcm.network import Parameter
from bidsbayes.glm import make_design
from bidsbayes.group import fit_group
from bidsbayes.inference import Gaussian
from bidsbayes.inputs.errors import InputError
from bidsbayes.plotting import plot_network, plot_parameters, plot_ppm, plot_regions, plot_time_course
from bidsbayes.plotting.style import BLUE, GREY, RED

GRID = box(12, 12, 12)
X, Y, Z = GRID.positions.T
LABELS = 1 + (X > 8) + (X > 16) + (X > 25)


@pytest.fixture(scope="module")
def group():
    """The leftmost quarter rises, and the rightmost falls."""
    rng = np.random.default_rng(0)
    truth = 2.0 * (LABELS == 1) - 2.0 * (LABELS == 4)
    images = [GRID.image(truth + rng.normal(size=GRID.size)) for _ in range(12)]
    return fit_group(images, None, pd.DataFrame({"mean": np.ones(12)}), prior="flat")


@pytest.fixture(scope="module")
def peb():
    rng = np.random.default_rng(0)
    parameters = [Parameter("A", source="V1", target="V5"), Parameter("A", source="V5", target="V1")]
    ages = np.linspace(-1, 1, 12)
    means = np.column_stack([0.5 + 0 * ages, -0.6 * ages]) + rng.normal(0, 0.05, (12, 2))
    fits = [as_fit(parameters, Gaussian(np.zeros(2), np.eye(2)), Gaussian(mean, 0.002 * np.eye(2))) for mean in means]
    return fit_peb(fits, pd.DataFrame({"mean": 1, "age": ages}), fields=["A"])


def first_slice(figure):
    """What is drawn over the anatomy, with the left of the page first."""
    return figure.axes[0].images[1].get_array().filled(np.nan)


def dot_colours(figure):
    return [to_hex(colour) for colour in figure.axes[0].collections[1].get_facecolors()]


def test_a_ppm_has_the_left_on_the_left_and_only_what_is_decided(group):
    drawn = first_slice(plot_ppm(group.contrast("mean"), 0.5))
    assert np.mean(drawn[:, :3] > 0.5) > 0.9 and np.mean(drawn[:, 9:] < -0.5) > 0.9
    assert np.isnan(drawn[:, 4:8]).mean() > 0.98


def test_a_saved_ppm_is_drawn_whatever_its_orientation_and_other_maps_are_refused(group, tmp_path):
    maps, path = group.contrast("mean"), tmp_path / "map.nii.gz"
    maps.ppm(0.5).slicer[::-1].to_filename(path)
    drawn = first_slice(plot_ppm(path, underlay=GRID.image(1 + Y)))
    assert np.mean(drawn[:, :3] > 0.95) > 0.9 and np.isnan(drawn[:, 4:]).mean() > 0.98
    with pytest.raises(InputError, match="has its own"):
        plot_ppm(path, 0.2)
    with pytest.raises(InputError, match="one volume of probabilities"):
        plot_ppm(maps.mean)


@pytest.mark.parametrize("kind", ["png", "svg", "pdf"])
def test_an_empty_map_renders_and_its_title_stays_text(group, kind):
    figure = plot_ppm(group.contrast("mean"), 50, title=r"$\oops$")
    assert np.isnan(first_slice(figure)).all()
    figure.savefig(io.BytesIO(), format=kind)


def test_views_cut_where_they_are_asked_to_and_show_what_is_negligible(group):
    maps = group.contrast("mean")
    figure = plot_ppm(maps, 0.9, view="sagittal", cuts=[3, 15, 30])
    assert [text.get_text() for text in figure.axes[0].texts if "=" in text.get_text()] == ["x = 3", "x = 15", "x = 30"]
    images = figure.axes[0].images
    classes = maps.classes(0.9).get_fdata()
    for index, effect, tint in zip((1, 5, 10), images[1::3], images[2::3], strict=True):
        assert np.array_equal(~effect.get_array().mask, classes[index].T < 3)
        assert np.array_equal(tint.get_array()[::3, ::3, 3] > 0, classes[index].T == 3)
    assert (classes[5] == 3).any() and figure.legends and not plot_ppm(maps, 0.9, negligible=False).legends
    labels = [text.get_text() for text in plot_ppm(maps, view="ortho", cuts=(3, 6, 9)).axes[0].texts]
    assert {"x = 3", "y = 6", "z = 9"} <= set(labels)
    for wrong, message in (({"cuts": [200]}, "from 0 to 33 mm"), ({"view": "Coronal"}, "mean 'coronal'")):
        with pytest.raises(InputError, match=message):
            plot_ppm(maps, **wrong)


def test_a_glass_brain_shows_the_strongest_value_on_each_line(group):
    maps = group.contrast("mean")
    decided = maps.mean.get_fdata() * (maps.classes(0.5).get_fdata() < 3)
    images = [image for image in plot_ppm(maps, 0.5, view="glass").axes[0].images if "Effect" in image.get_label()]
    assert len(images) == 3
    for axis, image in enumerate(images):
        assert np.abs(image.get_array().filled(0)) == pytest.approx(np.abs(decided).max(axis).T)
    assert images[2].get_array()[:, :3].min() > 0 > images[2].get_array()[:, 9:].max()


def test_a_time_course_loses_its_drift_and_keeps_its_response():
    design = make_design(pd.DataFrame({"onset": [10, 70, 130], "duration": 15, "trial_type": "a"}), 100, 2.0)
    response = design.matrix["a"].to_numpy()
    drift = design.matrix.drop(columns="a").to_numpy()
    course = 2 * response + drift[:, drift.std(axis=0).argmax()] * 20
    series = 500 + 5 * np.outer(course - course.mean(), LABELS == 1)
    bold = GRID.series_image(series, 2)
    figure = plot_time_course(bold, design, {"point": (3, 9, 9), r"$\mask$": GRID.image(LABELS <= 2)})
    figure.savefig(io.BytesIO())
    for axes, size in zip(figure.axes, (2, 1), strict=True):
        for line in axes.lines:
            assert line.get_ydata() == pytest.approx(size * response, abs=1e-3)
    with pytest.raises(InputError, match="'far' is outside"):
        plot_time_course(bold, design, {"far": (300, 0, 0)})


def test_regions_are_ranked_and_coloured_by_what_is_sure(group):
    regional = group.regional("mean", GRID.image(LABELS), {1: r"$\left$", 4: "right"}, n_draws=200)
    figure = plot_regions(regional, 0.5)
    figure.savefig(io.BytesIO())
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()][::3] == [r"$\left$", "right"]
    assert dot_colours(figure) == [RED, GREY, GREY, BLUE]
    assert dot_colours(plot_regions(regional, 0.5, n_regions=2)) == [RED, BLUE]


def test_a_groups_figures_show_the_covariate_that_was_asked_for(peb):
    assert dot_colours(plot_parameters(peb)) == [RED, GREY]
    assert dot_colours(plot_parameters(peb, covariate="age")) == [GREY, BLUE]
    labels = {text.get_color(): text.get_text() for text in plot_network(peb, covariate="age").axes[0].texts}
    assert float(labels[BLUE]) == pytest.approx(-0.6, abs=0.1) and RED not in labels
    with pytest.raises(InputError, match="Did you mean 'age'"):
        plot_network(peb, covariate="Age")
    with pytest.raises(InputError, match="no field 'B'"):
        plot_parameters(peb, fields=["B"])
