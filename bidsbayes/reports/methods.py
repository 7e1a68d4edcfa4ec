"""A methods paragraph that describes what was run, with the papers that it cites."""

from collections.abc import Mapping, Sequence
from typing import Any

from bidsbayes.derivatives.records import FitRecord, GroupRecord, MapSummary
from bidsbayes.inputs.errors import listing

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
_PPMS = {
    "protected": "could be exactly zero. Its effect was taken to be present only above a floor, within lumps whose "
    "probability of being real was one less their local false discovery rate (Efron et al. 2001) against null maps",
    "gaussian": "was assumed to be nowhere exactly zero, so its probabilities do not hold where there is no effect",
}


def first_level_methods(record: FitRecord, contrasts: Sequence[MapSummary]) -> str:
    """The paragraph for a fit's record and its contrasts' sidecars."""
    model = record.Settings
    runs = record.Runs
    sentences = [
        f"First-level analysis used bidsbayes {record.SoftwareVersion}, which runs on Nipype "
        "(Gorgolewski et al. 2011).",
        f"The data were not smoothed, and were scaled to percent of {_BASELINES[model.scaling]}'s mean.",
        *_response_sentences(record.Design),
    ]
    if confounds := list(dict.fromkeys(name for run in runs for name in run.Confounds)):
        sentences.append(f"The confound regressors were {listing(confounds, 30)}.")
    if high_pass := max(run.HighPass for run in runs):
        sentences.append(f"Discrete cosines modelled drifts slower than {high_pass:g} s.")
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


def _response_sentences(design: Mapping[str, Any]) -> list[str]:
    steps = [step for step in design["Transformations"] if step["Name"].lower() == "convolve"]
    shapes = {
        "spm": "the canonical haemodynamic response (Friston et al. 1998), scaled so that a long block reaches one",
        "glover": "the response of Glover (1999), scaled so that a long block reaches one",
        "fir": "a finite impulse response",
    }
    sentences = []
    for model in dict.fromkeys(
        [*(step["Model"] for step in steps), *filter(None, [(design["HRF"] or {}).get("Model")])]
    ):
        shape, *derivatives = model.split(" + ")
        more = ["", ", with its temporal derivative", ", with its temporal and dispersion derivatives"][
            len(derivatives)
        ]
        sentences.append(f"Events were convolved with {shapes[shape]}{more}.")
    return sentences


def group_methods(record: GroupRecord, contrasts: Sequence[MapSummary], n_subjects: int, n_sites: int) -> str:
    """The paragraph for a group's record and its contrasts' sidecars."""
    data = "unsmoothed estimates and their variances" if record.HasVariances else "estimates"
    sentences = [
        f"The {data} of {n_subjects} subjects entered a multilevel model (after Woolrich et al. 2004) in bidsbayes "
        f"{record.SoftwareVersion}, with the design {record.Formula}.",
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


def _grouped(contrasts: Sequence[MapSummary], *keys: str) -> list[tuple[str, tuple[Any, ...]]]:
    """The subject of a sentence for each distinct setting, with that setting."""
    groups: dict[tuple[Any, ...], list[str]] = {}
    for contrast in contrasts:
        groups.setdefault(tuple(getattr(contrast, key) for key in keys), []).append(f"'{contrast.Contrast}'")
    return [
        (
            "Each contrast" if len(groups) == 1 else f"{'Each of' if names[1:] else 'The contrast'} {listing(names)}",
            setting,
        )
        for setting, names in groups.items()
    ]
