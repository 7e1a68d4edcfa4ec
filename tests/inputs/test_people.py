import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.inputs.formula import formula_columns, formula_design, parse_formula
from bidsbayes.inputs.people import People, check_options, check_pooled_labels
from bidsbayes.io.names import file_labels

LABELS = [f"{number:02}" for number in range(1, 17)]
EVERYONE = {label: ["1"] for label in LABELS}
AGES = [23, 31, 45, 28, 52, 37, 41, 26, 33, 48, 29, 35, 57, 22, 39, 44]
GROUPS = ["control", "patient"] * 8


@pytest.fixture
def table(tmp_path):
    def write(columns, name="participants", sidecar=None):
        path = tmp_path / f"{name}.tsv"
        path.parent.mkdir(exist_ok=True)
        frame = pd.DataFrame({"participant_id": [f"sub-{label}" for label in LABELS]} | columns)
        frame.to_csv(path, sep="\t", index=False, na_rep="n/a")
        if sidecar:
            path.with_suffix(".json").write_text(json.dumps(sidecar))
        return tmp_path

    return write


def with_slip(values, slip):
    return [*values[:6], slip, *values[7:]]


@pytest.mark.parametrize("name", ["participants", "sessions", "phenotype/scores"])
@pytest.mark.parametrize(
    ("values", "slip", "described", "meant"),
    [
        (AGES, -999, {}, None),
        (AGES, 999, {}, None),
        (AGES, -1, {}, None),
        (AGES, 19850312, {}, None),
        (AGES, 70, {"Minimum": 18, "Maximum": "65"}, None),
        (AGES, 60, {"Levels": {"60": "Refused to answer"}}, None),
        (AGES, "20-25", {}, 22.5),
        ([0, 1] * 8, 9, {}, None),
        ([1, 2] * 8, 3, {"Levels": {"1": "left", "2": "right"}}, None),
        (GROUPS, "-999", {}, None),
        (GROUPS, "sibling", {"Levels": {"control": "", "patient": ""}}, None),
        (GROUPS, "contol", {}, "control"),
        (GROUPS, "Control", {}, "control"),
        (GROUPS, "patients", {}, "patient"),
        (["NYU", "UM_1"] * 8, "NUY", {}, "NYU"),
        (["NYU", "UM_1"] * 8, "UM-1", {}, "UM_1"),
    ],
)
def test_a_slip_is_refused_by_name_and_each_remedy_works(table, name, values, slip, described, meant):
    root = table({"score": pd.Series(with_slip(values, slip), dtype=object)}, name, {"score": described})
    with pytest.raises(InputError, match=f"line 8: the score of sub-07 is '{slip}'.*\n.*--trust-column score") as error:
        People(root).column("score", EVERYONE)
    recode = shlex.split(re.search(r"--recode (\S+?)\.? ", str(error.value))[1])
    mended = People(root, recode=recode).column("score", EVERYONE)
    assert pd.isna(mended["07"]) if meant is None else mended["07"] == meant
    assert People(root, trusted=["score"]).column("score", EVERYONE)["07"] in (slip, str(slip))
    others = {label: ["1"] for label in LABELS if label != "07"}
    assert People(root).column("score", others).notna().all()


@pytest.mark.parametrize(
    "values",
    [
        with_slip([100 + age for age in AGES], 99),
        with_slip([40 + age for age in AGES], 99),
        with_slip([age - 40 for age in AGES], -9),
        with_slip([0, 1] * 8, 2),
        with_slip([0, 1] * 8, -1),
        with_slip([0.1 * age for age in AGES], 40),
        with_slip(["siteA", "siteB"] * 8, "siteC"),
        with_slip(["UM_1", "UM_2"] * 8, "UM_3"),
        with_slip(["male"] * 16, "female"),
        with_slip(["affected"] * 16, "unaffected"),
        with_slip(["APOE4+"] * 16, "APOE4-"),
        with_slip(["bipolar I"] * 16, "bipolar II"),
        with_slip(["MCI", "AD"] * 8, "SCI"),
        ["0", "1-2", "3-5", "6+"] * 4,
    ],
)
def test_valid_columns_are_read_as_they_are(table, values):
    assert People(table({"score": values})).column("score", EVERYONE).tolist() == values


def test_what_bids_allows_for_age_and_sex(table):
    people = People(table({"age": with_slip(AGES, "89+"), "sex": ["M", "F"] * 6 + ["m", "female", "Male", "F"]}))
    assert people.column("age", EVERYONE).tolist() == with_slip(AGES, 89)
    assert people.column("sex", EVERYONE).tolist() == ["M", "F"] * 8
    assert people.notes == ["The age '89+' is taken as 89."]


def test_levels_that_only_anchor_a_scale_make_no_factor(table):
    root = table({"mood": AGES}, sidecar={"mood": {"Levels": {"0": "worst", "100": "best", "-999": "missing"}}})
    assert People(root).column("mood", EVERYONE).tolist() == AGES


def test_ids_that_lost_their_zeros_are_joined_unless_another_subject_has_them(table):
    people = People(table({"participant_id": range(1, 17), "age": AGES}))
    assert people.column("age", EVERYONE).tolist() == AGES and people.listed == LABELS
    both = People(people.root).column("age", {"1": [], "01": []})
    assert both["1"] == AGES[0] and np.isnan(both["01"])


def test_each_subjects_sessions_are_joined_and_checked(tmp_path):
    for label, age in zip(LABELS, with_slip(AGES, -999), strict=True):
        (tmp_path / f"sub-{label}").mkdir()
        (tmp_path / f"sub-{label}/sub-{label}_sessions.tsv").write_text(f"session_id\tage\n1\t30\n2\t{age}\n")
    assert set(People(tmp_path).column("age", {label: ["01"] for label in LABELS})) == {30}
    with pytest.raises(InputError, match=r"sub-07_sessions\.tsv, line 3"):
        People(tmp_path).column("age", {label: ["02"] for label in LABELS})


def test_a_column_in_several_tables(table):
    table({"hand": [2, 1] * 8, "iq": AGES}, "phenotype/first")
    table({"iq": AGES[::-1]}, "phenotype/second")
    people = People(table({"hand": ["L", "R"] * 8}))
    assert people.column("hand", EVERYONE).tolist() == ["L", "R"] * 8 and "first.hand" in people.notes[0]
    with pytest.raises(InputError, match=r"first\.iq, second\.iq"):
        people.column("iq", EVERYONE)
    assert people.column("second.iq", EVERYONE).tolist() == AGES[::-1]


def test_what_is_not_used_stops_nothing(table):
    root = table({"iq": AGES}, "phenotype/good")
    (root / "phenotype/latin.tsv").write_bytes(b"participant_id\tmood\nsub-01\tcaf\xe9\n")
    (root / "phenotype/items.tsv").write_text("item\ttext\n1\tHow are you?\n")
    (root / "phenotype/unfetched.tsv").symlink_to("nowhere")
    with (table({"age": AGES}) / "participants.tsv").open("a") as file:
        file.write("sub-20\nsub-21\tyoung\nsub-22\t20\nsub-22\t21\n")
    people = People(root)
    assert people.column("age", EVERYONE).tolist() == people.column("iq", EVERYONE).tolist() == AGES
    for name, label, message in [
        ("mood", "01", "not UTF-8"),
        ("age", "20", "has 1 cells"),
        ("age", "21", "no number"),
        ("age", "22", "listed twice"),
        ("other", "01", "could not be read"),
    ]:
        with pytest.raises(InputError, match=message):
            people.column(name, {label: []})


@pytest.mark.parametrize(("recode", "trusted"), [(["aeg:23=24"], []), (["age:1=2"], []), ([], ["aeg"])])
def test_options_that_name_nothing_are_refused(table, recode, trusted):
    with pytest.raises(UsageError):
        check_options([People(table({"age": AGES}), recode=recode)], recode, trusted)


def test_sites_must_spell_levels_alike():
    labels = pd.Series([*GROUPS, *["Control"] * 5])
    with pytest.raises(InputError, match="--recode group:Control=control"):
        check_pooled_labels(labels, "group", [])
    assert check_pooled_labels(labels, "group", ["group"]).equals(labels)


def test_a_hyphen_never_drops_a_covariate():
    assert parse_formula("~ age-T2 + score-1") == [("age-T2",), ("score-1",)]
    with pytest.raises(UsageError, match="subtracts 'T2'"):
        parse_formula("~ age - T2")
    columns = pd.DataFrame({"age": AGES, "age-T2": AGES[::-1]})
    matrix = formula_columns("age-T2 + age-1", columns.__getitem__, columns.index, columns.columns)
    assert matrix.astype(int).to_dict("list") == columns.to_dict("list")
    with pytest.raises(UsageError, match="subtracts 'T3'"):
        formula_columns("age-T3", columns.__getitem__, columns.index, columns.columns)


def test_a_factors_weights_are_differences_from_its_first_level():
    covariates = pd.DataFrame({"dose": ["a", "b", "c", "c"] * 4, "scanner": [1000001.0] * 8 + [1000002.0] * 8})
    design = formula_design(parse_formula("~ dose + scanner"), covariates)
    values = covariates["dose"].map({"a": 1, "b": 3, "c": 8}) + covariates["scanner"] - 1000001.5
    weights = np.linalg.lstsq(design.matrix, values)[0]
    found = {name: contrast @ weights for name, contrast in design.defaults.items()}
    assert found == pytest.approx({"mean": 4, "b vs a": 2, "c vs a": 7, "scanner 1000002 vs 1000001": 1})


@pytest.mark.parametrize(
    "pair", [("CS+", "CS-"), ("-1", "1"), ("+", "-"), ("gain_-5", "gain_5"), ("a+ vs b", "a- vs b")]
)
def test_names_that_differ_in_sign_get_two_labels_even_in_separate_fits(pair):
    assert len({file_labels([name])[name] for name in pair}) == 2


def test_a_hyphen_between_words_is_no_sign():
    assert list(file_labels(["go-left", "a - b", "CS-"]).values()) == ["goLeft", "aB", "CSMinus"]
