"""The top of a report: what was found, and whether to trust it. It is gathered from the sections below it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bidsbayes.derivatives.records import FittedRun
from bidsbayes.inputs.errors import listing

type Section = Mapping[str, Any]

# Rules of thumb, which docs/reports.md lists. They change no result.
MOST_MEAN_DISPLACEMENT_MM = 0.5
MOST_DISPLACEMENT_MM = 3.0
MOST_CENSORED_SHARE = 0.2
MOST_INFLATION = 10
FEWEST_SUBJECTS = 12
LEAST_KEPT_PERCENT = 50
_CONTRASTS_TOLD = 6
_PLACES_TOLD = 3


@dataclass(frozen=True)
class Finding:
    """One result in a sentence, and the ``id`` of its section."""

    name: str
    text: str
    anchor: str = ""


@dataclass
class Verdict:
    """``faults`` make results unsafe, ``doubts`` need a look, and ``facts`` say what else was checked."""

    findings: list[Finding] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)


def subject_verdict(sections: Mapping[str, Any]) -> Verdict:
    """Of all the sections of a subject's report."""
    verdict = Verdict()
    if failure := sections["failure"]:
        verdict.faults.append(f"The latest command failed in part, so a fit here may be missing or old: {failure}")
    if checks := sections["checks"]:
        if checks["failures"]:
            verdict.faults.append("Preprocessing failed a check, which is named below.")
        elif checks["warnings"] or not checks["checked"]:
            verdict.doubts.append("The preprocessing needs a look, for the reason below.")
    elif sections["fits"]:
        verdict.facts.append("The runs came preprocessed, so their alignment was not checked here.")
    for fit in sections["fits"]:
        where = f" ({fit['title']})" if len(sections["fits"]) > 1 else ""
        _add_maps(verdict, fit, "%", where, minor=fit["record"].Conditions)
        _add_runs(verdict, fit["record"].Runs, where)
        if (response := fit["response"]) and response.get("doubtful") and not response["has_basis"]:
            mistimed = listing([row["condition"] for row in response["doubtful"]], 4)
            verdict.doubts.append(f"The response does not come when the model expects it{where}: {mistimed}.")
    for comparison in sections["comparisons"]:
        verdict.findings.append(_best_model("Which model?", comparison["models"]))
    for dcm in sections["dcms"]:
        verdict.findings.append(_best_model(f"DCM ({dcm['title']})", dcm["table"]))
        if failed := [row["model"] for row in dcm["table"] if row["flatlined"] or not row["converged"]]:
            verdict.faults.append(f"These DCMs flatlined or did not converge: {listing(failed, 4)}.")
    left_out = [f"{row['part']} ({row['reason']})" for row in sections["left_out"]]
    if left_out:
        verdict.doubts.append(f"Left out: {listing(left_out, 3)}.")
    return verdict


def group_verdict(sections: Sequence[Section]) -> Verdict:
    """Of the maps that the latest command made, or else of all."""
    verdict = Verdict()
    latest = [section for section in sections if not section["is_earlier"]] or sections
    for group in (section for section in latest if section["kind"] == "maps"):
        where = f" ({group['title']})" if len(latest) > 1 else ""
        _add_maps(verdict, group, group["unit"], where)
        n_subjects = sum(site["subjects"] for site in group["sites"])
        size = f"{_some(n_subjects, 'subject')} from {_some(len(group['sites']), 'site')}{where}"
        if n_subjects < FEWEST_SUBJECTS:
            verdict.doubts.append(f"Only {size}: the spread between people is poorly known.")
        else:
            verdict.facts.append(f"{size}.")
        if group["n_changed"]:
            verdict.faults.append(f"Subjects have been fitted again since this analysis{where}.")
        for key, start in (("left_out", "Left out, wholly or in part"), ("outliers", "Down-weighted as outliers")):
            if people := dict.fromkeys(row["subject"] for row in group[key]):
                verdict.doubts.append(f"{start}{where}: {listing(people, 5)}.")
        for contrast in group["contrasts"]:
            checks = contrast["check"] or ()
            if sites := [row["without_site"] for row in checks if row["findings_kept_percent"] < LEAST_KEPT_PERCENT]:
                name = contrast["summary"].Contrast
                verdict.doubts.append(
                    f"Most findings of {name}{where} are lost without any one of: {listing(sites, 4)}."
                )
    return verdict


def _add_maps(verdict: Verdict, result: Section, unit: str, where: str, minor: Sequence[str] = ()) -> None:
    """The ``minor`` contrasts are told of only if there are no others."""
    asked = [one for one in result["contrasts"] if one["summary"].Contrast not in minor] or result["contrasts"]
    contrasts = [*asked[:_CONTRASTS_TOLD], *result["evidence"][:_CONTRASTS_TOLD]]
    verdict.findings += [
        Finding(
            one["summary"].Contrast + where,
            _found(one, unit, "place" if result.get("on_surface") else "voxel"),
            one["id"],
        )
        for one in contrasts
    ]
    summaries = [section["summary"] for section in (*result["contrasts"], *result["evidence"])]
    if more := len(summaries) - len(contrasts):
        verdict.findings.append(Finding(f"{_some(more, 'more contrast')}{where}", "below.", result["id"]))
    if unsettled := [summary.Contrast for summary in summaries if not summary.Converged]:
        verdict.faults.append(f"These maps did not converge{where}: {listing(unsettled, 4)}.")
    else:
        verdict.facts.append(f"Every map converged{where}.")
    if gaussian := [summary.Contrast for summary in summaries if summary.Ppm == "gaussian"]:
        verdict.doubts.append(f"Gaussian PPMs call voxels sure even in pure noise{where}: {listing(gaussian, 4)}.")


def _found(contrast: Section, unit: str, noun: str) -> str:
    summary = contrast["summary"]
    size = f"{summary.applied_threshold:.3g}{unit}"
    claims = {"activated": f"above {size}", "deactivated": f"below \N{MINUS SIGN}{size}", "present": "with some effect"}
    parts = [
        f"{_some(count, noun)} {claim}{_places(contrast, kind)}"
        for kind, claim in claims.items()
        if (count := summary.VoxelCounts.get(kind))
    ]
    if parts:
        return f"with probability {summary.Probability:g}, {'; '.join(parts)}."
    text = f"no {noun} passes, at a probability of {summary.Probability:g}."
    if summary.Test == "F":
        return text
    if not summary.VoxelCounts["negligible"]:
        return f"{text} Nor is any surely negligible, so this does not show that there is no effect."
    share = summary.VoxelCounts["negligible"] / sum(summary.VoxelCounts.values())
    return f"{text} The effect is surely smaller than {size} in {share:.1%} of them, and the rest are undecided."


def _places(contrast: Section, kind: str) -> str:
    """Where the best peaks of the largest clusters are."""
    rows = [row for row in contrast["peaks"]["rows"] if row["is_first"]] if contrast["peaks"] else None
    places = dict.fromkeys(
        row["region"] if isinstance(row.get("region"), str) else "({x:z.0f}, {y:z.0f}, {z:z.0f})".format_map(row)
        for row in rows or contrast.get("clusters", ())
        if row["class"] == kind
    )
    return f", peaking in {', '.join(list(places)[:_PLACES_TOLD])}" if places else ""


def _add_runs(verdict: Verdict, runs: Sequence[FittedRun], where: str) -> None:
    for run in runs:
        mean = run.MeanFramewiseDisplacement or 0
        most = run.MaxFramewiseDisplacement or 0
        if mean > MOST_MEAN_DISPLACEMENT_MM or most > MOST_DISPLACEMENT_MM:
            verdict.doubts.append(f"The head moved {mean:.2f} mm a scan in {run.name}, and up to {most:.1f} mm.")
        if run.CensoredScans > MOST_CENSORED_SHARE * run.Scans:
            verdict.doubts.append(f"{run.CensoredScans} of the {run.Scans} scans of {run.name} were censored.")
        if run.bad_scans:
            verdict.doubts.append(f"{run.name} has {_some(len(run.bad_scans.scans), 'bad scan')}, now censored.")
        inflations = {name: known["VarianceInflation"] or 0 for name, known in run.Conditions.items()}
        if alike := [name for name, inflation in inflations.items() if inflation > MOST_INFLATION]:
            verdict.doubts.append(f"The design of {run.name} can hardly tell apart: {listing(alike, 4)}.")
    means = [run.MeanFramewiseDisplacement for run in runs if run.MeanFramewiseDisplacement is not None]
    motion = f"Mean displacement is {sum(means) / len(means):.2f} mm" if means else "Motion is not known"
    censored = sum(run.CensoredScans for run in runs)
    scans = sum(run.Scans for run in runs)
    verdict.facts.append(f"{motion}, and {censored:,} of {scans:,} scans were censored{where}.")
    if n_notes := len({note for run in runs for note in run.Notes}):
        verdict.facts.append(f"See {_some(n_notes, 'note')} on the runs{where}, below.")


def _best_model(name: str, rows: Sequence[Section]) -> Finding:
    best = max(rows, key=lambda row: row["probability"])
    if len(rows) == 1:
        return Finding(name, f"only {best['model']} was fitted.")
    return Finding(name, f"{best['model']} is the likeliest of {len(rows)}, at {min(best['probability'], 0.999):.3f}.")


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
