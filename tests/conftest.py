import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Compiling its kernels takes MNE far longer than the small heads of these tests do.
os.environ.setdefault("MNE_USE_NUMBA", "false")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        unavailable("the real and reference data are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or unavailable("chromium is not installed")


@pytest.fixture(scope="session")
def chromedriver():
    return shutil.which("chromedriver") or unavailable("chromedriver is not installed")


@pytest.fixture(scope="session")
def nitransforms():
    if sys.version_info >= (3, 15):
        return pytest.importorskip("nitransforms", reason="nitransforms needs h5py, which has no build for Python 3.15")
    import nitransforms

    return nitransforms


def blank_figures(patch):
    """Reports are still built, but their figures are not rendered, which takes most of a small study's time."""
    patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture
def unrendered(monkeypatch, request):
    """For tests of commands whose figures other tests render. Those of real data keep theirs."""
    if "data" not in request.fixturenames:
        blank_figures(monkeypatch)


@pytest.fixture(scope="session")
def pristine_study(tmp_path_factory):
    from bidsbayes.analyses.demo import write_demo_study

    root = tmp_path_factory.mktemp("pristine") / "study"
    write_demo_study(root, n_subjects=2, voxel_size=8)
    return root


@pytest.fixture
def study(pristine_study, tmp_path):
    """A small preprocessed study that a test may change."""
    return Path(shutil.copytree(pristine_study, tmp_path / "study"))


@pytest.fixture(scope="session")
def pristine_results(pristine_study):
    from bidsbayes.cli.app import main

    out = pristine_study.with_name("results")
    arguments = ["participant", "--participant-label", "01", "--contrast", "faces=face-house"]
    assert main([str(pristine_study), str(out), *arguments]) == 0
    return out


@pytest.fixture
def results(pristine_results, tmp_path):
    """The first subject's results, which a test may change."""
    return Path(shutil.copytree(pristine_results, tmp_path / "results"))


@pytest.fixture
def run(capsys):
    """Run a command's ``main``. Returns its exit code and what it wrote to standard error."""

    def run(main, *arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        message = capsys.readouterr().err
        assert "Traceback" not in message
        return code, message

    return run


@pytest.fixture(scope="session")
def pristine_cohort(tmp_path_factory):
    """A folder with a ``study`` of six subjects from three sites, and its ``results``."""
    from bidsbayes.analyses.demo import write_demo_study
    from bidsbayes.cli.app import main

    root = tmp_path_factory.mktemp("cohort")
    write_demo_study(root / "study", n_subjects=6, voxel_size=12)
    options = ["--contrast=faces=face-house", "--prior=flat", "--nprocs=1"]
    with pytest.MonkeyPatch.context() as patch:
        blank_figures(patch)
        assert main([str(root / "study"), str(root / "results"), "participant", *options]) == 0
    return root


def blank_reports(patch):
    """Subjects' reports are empty, and groups' have no figures. The patch needs a single process."""
    from bidsbayes.derivatives.folders import report_file
    from bidsbayes.derivatives.output_folder import save_page

    def blank(out_dir, subject, figures=None, failure=""):
        save_page(report_file(out_dir, subject), "")
        return report_file(out_dir, subject)

    blank_figures(patch)
    patch.setattr("bidsbayes.reports.subject.write_subject_report", blank)


@pytest.fixture
def unreported(monkeypatch):
    blank_reports(monkeypatch)


@pytest.fixture(scope="session")
def pristine_tiny(tmp_path_factory):
    from tiny import Tiny

    study = Tiny(tmp_path_factory.mktemp("tiny")).start(kind=["x", "y"] * 2 + ["x"], age=[20, 31, 45, 52, 38])
    for number in range(1, 6):
        study.add(f"sub-{number}_task-t_run-1", 1 + (number - 3) / 10)
    study.add("sub-1_task-t_run-2", 0.8)
    with pytest.MonkeyPatch.context() as patch:
        blank_reports(patch)
        study.participant(dcm=study.root / "models.toml")
    return study


@pytest.fixture
def tiny(pristine_tiny, tmp_path, unreported):
    """Five fitted subjects with maps and DCMs, which a test may change. sub-1 has two runs."""
    return pristine_tiny.copy(tmp_path / "tiny")


@pytest.fixture
def log(caplog):
    caplog.set_level("INFO", "bidsbayes")
    return caplog


@pytest.fixture
def bare(tmp_path, capsys, unrendered):
    """An empty study, to which a test adds the runs that it needs."""
    from bare_study import BareStudy

    return BareStudy(tmp_path, capsys)
