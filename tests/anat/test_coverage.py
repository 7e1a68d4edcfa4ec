import nibabel as nib
import numpy as np
import pytest

from bidsbayes.anat import segment
from bidsbayes.anat.coverage import exposed_white_matter
from bidsbayes.anat.volume import Volume
from bidsbayes.simulate.head import simulate_head

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def head():
    return simulate_head(np.random.default_rng(9), voxel_size=3)


def matter_ml(head, where):
    return 0.027 * head.shares.values[where][..., :2].sum()


def test_a_piece_that_was_cut_away_is_measured_and_does_not_drag_the_warp(head):
    t1w = head.render("T1w", np.random.default_rng(1))
    gone = head.origins.values[..., 0] > 40
    t1w.dataobj[gone] = 0
    found = segment(t1w)
    assert found.coverage.unseen_ml == pytest.approx(matter_ml(head, gone), rel=0.25)
    assert "(partial)" in repr(found) and len(found.warnings) == 1 and "cut away" in found.warnings[0]
    rest = (np.isin(head.labels, (1, 2)) & ~gone).ravel()
    errors = np.linalg.norm(found.warp.to_template(found.t1w.points[rest]) - head.origins.flat[rest], axis=1)
    assert np.percentile(errors, 95) < 4


def test_a_lesion_and_a_short_field_of_view_are_valid_and_flagged(head):
    t1w = head.render("T1w", np.random.default_rng(2))
    lesion = np.linalg.norm(head.origins.values - [38, -20, 15], axis=3) < 24
    t1w.dataobj[lesion] = 28
    found = segment(nib.Nifti1Image(t1w.dataobj[:, :, :-16], t1w.affine))
    assert found.coverage.partial and not found.failures
    assert found.coverage.unseen_ml == pytest.approx(matter_ml(head, np.s_[:, :, -16:]), rel=0.25)
    assert 0.4 < found.coverage.lesion_ml / matter_ml(head, lesion) < 1.2


def test_white_matter_that_meets_the_air_is_measured_but_not_that_round_dark_ventricles():
    radius = np.linalg.norm(np.indices((50, 50, 50)) - 24.5, axis=0)
    white, affine = (radius > 6) & (radius < 18), np.diag([2, 2, 2, 1])
    t1w = 100.0 * white + 70 * ((radius >= 18) & (radius < 21))

    def exposed():
        return exposed_white_matter(Volume(t1w, affine), Volume(np.stack([0 * t1w, t1w == 100], axis=3), affine))

    assert exposed() == 0
    t1w[37:] = 0
    assert exposed() == pytest.approx(np.pi * (3.6**2 - 2.3**2), rel=0.1)
