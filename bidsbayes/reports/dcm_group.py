"""The report of a group's dynamic causal models, made from saved tables alone."""

from pathlib import Path
from typing import Any

import pandas as pd

from bidsbayes.derivatives.folders import DcmGroupFolder
from bidsbayes.derivatives.group_records import DcmGroupRecord
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.io.files import load_table
from bidsbayes.plotting.dcm import plot_comparison, plot_parameters
from bidsbayes.plotting.group import plot_quality
from bidsbayes.plotting.network import plot_connections
from bidsbayes.plotting.style import SURE
from bidsbayes.reports.canvas import to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.page import write_page

_TEXT = (
    "model",
    "covariate",
    "parameter",
    "field",
    "source",
    "target",
    "input",
    "unit",
    "subject",
    "site",
    "best_model",
    "part",
    "reason",
)
_MOST_ROWS = 24
_REFITTED = "The subjects' models were fitted again under the group's prior, in turn with it, until the two agreed."
_CHANCES = {
    "expected": "Expected frequency",
    "protected_exceedance": "Protected exceedance",
    "fixed_effects": "Fixed effects",
}


def dcm_group_section(saved: DcmGroupFolder) -> dict[str, Any]:
    """What the ``dcm_group`` macro shows."""
    record = saved.record()
    tables = {name: load_table(saved.file(name), _TEXT) for name in record.Tables if name != "subjectParameters"}
    section: dict[str, Any] = {
        "kind": "dcm",
        "formula": record.Group.group_formula if record.Group and record.Model else "",
        "title": ", ".join(filter(None, (saved.entities.get("task"), saved.entities.get("dcm"), "DCM"))),
        "record": record,
        "left_out": tables["excluded"].to_dict("records"),
        "rankings": [],
        "effects": [],
    }
    sentences = []
    for kind in ("models", "families"):
        if kind in tables:
            ranked = tables[kind].sort_values("expected", ascending=False)
            picture = to_picture(plot_comparison(ranked, _CHANCES))
            section["rankings"].append(
                {"kind": kind, "rows": ranked.head(_MOST_ROWS).to_dict("records"), "picture": picture}
            )
            sentences.append(
                f"{kind.title()} were compared by random-effects Bayesian model selection, with the exact posterior "
                f"(Stephan et al. 2009; Rigoux et al. 2014)."
            )
    if "parameters" in tables:
        section |= _of_parameters(tables, record)
        sentences.append(
            f"The parameters {', '.join(record.Fields)} of the model '{record.Model}' of "
            f"{len(tables['subjects'])} subjects entered a hierarchical linear model with their full posteriors "
            f"(parametric empirical Bayes; Friston et al. 2016)"
            + (", under SPM's conventions." if record.Conventions == "spm" else ".")
        )
        if record.Refitted:
            sentences.append(_REFITTED)
        if len(section["sites"]) > 1:
            sentences.append("Each site had its own means, and its own factor on the between-subject variances.")
        sentences.append("The probability of each effect came from a greedy search by Bayesian model reduction.")
    methods = " ".join([*sentences, f"The software was bidsbayes {record.SoftwareVersion}."])
    return section | {"methods": methods, "references": references(methods)}


def _of_parameters(tables: dict[str, pd.DataFrame], record: DcmGroupRecord) -> dict[str, Any]:
    subjects = tables["subjects"]
    parameters = tables["parameters"]
    effects = []
    of_sites = parameters["covariate"].isin([f"site {site}" for site in subjects["site"]])
    for name, rows in parameters[~of_sites].groupby("covariate", sort=False):
        shown = rows.nlargest(_MOST_ROWS, "probability").sort_index()
        drawn = (rows["probability"] >= SURE).any() and (rows["source"].notna() | (rows["field"] == "C")).any()
        effects.append(
            {
                "name": name,
                "rows": shown.to_dict("records"),
                "count": len(rows),
                "sure": int((rows["probability"] >= SURE).sum()),
                "intervals": to_picture(plot_parameters(shown)),
                "network": to_picture(plot_connections(record.Regions, rows, record.Connections)) if drawn else None,
            }
        )
    sites = subjects.groupby("site").agg(
        subjects=("subject", "size"),
        explained_variance=("explained_variance", "median"),
        unconverged=("converged", lambda flags: int((flags == 0).sum())),
        flatlined=("flatlined", lambda flags: int(flags.sum())),
        data_scale=("data_scale", "median"),
        between_subject_sd=("between_subject_sd", "mean"),
    )
    predictions = tables["prediction"].groupby("covariate", sort=False) if "prediction" in tables else ()
    return {
        "effects": effects,
        "site_effects": parameters[of_sites & (parameters["probability"] >= SURE)].head(_MOST_ROWS).to_dict("records"),
        "sites": sites.reset_index().to_dict("records"),
        "subjects": subjects.astype({"converged": int, "flatlined": int}).to_dict("records"),
        "quality": to_picture(
            plot_quality(
                subjects, {"explained_variance": "Explained variance (%)", "data_scale": "Scaling of the data"}
            )
        ),
        "predictions": [
            {"covariate": name, "correlation": rows["actual"].corr(rows["predicted"])} for name, rows in predictions
        ],
    }


def write_dcm_group_report(saved: DcmGroupFolder, path: Path, figures: FigureFormat | None = None) -> Path:
    """A page for one analysis."""
    section = dcm_group_section(saved) | {"id": "dcm", "is_earlier": False, "n_changed": 0}
    return write_page(path, "group.html", figures, sections=[section], named=[])
