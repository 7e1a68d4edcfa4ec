"""A methods paragraph that describes what was run, with the papers that it cites."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bidsbayes.derivatives.group_records import GroupRecord
from bidsbayes.derivatives.records import FitRecord
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.glm.basis import DERIVATIVES
from bidsbayes.glm.fir import ANY_LAG, lagged_effects
from bidsbayes.inputs.errors import listing
from bidsbayes.io.names import is_on_surface
from bidsbayes.statsmodel.schema import TRIAL_TYPE

_BASELINES = {"voxel": "each voxel", "brain": "the whole brain"}
_PRIORS = {
    "adaptive": "a second-order Gaussian Markov random field prior whose strength was learnt locally from the data, "
    "with a posterior that is joint over the volume (after Penny et al. 2005; Sidén et al. 2017)",
    "tissue": "a second-order Gaussian Markov random field prior that was weakened across tissue boundaries and whose "
    "strength was learnt locally, with a joint posterior (after Penny et al. 2005; Sidén et al. 2017)",
    "laplacian": "a graph Laplacian prior whose strength was learnt from the data (Penny et al. 2005), with a "
    "posterior that is joint over the volume (Sidén et al. 2017)",
    "global": "a zero-mean shrinkage prior whose variance was learnt from the data (Friston and Penny 2003)",
    "flat": "a flat prior, so that its posterior is the generalised least squares estimate and its variance",
}
_SHAPES = {
    "spm": "the canonical haemodynamic response (Friston et al. 1998), scaled so that a long block reaches one",
    "glover": "the response of Glover (1999), scaled so that a long block reaches one",
    "fir": "a finite impulse response",
}
_PPMS = {
    "protected": "could be exactly zero. Its effect was taken to be present only above a floor, within lumps whose "
    "probability of being real was one less their local false discovery rate (Efron et al. 2001) against null maps",
    "gaussian": "was assumed to be nowhere exactly zero, so its probabilities do not hold where there is no effect",
}


def first_level_methods(record: FitRecord, contrasts: Sequence[MapSummary]) -> str:
    """The paragraph for a fit's record, its contrasts' sidecars, and whether its effects use a basis set."""
    model = record.Settings
    runs = record.Runs
    sentences = [
        f"First-level analysis used bidsbayes {record.SoftwareVersion}, which runs on Nipype "
        "(Gorgolewski et al. 2011).",
        f"The data were not smoothed, and were scaled to percent of {_BASELINES[model.scaling]}'s mean.",
        *_event_sentences(record),
        *_response_sentences(record),
    ]
    if confounds := list(dict.fromkeys(name for run in runs for name in run.Confounds)):
        sentences.append(f"The confound regressors were {listing(confounds, 30)}.")
    if high_pass := max(run.HighPass for run in runs):
        sentences.append(f"Discrete cosines modelled drifts slower than {high_pass:g} s.")
    if low_pass := record.Design.get("LowPassFilterCutoffHz"):
        sentences.append(
            f"The regressors were low-pass filtered at {low_pass:g} Hz, so no faster frequency informed an effect."
        )
    if model.censor_fd is not None:
        sentences.append(
            f"Scans with a framewise displacement above {model.censor_fd:g} mm (Power et al. 2012) were censored."
        )
    if model.bad_scans != "keep" and all(run.BadScans is not None for run in runs):
        sentences.append(_bad_scans_sentence(record))
    if censored := sum(run.CensoredScans for run in runs):
        sentences.append(
            f"In all, {censored} of {sum(run.Scans for run in runs)} scans were censored, each by its own regressor."
        )
    if model.ar_order:
        sentences.append(
            f"Noise was AR({model.ar_order}) at each voxel, with bias-corrected (Worsley et al. 2002) and spatially "
            "regularised coefficients."
        )
    else:
        sentences.append("Noise was taken to be independent between scans.")
    if len(runs) > 1:
        sentences.append(f"The {len(runs)} runs were pooled by multiplying their likelihoods.")
    sentences += [*_extra_sentences(record), *_contrast_sentences(record, contrasts)]
    return " ".join([*sentences, *_map_sentences(contrasts, "sham regressors", "% signal change")])


def _bad_scans_sentence(record: FitRecord) -> str:
    found = [run.bad_scans for run in record.Runs]
    counts = {
        "blank": sum(len(bad.blank) for bad in found),
        "non-finite": sum(len(bad.non_finite) for bad in found),
        "grossly outlying": sum(len(bad.outlying) for bad in found),
    }
    if not any(counts.values()):
        kinds = "missing or grossly outlying" if record.Settings.bad_scans == "censor" else "missing"
        return f"A search of the images for {kinds} scans found none to leave out."
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    return f"Bad scans were found from the images, and censored ({kinds})."


def _event_sentences(record: FitRecord) -> list[str]:
    """The conditions, and all that was done to the events on the way to them."""
    lagged = lagged_effects(record.Conditions)
    effects = [*lagged, *(name for name in record.Conditions if not any(name in lags for lags in lagged.values()))]
    sentences = [f"The modelled effects were {listing(effects, 30)}."]
    others = []
    for step in record.Design["Transformations"]:
        inputs = listing(step["Input"])
        if step["Name"] == "Cross":
            sentences.append(f"The conditions were the cells of the crossed factors {inputs}.")
        elif step["Name"] == "Modulate":
            sentences.append(
                f"The response to {step['Of'].removeprefix(TRIAL_TYPE)} was parametrically modulated by {inputs}, "
                "which was centred within each run, and not orthogonalised."
            )
        elif step["Name"].lower() not in ("factor", "copy", "rename", "convolve"):
            others.append(f"{step['Name']} of {inputs}")
    if others:
        sentences.append(f"The BIDS Stats Model transformed its variables by {'; '.join(others)}.")
    if slopes := [name for name in effects if name in record.modulator_sds]:
        sentences.append(
            f"The effects of {listing(slopes, 30)} were slopes, for one unit of their parametric modulators."
        )
    if (duration := record.Settings.missing_duration) is not None:
        fate = "left out" if duration == "drop" else f"taken to last {duration:g} s"
        sentences.append(f"Any events with no duration were {fate}.")
    return sentences


def _response_sentences(record: FitRecord) -> list[str]:
    models = [
        " + ".join([step["Model"], *(kind for kind in DERIVATIVES if step.get(kind.title()))])
        for step in record.Design["Transformations"]
        if step["Name"].lower() == "convolve"
    ]
    if record.Design["HRF"]:
        models.append(record.Design["HRF"]["Model"])
    sentences = []
    for model in dict.fromkeys(models):
        shape, *derivatives = model.split(" + ")
        kinds = " and ".join("temporal" if kind == "derivative" else kind for kind in derivatives)
        more = f", with its {kinds} derivative{'s' if derivatives[1:] else ''}" if derivatives else ""
        sentences.append(f"Events were convolved with {_SHAPES[shape]}{more}.")
    for lags in list(lagged_effects(record.Conditions).values())[:1]:
        sentences.append(
            f"It had {len(lags)} lags from 0 to {max(lags.values()):g} s. A condition's effect was the sum of its lags "
            "between 1 and 11 s, in units of the canonical response."
        )
    if record.SizesWholeResponse:
        sentences.append(
            "An effect was the size of the response over this basis set (after Calhoun et al. 2004). The response's "
            "shape was learnt for each contrast from the lumps of voxels that clearly answered its conditions."
        )
    return sentences


def _extra_sentences(record: FitRecord) -> list[str]:
    sentences = []
    if record.Settings.ppi:
        name, _, place = record.Settings.ppi.partition("=")
        centre, _, radius = place.rpartition(",")
        where = f"a sphere of radius {radius} mm at {centre.replace(',', ', ')}" if centre else "a mask"
        sentences.append(
            f"Generalised psychophysiological interactions (McLaren et al. 2012) were added: the mean series of the "
            f"seed {name} ({where}), adjusted for confounds and drift, and its product with each condition's "
            "convolved regressor, with no deconvolution."
        )
    if record.Settings.single_trials:
        noise = "AR(1)" if record.Settings.ar_order else "independent"
        sentences.append(
            "Each trial's canonical response was also estimated by least squares separate (Mumford et al. 2012), with "
            f"one regressor for the other trials of each condition, {noise} noise and no spatial prior."
        )
    return sentences


def _contrast_sentences(record: FitRecord, contrasts: Sequence[MapSummary]) -> list[str]:
    """What each contrast is of, unless it is just a condition, or just its lags."""
    lagged = lagged_effects(record.Conditions)
    own = {*record.Conditions, *lagged, *(name + ANY_LAG for name in lagged)}
    sentences = ["Each condition also had an F contrast of all of its lags."] if lagged else []
    for one in contrasts:
        if one.estimate.parts:
            sentences.append(
                f"'{one.Contrast}' came from a fixed-effects model of {len(one.estimate.parts)} runs or sessions."
            )
        elif one.Contrast not in own:
            kind = "F contrast" if one.Test == "F" else "contrast"
            sentences.append(f"The {kind} '{one.Contrast}' was of {_rows(one.estimate.weight_rows)}.")
    return sentences


def expression_of(weights: Mapping[str, float]) -> str:
    """Weights as users write them."""
    terms = [
        f"{'+' if weight > 0 else '-'} {'' if abs(weight) == 1 else f'{abs(weight):.3g} '}{name}"
        for name, weight in sorted(weights.items(), key=lambda item: item[1] < 0)
        if abs(weight) > 1e-12
    ]
    return " ".join(terms).removeprefix("+ ")


def _rows(rows: Sequence[Mapping[str, float]]) -> str:
    return "; ".join(map(expression_of, rows))


def _input_sentences(record: GroupRecord, contrasts: Sequence[MapSummary], subjects: pd.DataFrame) -> list[str]:
    """What each person's estimate was of, and what was asked of the group."""
    settings = record.Group
    sentences = []
    if record.InputWeights:
        rows = _rows([record.InputWeights, *record.FurtherInputWeights])
        joint = ", which were tested together, allowing for their correlation" if record.FurtherInputWeights else ""
        sentences.append(f"Each subject's estimates were of {rows}{joint}.")
    visits = [(name, text) for name, text in settings.visit_contrasts.items() if f", {name}, " in f"{record.Input}, "]
    for name, text in visits:
        sentences.append(
            f"The visit contrast '{name}' ({text}) was taken within each subject, and those who lacked one of its "
            "sessions were left out."
        )
    if not visits and "visits" in subjects and subjects["visits"].max() > 1:
        sentences.append("The visits of each subject were averaged, with equal weights.")
    if settings.max_fd is not None:
        sentences.append(f"Runs with a mean framewise displacement above {settings.max_fd:g} mm were left out.")
    if record.Covariates:
        sentences.append(f"The covariates {listing(record.Covariates, 30)} were standardised.")
    made = {one.Contrast for one in contrasts}
    sentences += [
        f"The group contrast '{name}' was of {text}." for name, text in settings.group_contrasts.items() if name in made
    ]
    return sentences


def surface_methods(entities: Mapping[str, str]) -> str:
    """What a paragraph must add if its result is on a surface."""
    if not is_on_surface(entities):
        return ""
    return (
        f" The analysis was on the cortical surface ({entities.get('space')}), so all that is said of voxels holds for "
        "its vertices. Neighbours were those of the midthickness mesh, with cotangent weights, and no two structures "
        "were joined."
    )


def group_methods(record: GroupRecord, contrasts: Sequence[MapSummary], subjects: pd.DataFrame) -> str:
    """The paragraph for a group's record, its contrasts' sidecars and its table of subjects."""
    n_subjects = len(subjects)
    n_sites = subjects["site"].nunique()
    data = "unsmoothed estimates and their variances" if record.HasVariances else "estimates"
    sentences = [
        f"The {data} of {n_subjects} subjects entered a multilevel model (after Woolrich et al. 2004) in bidsbayes "
        f"{record.SoftwareVersion}, with the design {record.Formula}.",
        *_input_sentences(record, contrasts, subjects),
        "Between-subject variances were learnt by empirical Bayes and pooled over space, and their uncertainty widened "
        "the posterior.",
    ]
    if n_sites > 1:
        sentences.append(
            f"Each of the {n_sites} sites had its own mean and variance, covariates were estimated within sites, and "
            "each contrast was allowed to vary between sites as a random effect."
        )
    if not record.Group.keep_outliers:
        sentences.append("Outlying subjects and values were down-weighted.")
    if regional := next((contrast.Regional for contrast in contrasts if contrast.Regional), None):
        sentences.append(
            f"The spatial hierarchical model of Bowman et al. (2008) was also sampled, with the atlas "
            f"{regional['Atlas']}."
        )
    unit = "% signal change" if record.unit else ""
    return " ".join([*sentences, *_map_sentences(contrasts, "the residuals", unit)])


def _map_sentences(contrasts: Sequence[MapSummary], noise_source: str, unit: str) -> list[str]:
    sentences = _t_sentences([one for one in contrasts if one.Test == "t"], noise_source, unit)
    for (probability, ppm), names in _by_settings(
        [one for one in contrasts if one.Test == "F"], "Probability", "Ppm"
    ).items():
        lumps = ", within lumps judged against null maps (Efron et al. 2001)," if ppm == "protected" else ""
        sentences.append(
            f"For the F contrast{'s' if names[1:] else ''} {listing(names)}, a Bayes factor weighed any effect against "
            f"none round each voxel, and an effect was called present where its posterior probability{lumps} was above "
            f"{probability:g}."
        )
    return sentences + _place_sentences(contrasts)


def _place_sentences(contrasts: Sequence[MapSummary]) -> list[str]:
    sentences = [
        f"{who} was limited to {mask}, and so was the allowance for many voxels."
        for who, (mask,) in _grouped(contrasts, "Mask")
        if mask
    ]
    if any(contrast.HasRegions for contrast in contrasts):
        sentences.append(
            "A region's effect was the mean of its voxels' unshrunk estimates, with an error that allowed for "
            "spatially correlated noise."
        )
    for labels in dict.fromkeys(contrast.Labels for contrast in contrasts if contrast.Labels):
        sentences.append(f"Peaks were at least 8 mm apart, and were named by {labels}.")
    return sentences


def _t_sentences(contrasts: Sequence[MapSummary], noise_source: str, unit: str) -> list[str]:
    sentences = [f"{who} had {_PRIORS[prior]}." for who, (prior,) in _grouped(contrasts, "Prior")]
    if any(contrast.Prior != "flat" for contrast in contrasts):
        sentences.append(
            f"Spatially correlated noise was measured with {noise_source}, and entered the likelihood, the prior's "
            "strength, the estimate of brain-wide noise, and a sandwich estimate of the posterior variance."
        )
    if sampled := [contrast for contrast in contrasts if contrast.Sampling]:
        who = "Each contrast" if len(sampled) == len(contrasts) else listing(f"'{one.Contrast}'" for one in sampled)
        sentences.append(
            f"{who} was then sampled together with its prior's strength, by four Gibbs chains with a largest R-hat "
            f"(Vehtari et al. 2021) of {max(one.Sampling['LargestRHat'] for one in sampled if one.Sampling):.3f}."
        )
    sentences += [f"{who} {_PPMS[kind]}." for who, (kind,) in _grouped(contrasts, "Ppm")]
    if contrasts:
        sentences.append("Joint maps are excursion sets (Bolin and Lindgren 2015).")
    sentences += [
        f"{who} was called activated where its posterior probability of exceeding {threshold:g}{unit} was above "
        f"{probability:g} (Friston and Penny 2003)."
        for who, (threshold, probability) in _grouped(contrasts, "EffectThreshold", "Probability")
    ]
    return sentences + [
        f"For '{one.Contrast}' that threshold was for one standard deviation of the modulator over the study "
        f"({one.ModulatorSD:.3g})."
        if one.ModulatorSD
        else f"For '{one.Contrast}' the threshold was zero, since the modulator's standard deviation was not known."
        for one in contrasts
        if one.is_of_modulator
    ]


def _by_settings(contrasts: Sequence[MapSummary], *keys: str) -> dict[tuple[Any, ...], list[str]]:
    groups: dict[tuple[Any, ...], list[str]] = {}
    for contrast in contrasts:
        groups.setdefault(tuple(getattr(contrast, key) for key in keys), []).append(f"'{contrast.Contrast}'")
    return groups


def _grouped(contrasts: Sequence[MapSummary], *keys: str) -> list[tuple[str, tuple[Any, ...]]]:
    """The subject of a sentence for each distinct setting, with that setting."""
    groups = _by_settings(contrasts, *keys)
    return [
        (
            "Each contrast" if len(groups) == 1 else f"{'Each of' if names[1:] else 'The contrast'} {listing(names)}",
            setting,
        )
        for setting, names in groups.items()
    ]
