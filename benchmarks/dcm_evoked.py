"""Evoked responses. Usage: python dcm_evoked.py [seeds | recovery]

How far seeds agree on the real mismatch negativity, and whether the true direction of a modulation wins.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA, show

from bidsbayes.analyses.dcm.evoked import fit_evoked_models
from bidsbayes.dcm import DcmFit, Network, fit_evoked, load_models, simulate_evoked
from bidsbayes.io.evoked import read_evoked

STORED = json.loads((DATA / "dcm-erp/leadfield.json").read_text())
KINDS = (("forward", "a", "b"), ("backward", "b", "a"))
PAIR = Network("none", ("a", "b"), (("a", "b"), ("b", "a")), (("tone", "a"),), kinds=KINDS)
MODELS = [replace(PAIR, name=kind, modulates=(("odd", *link),)) for kind, *link in KINDS]


def real(seed: int) -> list[DcmFit]:
    """The four models of the worked study, fitted as the command fits them."""
    models = load_models(Path(__file__).parents[1] / "dcm/mismatch/models.toml")
    data = read_evoked(DATA / "dcm-erp/real_mmn/mmn-ave.fif", STORED["source_mni_mm"])
    start = time.process_time()
    fits = fit_evoked_models([*models.values()], data, seed=seed, n_threads=1)
    seconds = time.process_time() - start
    steps = sum(fit.iterations for fit in fits)
    rows = [
        {
            "model": fit.model,
            "CPU seconds": seconds * fit.iterations / steps,
            **{key: getattr(fit, key) for key in ("free_energy", "explained_variance", "converged", "iterations")},
        }
        for fit in fits
    ]
    show(f"The mismatch negativity, seed {seed}", rows)
    return fits


def agreement(fits: tuple[DcmFit, ...]) -> dict[str, object]:
    """One model's fits under different seeds. A sign is claimed if its probability passes 0.95."""
    energies = np.array([fit.free_energy for fit in fits])
    table = pd.concat([fit.parameters for fit in fits])
    claimed = table[(table["probability"] > 0.95) & (table["field"] == "B")].groupby("parameter")["mean"]
    return {
        "model": fits[0].model,
        "least free energy": energies.min(),
        "most": energies.max(),
        "seeds within 3 nats": int(np.sum(energies > energies.max() - 3)),
        "converged": sum(fit.converged for fit in fits),
        "modulations claimed": len(claimed),
        "with both signs": int(np.sum(claimed.min() * claimed.max() < 0)),
    }


def recovery(true: int, size: float, count: int = 60) -> dict[str, object]:
    """Parameters at half their prior sd, random dipoles in the right A1 and STG, and 10% noise."""
    lead_field = np.array(STORED["G"])[[1, 3]]
    wins = 0
    prior = fit_evoked(
        MODELS[true], simulate_evoked(MODELS[true], {"moment[a<-x]": 1}, ["usual", "odd"], lead_field), n_starts=1
    )
    for seed in range(count):
        draws = np.random.default_rng([seed, true]).normal(0, prior.prior.sd / 2)
        truth = {
            p.name: size if p.field == "B" else value for p, value in zip(prior.free_parameters, draws, strict=True)
        }
        fits = fit_evoked_models(MODELS, simulate_evoked(MODELS[true], truth, ["usual", "odd"], lead_field, seed=seed))
        wins += fits[true].free_energy > fits[1 - true].free_energy
    return {"true model": MODELS[true].name, "modulation": size, "wins": wins / count}


if __name__ == "__main__":
    if "recovery" not in sys.argv:
        show("Ten seeds", [*map(agreement, zip(*map(real, range(10)), strict=True))])
    if "seeds" not in sys.argv:
        show("Two sources", [recovery(true, 0.6) for true in (0, 1)])
