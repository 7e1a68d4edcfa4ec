import html
import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import one
from tiny import SCANS, Tiny

from bidsbayes.cli import share
from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.io.displays import RunExcerpt, load_display
from bidsbayes.plotting.time_courses import plot_carpet
from bidsbayes.reports.subject import write_subject_report


def overview(report):
    top = re.search(r'<div class="overview">.*?</div></div>', report.read_text(), re.DOTALL)[0]
    return html.unescape(re.sub(r"<.*?>", "", top))


@pytest.fixture
def study(tmp_path, unrendered):
    study = Tiny(tmp_path).start(age=[20])
    study.add("sub-1_task-t_run-1", 2)
    return study


def test_a_clean_run_is_trusted_and_its_peaks_series_fit(study, run, tmp_path):
    study.participant(contrast="more=a-b")
    text = overview(study.out / "sub-1.html")
    assert "more: with probability 0.95, 64 voxels above 0.1%" in text and "No check found a problem" in text
    saved = load_display(one(study.out, "*excerpt.npz"), RunExcerpt)
    design = pd.read_table(one(study.out, "*design.tsv"))
    assert saved.peaks[0].endswith("activated in more")
    assert saved.fitted[:, 0] == pytest.approx(2 * design["a"] + design["b"], abs=0.4)
    assert np.std(saved.adjusted - saved.fitted) == pytest.approx(0.3, abs=0.07)
    assert run(share.main, study.out, tmp_path / "sent")[0] == 0
    sent = [array for path in (tmp_path / "sent").rglob("*.npz") for array in shapes_in(path)]
    assert sent and not any(SCANS in shape for shape in sent)


def shapes_in(path):
    with np.load(path) as arrays:
        return [arrays[name].shape for name in arrays]


def test_motion_and_bad_scans_reach_the_verdict_and_the_carpet(study):
    bold = one(study.prep, "*bold.nii.gz")
    image = nib.load(bold)
    values = image.get_fdata()
    values[..., 30] = np.nan
    nib.Nifti1Image(values, image.affine, image.header).to_filename(bold)
    moved = np.where(np.arange(SCANS) == 50, 4.0, 0.1)
    confounds = bold.with_name("sub-1_task-t_run-1_desc-confounds_timeseries.tsv")
    pd.DataFrame({"framewise_displacement": moved}).to_csv(confounds, sep="\t", index=False)
    study.participant(censor_fd=1, ppm="gaussian")
    text = overview(study.out / "sub-1.html")
    for part in ("Look at these first", "up to 4.0 mm", "1 bad scan,", "Gaussian PPMs"):
        assert part in text
    saved = load_display(one(study.out, "*excerpt.npz"), RunExcerpt)
    assert {30, 50} <= set(saved.censored) and saved.displacement[50] == 4 and np.all(saved.carpet[:, 30] < -5)
    assert np.flatnonzero(np.isnan(saved.adjusted[:, 0])).tolist() == saved.censored.tolist()
    motion, _ = plot_carpet(pd.DataFrame(saved.carpet, saved.groups), saved.displacement, saved.censored).axes
    middles = [path.get_extents().intervalx.mean() for path in motion.collections[0].get_paths()]
    assert middles == list(saved.censored + 1)

    summary = FitFolder.finished(study.out)[0].contrast_file("a", "summary")
    summary.write_text(summary.read_text().replace('"Converged": true', '"Converged": false'))
    assert "Not as it stands" in overview(write_subject_report(study.out, "1"))


def test_a_groups_verdict_and_a_viewer_that_would_be_too_large(tiny, monkeypatch):
    monkeypatch.setattr("bidsbayes.reports.group.PAGE_BYTES", 10)
    (report,) = tiny.group(exclude="sub-2").reports
    assert "Only 4 subjects from 1 site" in overview(report) and "in part: sub-2" in overview(report)
    assert "the viewer leaves out" in report.read_text() and "<script" not in report.read_text()
