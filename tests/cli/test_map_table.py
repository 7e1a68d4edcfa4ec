"""A table of other programs' images in the place of a data set."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import one, values
from nibabel.affines import from_matvec

from bidsbayes.cli import app, ppm
from bidsbayes.geometry import MaskedGrid

# It has the corner of SPM's box, so it is in MNI space.
GRID = MaskedGrid(np.ones((8, 10, 8), bool), from_matvec(20 * np.eye(3), [-78, -112, -70]))
EFFECTS = np.random.default_rng(0).normal(1 + np.arange(8)[:, None] / 4, 0.3, (8, GRID.size))


@pytest.fixture
def people(tmp_path, monkeypatch, unreported):
    monkeypatch.chdir(tmp_path)
    for number, effect in enumerate(EFFECTS):
        GRID.image(effect).to_filename(f"con_{number}.nii")
    GRID.image(EFFECTS.T).to_filename("cope.nii.gz")
    GRID.image(np.full(EFFECTS.T.shape, 0.01)).to_filename("varcope.nii.gz")
    names = [f"s_{number}" for number in range(8)]
    return pd.DataFrame({"participant_id": names, "effect": [f"con_{n}.nii" for n in range(8)], "dose": range(8)})


@pytest.fixture
def pool(run):
    def pool(people, *flags, out="out", **form):
        people.to_csv("maps.tsv", index=False, **{"sep": "\t"} | form)
        return run(app.main, "maps.tsv", out, "group", "--prior=flat", "--nprocs=1", *flags)

    return pool


def estimate(out, contrast="mean"):
    return values(Path(out, "group"), f"*unshrunk_contrast-{contrast}_stat-effect_statmap.nii.gz").ravel()


def test_files_and_volumes_give_least_squares_inside_the_brain(people, pool, run):
    flags = ["--group-formula=dose", "--exclude=s_7", "--keep-outliers"]
    assert pool(people[::-1].rename(columns=str.title), *flags, sep=";", lineterminator="\r\n")[0] == 0
    inside = estimate("out") != 0
    assert inside[GRID.distances((0, -20, 20)) < 40].all() and not inside[GRID.distances((0, -20, 10)) > 115].any()
    assert np.allclose(estimate("out")[inside], EFFECTS[:7].mean(axis=0)[inside], atol=1e-4)
    slopes = np.polyfit(range(7), EFFECTS[:7], 1)[0] * np.std(range(7), ddof=1)
    assert np.allclose(estimate("out", "dose")[inside], slopes[inside], atol=1e-4)
    assert pd.read_table(one(Path("out"), "*mean_peakTable.tsv"))["region"].notna().any()

    GRID.image(kept := GRID.positions[:, 0] > 0).to_filename("brain_mask.nii")
    for first in (0, 1):
        stacked = people.assign(effect="cope.nii.gz", variance="varcope.nii.gz", volume=first + people.index)
        assert pool(stacked, *flags, out=f"from{first}")[0] == 0
        assert np.allclose(estimate(f"from{first}", "dose"), slopes * kept, atol=1e-4)
    assert run(ppm.main, "from1", "--effect-threshold=1.5", "--mask=none")[0] == 0
    assert estimate("from1").all()
    assert json.loads(one(Path("from1/group"), "*mean_stat-ppm_statmap.json").read_text())["EffectThreshold"] == 1.5


def test_unlike_units_are_named_and_can_be_mended(people, pool):
    GRID.image(100 * EFFECTS[2]).to_filename("con_2.nii")
    code, message = pool(people, "--mask=none")
    assert code == 65 and "different units" in message and "large ones are sub-s_2 (" in " ".join(message.split())
    assert pool(people.assign(unit_factor=np.where(people.index == 2, 0.01, 1)), "--mask=none")[0] == 0
    assert estimate("out").mean() == pytest.approx(EFFECTS.mean(), abs=0.02)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"effect": "con_9.nii"}, "line 2"),
        ({"effect": "con_0.nii"}, "earlier row"),
        ({"effect": "cope.nii.gz"}, "column 'volume'"),
        ({"effect": "cope.nii.gz", "volume": range(1, 8)}, "from 0 or from 1"),
        ({"effect": "cope.nii.gz", "volume": range(3, 10)}, "no volume 9"),
        ({"variance": "varcope.nii.gz"}, "different shapes"),
        ({"participant_id": "s"}, "several rows"),
        ({"participant_id": "a/b"}, "short name"),
    ],
)
def test_a_doubtful_table_is_refused(people, pool, columns, words):
    code, message = pool(people[:7].assign(**columns))
    assert code == 65 and words in message and not Path("out").exists()
