import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsbayes.analyses.subject.designs import build_design
from bidsbayes.inputs.confounds import ConfoundsTable
from bidsbayes.inputs.contrasts import contrast_weights
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.events import read_events
from bidsbayes.inputs.model import RunModel
from bidsbayes.inputs.rows import split_rows
from bidsbayes.inputs.tables import read_table
from bidsbayes.statsmodel import flag_model

CLEAN = "onset\tduration\ttrial_type\n1.5\t2\tface\n10.25\t2\tNone\n"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.tsv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "table.tsv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\t", ","),
        CLEAN.replace("\t", ";").replace(".", ","),
        CLEAN.replace("\t", " \t "),
        CLEAN.replace("\n", "\n\n\t\t\n"),
        "Events of run 1\n\n" + CLEAN,
        CLEAN.replace("onset", "Onset").replace("trial_type", "Trial Type"),
        CLEAN + "20\tn/a\tn/a\n",
    ],
)
def test_events_as_people_save_them(saved, text):
    events, _ = read_events(saved(text), 100)
    assert events.to_numpy().tolist() == [[1.5, 2, "face"], [10.25, 2, "None"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.replace("onset", "onsets"), "Did you mean 'onsets'"),
        (CLEAN.replace("10.25", "ten"), "line 3: 'ten' in column 'onset' is not a number"),
        (CLEAN.replace("10.25", "n/a"), "line 3: this 'None' event has no onset"),
        (CLEAN.replace("10.25", "10,250"), "decimal mark or a thousands"),
        (CLEAN.replace("10.25", "10250"), "milliseconds"),
        (CLEAN.replace("\t2\tface", "\t-2\tface"), "line 2: the duration is negative"),
        (CLEAN.replace("None", "Face"), "differ only in letter case"),
        (CLEAN + "30\t2\n", "line 4: this row has 2 cells"),
        (CLEAN.encode() + b"30\t2\tcaf\xe9\n", "line 4: this is not UTF-8"),
    ],
)
def test_faulty_events_are_named(saved, text, message):
    with pytest.raises(InputError, match=f"table.tsv.*{message}"):
        read_events(saved(text), 100)


CONFOUNDS = (
    "X\tY\tZ\tRotX\tRotY\tRotZ\tNonSteadyStateOutlier00\tcsf_derivative1\tgap\n"
    "0\t0\t0\t0\t0\t0\t1\tn/a\t1\n0.1\t0\t0\t0\t0\t0\t0\t1\tn/a\n0.2\t0\t0\t0.02\t0\t0\t0\t2\t1\n"
)


def test_confounds_old_names_censoring_and_first_differences(saved):
    confounds = ConfoundsTable.read(saved(CONFOUNDS), 3)
    assert [confounds.column(name).tolist() for name in ("trans_x", "csf_derivative1")] == [[0, 0.1, 0.2], [0, 1, 2]]
    assert confounds.displacement == pytest.approx([0, 0.1, 1.1])
    assert confounds.censored(0.5).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("n_scans", "name", "message"),
    [(4, "X", "3 rows, but the BOLD image has 4"), (3, "gap", "line 3"), (3, "gaps", "Did you mean 'gap'")],
)
def test_faulty_confounds_are_named(saved, n_scans, name, message):
    with pytest.raises(InputError, match=message):
        ConfoundsTable.read(saved(CONFOUNDS), n_scans).column(name)


NAMES = ["face", "house", "go-left", "big cat", "2", "é.1"]


@given(st.lists(st.integers(-9, 9), min_size=6, max_size=6).filter(any))
def test_any_weighted_sum_is_read_back(weights):
    expression = " ".join(f"{weight / 4:+} * `{name}`" for weight, name in zip(weights, NAMES, strict=True))
    np.testing.assert_allclose(contrast_weights(expression, NAMES), np.array(weights) / 4)


def test_names_need_no_quoting():
    assert contrast_weights("go-left - (big cat + é.1) / 2", NAMES).tolist() == [0, 0, 1, -0.5, 0, -0.5]


@pytest.mark.parametrize(
    "expression",
    ["face * house", "face + 1", "face - face", "face / 0", "(face", "", "print(face)", "(" * 99 + "face" + ")" * 99],
)
def test_anything_but_a_weighted_sum_is_refused(expression):
    with pytest.raises(InputError):
        contrast_weights(expression, NAMES)


@pytest.mark.parametrize(
    "words",
    [
        ['"come', "over", 'here"'],
        ['"come', "over", "here"],
        ['"', '"', '5" disk'],
        ['"come" he said', '"say \\"hi\\""', "x"],
    ],
)
@pytest.mark.parametrize("row", ["{0}\t1\tword\t{1}", '{0}\t1\t"word"\t{1}\tend'])
def test_quotation_marks_swallow_no_rows(saved, words, row):
    header = "onset\tduration\ttrial_type\tshown" + "\tnote" * row.endswith("end")
    table = read_table(saved("\n".join([header, *(row.format(*pair) for pair in enumerate(words))])))
    assert table.labels("shown").tolist() == words and set(table.labels("trial_type")) == {"word"}


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@given(rows=st.lists(st.lists(st.sampled_from(["a", 'say "hi"', '"', "b\tc", "d\ne"]), min_size=4, max_size=4)))
def test_cells_that_r_or_excel_quoted_are_read_back(quoting, rows):
    text = io.StringIO()
    rows = [["w", "x", "y", "z"]] * (3 * len(rows) + 1) + rows
    csv.writer(text, delimiter="\t", quoting=quoting, lineterminator="\n").writerows(rows)
    assert [row for _, row in split_rows(text.getvalue(), Path())[1]] == rows


@pytest.fixture
def confounds_in_design(tmp_path):
    def build(flags, names, masks=None, n_rows=60):
        pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, len(names))), columns=names).to_csv(
            tmp_path / "confounds.tsv", sep="\t", index=False
        )
        if masks:
            described = {name: {"Mask": mask} for name, mask in zip(names, masks, strict=True)}
            (tmp_path / "confounds.json").write_text(json.dumps(described))
        (tmp_path / "events.tsv").write_text(CLEAN)
        model = flag_model(RunModel(confounds=flags))
        return build_design(60, tmp_path / "events.tsv", tmp_path / "confounds.tsv", 2, 1, model).summary["Confounds"]

    return build


def test_acompcor_is_chosen_by_its_mask(confounds_in_design):
    names = [f"a_comp_cor_{index:02}" for index in range(104)]
    masks = ["CSF"] * 7 + ["WM"] * 90 + ["combined"] * 7
    assert confounds_in_design(["acompcor"], names, masks) == names[97:103]
    assert confounds_in_design(["w_comp_cor_00", "w_comp_cor_01"], names, masks) == names[7:9]
    assert confounds_in_design(names[8:10], names, masks) == names[8:10]
    assert confounds_in_design(["acompcor"], names, masks[::-1]) == names[:6]


@pytest.mark.parametrize("masks", [None, ["CSF"] * 7])
def test_acompcor_of_an_unknown_or_absent_mask_is_refused(confounds_in_design, masks):
    names = [*(f"a_comp_cor_{index:02}" for index in range(6)), "csf_wm"]
    with pytest.raises(InputError, match=re.escape("--confounds 'a_comp_cor_0[0-5]'")):
        confounds_in_design(["acompcor"], names, masks)
    assert confounds_in_design(["a_comp_cor_0[0-5]"], names, masks) == names[:6]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("t_comp_cor_*", ["t_comp_cor_00"]),
        ("csf_*", ["csf_derivative1"]),
        ("a_comp_cor_*", ["aCompCor00"]),
        ("rot_?", ["RotX"]),
        ("trans_?", ["trans_x"]),
    ],
)
def test_wildcards_follow_glob_rules_and_old_names(confounds_in_design, pattern, expected):
    names = ["t_comp_cor_00", "tcompcor", "csf", "csf_derivative1", "aCompCor00", "RotX", "X"]
    assert confounds_in_design([pattern], names) == expected


def test_a_bad_confounds_table_stops_only_a_model_that_uses_it(confounds_in_design):
    assert confounds_in_design([], ["csf"], n_rows=59) == []
    for flags in (["csf"], ["cs*"]):
        with pytest.raises(InputError, match=r"^[^\n]*it has 59 rows"):
            confounds_in_design(flags, ["csf"], n_rows=59)
