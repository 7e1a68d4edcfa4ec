import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from bare_study import SPACE, events_of, save
from helpers import one

from bidsbayes.analyses.models import read_filters
from bidsbayes.inputs.errors import InputError, SubjectFaults
from bidsbayes.io.dataset import Dataset, list_subjects
from bidsbayes.io.finder import find_raw, find_runs
from bidsbayes.io.runs import Selection
from bidsbayes.io.templates import TemplateFiles

VOLUME = np.ones((2, 2, 2))
IMAGES = {"extension": [".nii", ".nii.gz"]}
QUERIES = [{"run": 1}, {"run": [2, None]}, {"session": "*"}, {"acquisition": None, "echo": [None, "2"]}]


def runs_of(bare, **selection):
    return find_runs(bare.raw, bare.prepared, Selection(**selection), SubjectFaults(), [])


@pytest.mark.slow
def test_every_real_layout_is_read_as_pybids_reads_it(data):
    from bids import BIDSLayout
    from bids.layout import Query

    def as_pybids(value):
        return (
            [*map(as_pybids, value)]
            if isinstance(value, list)
            else {None: Query.NONE, "*": Query.ANY}.get(value, value)
        )

    def named(file):
        entities = layout.parse_file_entities(file.path)
        return {key: value for key, value in entities.items() if key not in ("suffix", "extension")}

    roots = sorted(path.parent.resolve() for path in (data / "bids-metadata").rglob("dataset_description.json"))
    n_runs = 0
    for root in roots:
        layout = BIDSLayout(root, validate=False, config=["bids", "derivatives"])
        ours = Dataset(root, list_subjects(root))
        assert list_subjects(root) == sorted(layout.get_subjects())
        for suffix, query in [("T1w", {}), ("bold", {}), *(("bold", query) for query in QUERIES)]:
            theirs = layout.get(suffix=suffix, **IMAGES, **{key: as_pybids(value) for key, value in query.items()})
            assert ours.images(suffix, [query]) == sorted(Path(file.path) for file in theirs), (root, query)
        events = {Path(file.path): named(file) for file in layout.get(suffix="events", extension=".tsv")}
        for file in layout.get(suffix="bold", **IMAGES):
            folder = Path(file.path).parent.relative_to(root)
            entities = dict(re.findall(r"([a-z]+)-([^_]+)", file.filename))
            assert ours.metadata(folder, entities) == file.get_metadata(), file.path
            own = named(file).items()
            applying = sorted((len(names), path) for path, names in events.items() if names.items() <= own)
            assert ours.nearest(folder, entities, ["events.tsv"]) == [path for _, path in applying[-1:]], file.path
            n_runs += 1
        layout.session.close()
        layout.connection_manager.engine.dispose()
    assert len(roots) >= 16 and n_runs > 200


def test_real_fmriprep_output_pairs_with_its_raw_study(data):
    raw, prepared = (data / "bids-metadata/bids-examples" / name for name in ("ds001", "ds000001-fmriprep"))
    runs = find_runs(raw, prepared, Selection(subjects=["10"]), SubjectFaults(), [])
    assert [run.events.name[-17:-11] for run in runs] == ["run-01", "run-02", "run-03"]
    assert all(run.mask and run.confounds and run.anatomy and run.tissues and not run.faults for run in runs)
    aroma = Selection(subjects=["10"], filters={"bold": {"desc": "smoothAROMAnonaggr"}})
    assert [run.metadata for run in find_runs(raw, prepared, aroma, SubjectFaults(), [])] == [r.metadata for r in runs]


def test_tables_named_by_echo_serve_the_combined_series(bare):
    bare.add("sub-1_task-t", {})
    for echo in "12":
        save(bare.file(bare.raw, f"sub-1_task-t_echo-{echo}_part-mag", "events.tsv"), events_of("ab"))
    confounds = save(bare.file(bare.prepared, "sub-1_task-t_echo-1", "desc-confounds_regressors.tsv"), "csf\n")
    (run,) = runs_of(bare)
    assert "echo-1" in run.events.name and run.confounds == confounds and not run.faults


def test_a_lone_t1w_serves_the_other_sessions(bare):
    for session in "123":
        for space in (SPACE, "space-T1w"):
            bare.add(f"sub-1_ses-{session}_task-t", space=space)

    def add_head(session):
        for start in (f"sub-1/ses-{session}/anat/sub-1_ses-{session}{space}" for space in ("", f"_{SPACE}")):
            for ending in ("desc-preproc_T1w", "label-GM_probseg", "label-WM_probseg", "label-CSF_probseg"):
                save(bare.prepared / f"{start}_{ending}.nii.gz", VOLUME)

    def sessions(space):
        return [run.tissues and run.anatomy.parts[-3] for run in runs_of(bare, space=space)]

    add_head(2)
    assert sessions("T1w") == sessions("MNI152NLin2009cAsym") == ["ses-2"] * 3
    add_head(1)
    assert sessions("T1w") == ["ses-1", "ses-2", ()]


def test_an_aroma_series_and_unfetched_anatomy_are_fitted(bare):
    bare.add("sub-1_task-t", {"a": 1, "b": 0})
    series = nib.load(one(bare.prepared, "*preproc_bold.nii.gz")).get_fdata()
    series[0] /= 50
    start = "space-MNI152NLin6Asym"
    save(bare.file(bare.prepared, "sub-1_task-t", f"{start}_desc-smoothAROMAnonaggr_bold.nii.gz"), series)
    (bare.prepared / "sub-1/anat").mkdir()
    for ending in ("desc-preproc_T1w", "label-GM_probseg", "label-WM_probseg", "label-CSF_probseg"):
        (bare.prepared / f"sub-1/anat/sub-1_{start}_{ending}.nii.gz").symlink_to("unfetched")
    flags = ["--bids-filter-file", save(bare.top / "f.json", {"bold": {"desc": "smoothAROMAnonaggr"}})]
    assert "datalad get" in bare.participant(*flags, "--prior=tissue")[1]
    assert bare.participant(*flags)[0] == 0
    mask = nib.load(one(bare.out, "*brain_mask.nii.gz")).get_fdata()
    assert mask[1:].all() and not mask[0].any()
    assert bare.effect("sub-1", "a") == pytest.approx(mask.mean(), abs=0.03)


def test_a_filter_file_needs_no_bold_entry_and_chooses_the_t1w(bare):
    bare.acquire("sub-1_task-t")
    for kind in ("fast", "good"):
        save(bare.raw / f"sub-1/anat/sub-1_acq-{kind}_T1w.nii.gz", VOLUME)
    path = save(bare.top / "f.json", {"t1w": {"datatype": "anat", "acquisition": "good", "suffix": "T1w"}, "fmap": {}})
    (run,), _ = find_raw(bare.raw, Selection(filters=read_filters(path)), SubjectFaults(), [])
    assert "acq-good" in run.anatomy.name
    find_raw(bare.raw, Selection(filters={"t1w": {"acquisition": "best"}}), faults := SubjectFaults(), [])
    assert '"t1w" entry' in str(faults["1"][0])
    with pytest.raises(InputError, match="not a filter for a kind of image"):
        read_filters(save(path, {"run": [1]}))


def test_both_spellings_of_a_cohort_are_one_space(bare):
    for number, space in enumerate(["space-Kids_cohort-2", "space-Kids+2", "space-Kids+2"]):
        bare.add(f"sub-{number}_task-t", space=space)
        bare.add_map(f"sub-{number}_task-t_{space}")
    bare.add("sub-0_task-t", space="space-Kids_cohort-3")
    assert len(runs_of(bare, space="Kids+2")) == len(runs_of(bare, space="Kids:cohort-2")) == 3
    assert "3 subjects" in bare.group("--dry-run", "--space=Kids:cohort-2")[1]


def test_templateflows_cohorts_have_their_own_labels(tmp_path, monkeypatch):
    monkeypatch.delenv("TEMPLATEFLOW_HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for cohort in "12":
        for tissue in ("GM", "WM"):
            start = f"templateflow/tpl-Kids/cohort-{cohort}/tpl-Kids_cohort-{cohort}"
            save(tmp_path / f"{start}_res-1_label-{tissue}_probseg.nii.gz", VOLUME)
            (tmp_path / f"{start}_res-2_label-{tissue}_probseg.nii.gz").symlink_to("unfetched")
    with pytest.raises(InputError, match="--space Kids:cohort-1"):
        TemplateFiles.find("Kids", [])
    found = TemplateFiles.find("Kids:cohort-2", [])
    assert found.name == "Kids+2" and all("cohort-2_res-1" in path.name for path in found.maps)
    assert TemplateFiles.find(found.name, list(found.maps)) == found
