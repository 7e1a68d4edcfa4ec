"""The report of a model space fitted to one subject."""

from collections.abc import Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from itertools import combinations
from pathlib import Path
from typing import Any

from bidsbayes import __version__
from bidsbayes.dcm import DcmFit, compare_fits
from bidsbayes.dcm.fit import CRITERIA
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.plotting.dcm import plot_comparison, plot_series
from bidsbayes.plotting.network import plot_network
from bidsbayes.reports.canvas import to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.page import write_page

_MODELS_SHOWN = 12
_METHODS = {
    (
        "fmri",
        "default",
    ): "The neural (Friston et al. 2003) and haemodynamic (Stephan et al. 2007) equations were solved "
    "numerically, for series in percent signal change. Noise was AR(2) in each region and run, with a weak prior on "
    "its size, and confounds were integrated out.",
    ("fmri", "spm"): "The neural (Friston et al. 2003) and haemodynamic (Stephan et al. 2007) equations were expanded "
    "about rest, with SPM's scaling of the data, its timing of inputs, and its prior on white noise.",
    (
        "spectral",
        "default",
    ): "The neural and haemodynamic equations were linearised, driven by fluctuations with a power "
    "law (Friston et al. 2014), and fitted to the cross-periodograms by Whittle's likelihood, from 0.008 to 0.1 Hz "
    "or within the band that a filter had left, with a free gain at each frequency.",
    (
        "spectral",
        "spm",
    ): "Cross-spectra from autoregressions were fitted with a linearised model (Friston et al. 2014), "
    "under SPM's scaling, priors and errors.",
    ("evoked", "default"): "Each source was a neural mass of three populations (David et al. 2006) and one dipole. The "
    "delay equations were solved numerically, and fitted to the lead field's main spatial modes from many starts. "
    "The posterior mixes the highest peaks that were found.",
}


def dcm_section(fits: Sequence[DcmFit]) -> dict[str, Any]:
    """What the ``dcm`` macro shows."""
    ranked = sorted(fits, key=lambda fit: -fit.free_energy)
    table = compare_fits(ranked)
    table["relative"] = table["free_energy"] - table["free_energy"].max()
    titles = {"relative": "Free energy, relative to the best (nats)", "probability": "Posterior probability"}
    methods = (
        f"Dynamic causal models were fitted with bidsbayes {__version__}, by variational Laplace (Friston et al. "
        f"2007). {_METHODS[fits[0].kind, fits[0].conventions]} Models were compared by their free energies, with equal "
        "prior probabilities."
    )
    sampled = [{"model": fit.model, "evidence": fit.free_energy, "of": fit.sampling} for fit in ranked if fit.sampling]
    if sampled:
        methods += (
            " Four chains of Hamiltonian Monte Carlo then sampled each posterior, and were checked by R-hat (Vehtari "
            "et al. 2021). The free energies given are log evidences by annealed importance sampling (Neal 2001)."
        )
    models = [
        {
            "fit": fit,
            "network": to_picture(plot_network(fit)),
            "series": to_picture(plot_series(fit)),
            "parameters": fit.parameters.to_dict("records"),
        }
        for fit in ranked[:_MODELS_SHOWN]
    ]
    return {
        "table": table.to_dict("records"),
        "comparison": to_picture(plot_comparison(table, titles)) if len(fits) > 1 else None,
        "factors": [
            [
                f"{one.model} against {other.model}",
                *(_factor(getattr(one, key) - getattr(other, key)) for key in CRITERIA),
            ]
            for one, other in combinations(ranked[:4], 2)
        ],
        "sampled": sampled,
        "models": models,
        "notes": list(dict.fromkeys(note for fit in fits for note in fit.notes)),
        "methods": methods,
        "references": references(methods),
    }


def _factor(nats: float) -> str:
    """A Bayes factor of any size."""
    return "n/a" if nats != nats else f"{Decimal(nats).exp(Context(Emax=MAX_EMAX, Emin=MIN_EMIN)):.3g}"


def write_dcm_report(path: Path, fits: Sequence[DcmFit], title: str, figures: FigureFormat | None = None) -> Path:
    """A page for fits that belong to no BIDS subject."""
    section = dcm_section(fits)
    return write_page(path, "dcm.html", figures, heading=title, section=section)
