import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bidsbayes.anat.coregistration import coregister, judge
from bidsbayes.anat.pose import AlignmentError, brain_centre, find_pose, head_centre, tilted_starts
from bidsbayes.anat.segmentation import with_remainder
from bidsbayes.anat.volume import Volume, transformed
from bidsbayes.simulate.head import simulate_head


@pytest.fixture(scope="module")
def pair():
    """A BOLD image, and the tissues that it is aligned with."""
    rng = np.random.default_rng(6)
    head = simulate_head(rng, voxel_size=4)
    return Volume.from_image(head.render("bold", rng, bias=0.6)), with_remainder(
        head.shares.like(head.shares.flat[:, :3])
    )


@pytest.mark.parametrize("shift", [(20, 0, 0), (0, 20, 0), (0, 0, -20), (0, 8, 8)])
def test_a_misplaced_image_fails_however_much_information_it_shares(pair, shift):
    found = judge(*pair, from_matvec(np.eye(3), shift), 0.5)
    assert found.verdict == "failed"
    with pytest.raises(AlignmentError, match="BOLD to the T1w failed"):
        found.check("BOLD")


def test_a_slab_passes_with_its_coverage_and_no_detail_is_no_failure(pair):
    image, tissues = pair
    slab = Volume(image.values[:, :, 20:30], image.affine @ from_matvec(np.eye(3), [0, 0, 20]))
    found = judge(slab, tissues, np.eye(4), 0.5)
    matter = tissues.values[..., :2].sum(axis=(0, 1, 3))
    assert found.verdict == "passed" and found.coverage == pytest.approx(matter[20:30].sum() / matter.sum(), abs=0.02)
    assert judge(image.like(np.ones(image.shape)), tissues, np.eye(4), 0.5).verdict == "doubtful"


def test_other_starts_mend_a_search_that_went_astray(pair):
    image, tissues = pair
    turn = from_matvec(Rotation.from_rotvec([0, 90, 0], degrees=True).as_matrix(), [20, 30, 40])
    image = Volume(image.values, turn @ image.affine)

    def error(matrix):
        return np.abs(transformed(matrix @ turn, tissues.corners / 2) - tissues.corners / 2).max()

    centre = head_centre(image)
    starts = [np.eye(4), *tilted_starts(centre, brain_centre(tissues))]
    assert error(find_pose(image, tissues, starts, centre, rigid=True)[0]) > 20
    found = coregister(image, tissues)
    assert found.verdict == "passed" and error(found.matrix) < 1
