"""The one table of outputs. docs/outputs.md says what each file means, and a test holds the two together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from string import Formatter


@dataclass(frozen=True)
class Output:
    """One kind of file.

    Attributes
    ----------
    ending : str
        What follows a result's entities in the file's name. Names in braces stand for labels.
    sidecar : bool
        Whether a JSON file of the same name describes it.
    grid_sidecar : bool
        Whether it has such a file only to say where its grid is. Every record that has one lists it.
    of_run : bool
        Whether there is one for each run, named after that run.
    shared : bool
        Whether a group analysis elsewhere needs it.
    always_listed : bool
        Whether every record of a result that has this file lists it. If so, its name alone never makes a file ours.
    """

    ending: str
    sidecar: bool = False
    grid_sidecar: bool = False
    of_run: bool = False
    shared: bool = False
    always_listed: bool = False

    def endings(self, labels: Mapping[str, Sequence[str]]) -> Iterator[str]:
        """The ending, with every combination of these labels filled in."""
        names = [name for _, name, _, _ in Formatter().parse(self.ending) if name]
        for chosen in product(*(labels[name] for name in names)):
            yield self.ending.format(**dict(zip(names, chosen, strict=True)))


def _statmap(start: str, **options: bool) -> Output:
    return Output(f"{start}_statmap.nii.gz", **options)


T_CONTRAST = {
    "effect": _statmap("contrast-{contrast}_stat-effect", sidecar=True),
    "variance": _statmap("contrast-{contrast}_stat-variance", sidecar=True),
    "t": _statmap("contrast-{contrast}_stat-t", sidecar=True),
    "unshrunk_effect": _statmap("desc-unshrunk_contrast-{contrast}_stat-effect", sidecar=True, shared=True),
    "unshrunk_variance": _statmap("desc-unshrunk_contrast-{contrast}_stat-variance", sidecar=True, shared=True),
    "classes": Output("contrast-{contrast}_dseg.nii.gz", sidecar=True),
    "clusters": Output("contrast-{contrast}_clusters.tsv"),
    "peak_table": Output("contrast-{contrast}_peakTable.tsv", always_listed=True),
    "joint_peak_table": Output("contrast-{contrast}_jointPeakTable.tsv", always_listed=True),
    "ladder": Output("contrast-{contrast}_ladder.npz", always_listed=True),
    "joint_ppm": _statmap("contrast-{contrast}_stat-jointppm", sidecar=True),
    "ppm": _statmap("contrast-{contrast}_stat-ppm", sidecar=True),
}
F_CONTRAST = {
    "log_bayes_factor": _statmap("contrast-{contrast}_stat-logBF", sidecar=True),
    "peak_table": T_CONTRAST["peak_table"],
    "ppm": T_CONTRAST["ppm"],
}
# With a mask or regions. A subject's file of places lets bidsbayes-ppm use them again.
REGIONS = {
    "region_table": Output("contrast-{contrast}_regionTable.tsv", always_listed=True),
    "places": Output("contrast-{contrast}_places.npz", always_listed=True),
}
_SUMMARY = Output("contrast-{contrast}_stat-ppm_statmap.json", shared=True)
# The user's own anatomical names.
_LABELS = {
    "labels": Output("desc-labels_dseg.nii.gz", always_listed=True),
    "label_names": Output("desc-labels_dseg.tsv", always_listed=True),
}

# Of a result on a surface.
_GEOMETRY = Output("geometry.npz", shared=True, always_listed=True)

FIT = {
    "geometry": _GEOMETRY,
    "record": Output("likelihood.json", shared=True),
    "likelihood": Output("likelihood.npz", shared=True),
    "run_likelihood": Output("desc-run_likelihood.npz", of_run=True, shared=True),
    "design": Output("design.tsv", of_run=True),
    "excerpt": Output("excerpt.npz", of_run=True, always_listed=True),
    "response": Output("response.tsv", of_run=True, always_listed=True),
    "curves": Output("curves.tsv", always_listed=True),
    "trial_estimates": Output("desc-trials_betaseries.nii.gz", sidecar=True, of_run=True, always_listed=True),
    "trials": Output("desc-trials_betaseries.tsv", of_run=True, always_listed=True),
    "mask": Output("desc-brain_mask.nii.gz", sidecar=True),
    "underlay": Output("underlay.nii.gz"),
    "tissues": Output("probseg.nii.gz", grid_sidecar=True),
    **_LABELS,
    **T_CONTRAST,
    **F_CONTRAST,
    **REGIONS,
    "summary": _SUMMARY,
}

EVIDENCE = {
    "geometry": _GEOMETRY,
    "record": Output("evidence.json", shared=True),
    "totals": Output("evidence.tsv"),
    "evidence": _statmap("model-{model}_stat-logEvidence", shared=True),
    "nested": _statmap("model-{model}_against-{nested}_stat-logBF"),
}

ANATOMY = {
    "record": Output("dseg.json"),
    "labels": Output("dseg.nii.gz"),
    "T1w": Output("desc-preproc_T1w.nii.gz", sidecar=True),
    "template_T1w": Output("space-{space}_desc-preproc_T1w.nii.gz", sidecar=True),
    **{name: Output(f"label-{name}_probseg.nii.gz") for name in ("GM", "WM", "CSF")},
    **{
        f"template_{name}": Output(f"space-{{space}}_label-{name}_probseg.nii.gz", grid_sidecar=True)
        for name in ("GM", "WM", "CSF")
    },
    "mask": Output("desc-brain_mask.nii.gz"),
    "bias": Output("biasfield.nii.gz"),
    "prior_WM": Output("space-{space}_desc-templateWM_mask.nii.gz", grid_sidecar=True),
    "to_template": Output("from-T1w_to-{space}_mode-image_xfm.nii.gz"),
    "from_template": Output("from-{space}_to-T1w_mode-image_xfm.nii.gz"),
    "volumes": Output("volumes.tsv"),
}

PREPROCESSED = {
    "record": Output("desc-preproc_bold.json"),
    "bold": Output("desc-preproc_bold.nii.gz"),
    "mask": Output("desc-preproc_mask.nii.gz", grid_sidecar=True),
    "reference": Output("boldref.nii.gz"),
    "confounds": Output("desc-confounds_timeseries.tsv", of_run=True),
    "to_T1w": Output("from-boldref_to-T1w_mode-image_xfm.txt", of_run=True),
}

DCM_FITS = {
    "models": Output("models.tsv"),
    "parameters": Output("parameters.tsv"),
    "bayes_factors": Output("bayesfactors.tsv"),
    "fits": Output("dcm.npz", shared=True),
}
LOOSE_DCM = {"record": Output("dcm.json"), **DCM_FITS}
DCM = {
    "record": Output("dcm.json", shared=True),
    **DCM_FITS,
    "regions": Output("regions.tsv"),
    "series": Output("timeseries.tsv", sidecar=True, of_run=True),
}

_COHORT = {
    "subjects": Output("subjects.tsv"),
    "visits": Output("visits.tsv", always_listed=True),
    "excluded": Output("excluded.tsv"),
}
_COVERAGE = {
    "geometry": replace(_GEOMETRY, shared=False),
    "count": _statmap("stat-count"),
    "mask": Output("desc-brain_mask.nii.gz"),
    "underlay": Output("underlay.nii.gz"),
}
REGIONAL = {
    "regional_mean": _statmap("contrast-{contrast}_desc-regional_stat-mean"),
    "regional_sd": _statmap("contrast-{contrast}_desc-regional_stat-sd"),
    "voxel_ppm": _statmap("contrast-{contrast}_desc-regional_stat-probability"),
    "region_ppm": _statmap("contrast-{contrast}_desc-regionMean_stat-probability"),
    "regions": Output("contrast-{contrast}_regions.tsv"),
    "pairs": Output("contrast-{contrast}_regionPairs.tsv"),
}
GROUP = {
    "record": Output("model.json"),
    **_COHORT,
    **_COVERAGE,
    **_LABELS,
    "design": Output("design.tsv"),
    "between_sd": _statmap("site-{site}_stat-betweenSD"),
    **{key: replace(output, sidecar=False, shared=False) for key, output in (T_CONTRAST | F_CONTRAST).items()},
    "summary": replace(_SUMMARY, shared=False),
    "site_mean": _statmap("contrast-{contrast}_site-{site}_stat-mean"),
    "site_sd": _statmap("contrast-{contrast}_site-{site}_stat-sd"),
    "heterogeneity": _statmap("contrast-{contrast}_stat-heterogeneity"),
    "new_site": _statmap("contrast-{contrast}_desc-newSite_stat-probability"),
    "without_any_site": _statmap("contrast-{contrast}_desc-withoutAnySite_stat-probability"),
    "peaks": Output("contrast-{contrast}_peaks.tsv"),
    "site_check": Output("contrast-{contrast}_siteCheck.tsv"),
    "region_table": REGIONS["region_table"],
    "region_values": Output("regionValues.tsv", always_listed=True),
    **REGIONAL,
}
# In the group's folder "subjects", and named after the subject too.
SHRUNK_SUBJECT = _statmap("desc-shrunk_stat-effect")

SELECTION = {
    "record": Output("selection.json"),
    **_COHORT,
    **_COVERAGE,
    "winner": Output("desc-winner_dseg.nii.gz"),
    "models": Output("desc-winner_dseg.tsv"),
    "expected": _statmap("model-{model}_stat-frequency"),
    "exceedance": _statmap("model-{model}_stat-exceedance"),
    "protected_exceedance": _statmap("model-{model}_stat-protectedExceedance"),
    "omnibus_risk": _statmap("stat-omnibusRisk"),
    "same_frequencies": _statmap("stat-sameFrequencies"),
}

# In the folder figures/<report>, beside a file for each figure.
FIGURES = {
    "record": Output("figures.json"),
    "thresholded_effect": _statmap("contrast-{contrast}_desc-thresholded_stat-effect", always_listed=True),
    "thresholded_ppm": _statmap("contrast-{contrast}_desc-thresholded_stat-ppm", always_listed=True),
}

DCM_GROUP = {
    "record": Output("group.json"),
    **_COHORT,
    **{
        name: Output(f"{name}.tsv")
        for name in ("models", "families", "average", "parameters", "subjectParameters", "prediction")
    },
}
