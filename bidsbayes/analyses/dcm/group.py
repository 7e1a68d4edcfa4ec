"""From subjects' saved DCM fits to the group's models, families and effects."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.analyses.cohort.files import scales_of, write_cohort
from bidsbayes.analyses.dcm.group_plan import DcmGroupPlan, Session, model_names, require_model
from bidsbayes.dcm import PebFit, fit_peb
from bidsbayes.dcm.fit import parameter_table
from bidsbayes.dcm.nested import averaged
from bidsbayes.derivatives.earlier import saving_answer
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import DcmGroupFolder
from bidsbayes.derivatives.group_records import DcmGroupRecord
from bidsbayes.derivatives.subject_maps import fingerprints
from bidsbayes.inference import Gaussian, ModelComparison, compare_models
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.files import write_table

logger = logging.getLogger(__name__)


def comparison_tables(
    evidence: pd.DataFrame, families: Mapping[str, Sequence[str]], sites: Sequence[str] | None, seed: int = 0
) -> tuple[dict[str, pd.DataFrame], ModelComparison]:
    """Fixed- and random-effects selection, from a table of subjects by models."""
    groups = sites if len(set(sites or ())) > 1 else None
    by_model = compare_models(evidence, groups=groups, seed=seed)
    found = {"models": (list(evidence.columns), by_model)}
    if families:
        members = [name for names in families.values() for name in names]
        for name in members:
            require_model(name, list(evidence.columns))
            if members.count(name) > 1:
                raise InputError(f"The model '{name}' is in two families. Keep it in one.")
        labels = [next((family for family in families if name in families[family]), "others") for name in evidence]
        found["families"] = (list(dict.fromkeys(labels)), compare_models(evidence, families=labels, seed=seed))
    columns = ("expected", "exceedance", "protected_exceedance", "fixed_effects", "omnibus_risk")
    tables = {
        kind: pd.DataFrame({"model": names}).assign(**{column: getattr(one, column) for column in columns})
        for kind, (names, one) in found.items()
    }
    tables["models"]["summed_log_evidence"] = evidence.sum().to_numpy()
    if groups:
        tables["models"]["sites_share_frequencies"] = float(np.squeeze(np.asarray(by_model.same_frequencies)))
    return tables, by_model


def pool_evidence(plan: DcmGroupPlan, evidence: pd.DataFrame, saved: DcmGroupFolder) -> DcmGroupFolder:
    """Save selection alone, from a table of log evidences by subjects' labels."""
    evidence = evidence.loc[[person.label for person in plan.cohort.people]]
    tables = comparison_tables(evidence, plan.families, plan.cohort.sites, plan.settings.random_seed)[0]
    keys = {"Description": "Model selection from log evidences", "Models": {name: [] for name in evidence}}
    return _save(plan, saved, evidence, tables, keys)


def pool_dcms(plan: DcmGroupPlan, saved: DcmGroupFolder, n_threads: int | None = None) -> DcmGroupFolder:
    """Compare the models, fit PEB to one of them, and save the tables."""
    cohort = plan.cohort
    people = plan.read_fits()
    names = model_names(people)
    first = people[0][0]
    logger.info(f"Pooling DCMs. Subjects: {len(people)}. Models: {len(names)}.")
    evidence = pd.DataFrame([{name: sum(fits[name].free_energy for fits in own) for name in names} for own in people])
    tables: dict[str, pd.DataFrame] = {}
    weights = np.ones(evidence.shape)
    chosen = names[0]
    if len(names) > 1:
        tables, by_model = comparison_tables(evidence, plan.families, cohort.sites, plan.settings.random_seed)
        weights = by_model.subjects
        every = {parameter for fit in first.values() for parameter in fit.free_parameters}
        fullest = (name for name in names if set(first[name].free_parameters) == every)
        chosen = next(fullest, names[by_model.expected.argmax()])
        tables["average"] = _group_average(people, names, weights)

    chosen = plan.model or chosen
    parameters = first[chosen].free_parameters
    fields = list(plan.fields) or ["B" if any(parameter.field == "B" for parameter in parameters) else "A"]
    fits = [[one[chosen] for one in own] for own in people]
    peb = fit_peb(
        fits,
        cohort.design.matrix,
        fields,
        sites=cohort.sites,
        conventions=plan.conventions,
        seed=plan.settings.random_seed,
        n_threads=n_threads,
    )
    for note in peb.notes:
        logger.warning(note)
    if not peb.converged:
        logger.warning("the group's model did not converge.")

    labels = [str(person) for person in cohort.people]
    extra = [peb.contrast(row, name) for name, row in plan.contrasts.items()]
    tables["parameters"] = pd.concat([peb.parameters, *extra], ignore_index=True)
    tables["subjectParameters"] = peb.subjects.assign(subject=lambda table: np.array(labels)[table["subject"]])
    tables["subjects"] = pd.DataFrame(
        {
            "subject": labels,
            "site": cohort.sites or "all",
            "best_model": np.array(names)[weights.argmax(axis=1)],
            "explained_variance": [np.mean([fit.explained_variance for fit in own]) for own in fits],
            "converged": [int(all(fit.converged for one in own for fit in one.values())) for own in people],
            "flatlined": [int(any(fit.flatlined for fit in own)) for own in fits],
            "data_scale": [np.mean([fit.data_scale for fit in own]) for own in fits],
            "between_subject_sd": np.sqrt(peb.model.variances.mean(axis=1)),
        }
    )
    if predictions := _predictions(peb, labels, cohort.design.scales):
        tables["prediction"] = pd.concat(predictions)
    n_refittable = sum(fit.recording is not None for own in fits for fit in own)
    keys = {
        "Models": {name: sorted(parameter.name for parameter in first[name].free_parameters) for name in names},
        "Model": chosen,
        "Fields": fields,
        "Regions": list(first[chosen].regions),
        "Connections": [(one.source, one.target) for one in parameters if one.source and one.source != one.target],
        "FreeEnergy": peb.free_energy,
        "Converged": peb.converged,
        "Refitted": n_refittable if plan.conventions == "default" else 0,
        "Notes": list(peb.notes),
    }
    return _save(plan, saved, evidence, tables, keys)


def _save(
    plan: DcmGroupPlan,
    saved: DcmGroupFolder,
    evidence: pd.DataFrame,
    tables: Mapping[str, pd.DataFrame],
    keys: Mapping[str, Any],
) -> DcmGroupFolder:
    record = DcmGroupRecord(
        Fingerprint=Fingerprint.from_contents(evidence.to_csv(), plan.settings.model_dump()),
        Subjects=fingerprints(one for _, one in plan.results),
        Tables=["excluded", *tables],
        Group=plan.settings,
        Families={name: list(members) for name, members in plan.families.items()},
        Conventions=plan.conventions,
        CovariateNotes=list(plan.cohort.notes),
        Covariates=scales_of(plan.cohort),
        **keys,
    )
    with saving_answer(saved, record) as stage:
        write_cohort(stage, saved, plan.cohort)
        for name, table in tables.items():
            write_table(stage(saved.file(name)), table, digits=8)
    return saved


def _group_average(people: Sequence[Sequence[Session]], names: Sequence[str], weights: np.ndarray) -> pd.DataFrame:
    """The mean of these subjects' own model averages. It says nothing of other subjects."""
    parameters = averaged([people[0][0][name] for name in names], weights[0])[0]
    mean, variance, present = np.zeros((3, len(parameters)))
    for own, chances in zip(people, weights, strict=True):
        count = len(own) * len(people)
        for fits in own:
            found, belief, share = averaged([fits[name] for name in names], chances)
            order = [found.index(parameter) for parameter in parameters]
            mean += belief.mean[order] / count
            variance += (belief.sd[order] / count) ** 2
            present += share[order] / count
    return parameter_table(parameters, Gaussian(mean, np.diag(variance))).assign(share_of_subjects=present)


def _predictions(peb: PebFit, subjects: Sequence[str], scales: Mapping[str, tuple[float, float]]) -> list[pd.DataFrame]:
    tables = []
    for name in peb.covariates[1:]:
        mean, sd = scales.get(name, (0, 1))
        table = peb.predict(name)
        tables.append(pd.DataFrame({"covariate": name, "subject": subjects}).join(sd * table + [mean, mean, 0]))
    return tables
