"""From subjects' saved DCM fits to the group's models, families and effects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.analyses.cohort.roster import Cohort
from bidsbayes.dcm import DcmFit, PebFit, fit_peb
from bidsbayes.dcm.fit import comparable, parameter_table
from bidsbayes.dcm.nested import averaged
from bidsbayes.derivatives.records import digest, provenance
from bidsbayes.inference import Gaussian, ModelComparison, compare_models
from bidsbayes.inputs.choices import Conventions
from bidsbayes.inputs.errors import InputError, naming, suggest
from bidsbayes.io.files import write_json, write_table

RECORD = "group.json"
TABLES = ("models", "families", "parameters", "average", "subjects", "subjectParameters", "prediction", "excluded")
Session = Mapping[str, DcmFit]


@dataclass(frozen=True, eq=False)
class DcmGroup:
    """A cohort's fits: for each person, each session's fits by model.

    Attributes
    ----------
    model, fields : what PEB is fitted to (default: the model that holds all others or else the commonest; B or else A)
    contrasts : weights on the design's columns, beyond the columns themselves
    """

    cohort: Cohort
    people: Sequence[Sequence[Session]]
    families: Mapping[str, Sequence[str]] = field(default_factory=dict)
    contrasts: Mapping[str, np.ndarray] = field(default_factory=dict)
    model: str | None = None
    fields: Sequence[str] = ()
    conventions: Conventions = "default"
    seed: int = 0
    n_threads: int | None = None

    def __post_init__(self) -> None:
        names = self.names
        for name in filter(None, [self.model]):
            _require_model(name, names)
        for person, sessions in zip(self.cohort.people, self.people, strict=True):
            for fits in sessions:
                with naming(person):
                    comparable(fits)
                    for name in names:
                        if name not in fits or _kind(fits[name]) != _kind(self.people[0][0][name]):
                            raise InputError(
                                f"it has no fit of the model '{name}', or one with other parameters or conventions "
                                f"than the first subject's. Fit the same models to everyone, or use --exclude."
                            )

    @property
    def names(self) -> list[str]:
        """The models."""
        return list(dict.fromkeys(name for sessions in self.people for fits in sessions for name in fits))


def _require_model(name: str, names: Sequence[str]) -> None:
    if name not in names:
        raise InputError(f"No subject has the model '{name}'. {suggest(name, names)}")


def _kind(fit: DcmFit) -> tuple[Any, ...]:
    return set(fit.free_parameters), fit.kind, fit.conventions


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
            _require_model(name, list(evidence.columns))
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


def analyse_evidence(
    evidence: pd.DataFrame, cohort: Cohort, families: Mapping[str, Sequence[str]]
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """The tables and the record of selection alone, from log evidences by subjects' labels."""
    evidence = evidence.loc[[person.label for person in cohort.people]]
    record = {"Description": "Model selection from log evidences", **provenance({"Data": digest(evidence.to_csv())})}
    return comparison_tables(evidence, families, cohort.sites)[0] | {"excluded": cohort.left_out}, record


def analyse_group(group: DcmGroup) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """The ``TABLES`` that apply, and the record."""
    cohort, names, first = group.cohort, group.names, group.people[0][0]
    evidence = pd.DataFrame(
        [{name: sum(fits[name].free_energy for fits in own) for name in names} for own in group.people]
    )
    tables, weights, chosen = {"excluded": cohort.left_out}, np.ones(evidence.shape), names[0]
    if len(names) > 1:
        compared, by_model = comparison_tables(evidence, group.families, cohort.sites, group.seed)
        tables, weights = tables | compared, by_model.subjects
        every = {parameter for fit in first.values() for parameter in fit.free_parameters}
        chosen = next(
            (name for name in names if set(first[name].free_parameters) == every), names[by_model.expected.argmax()]
        )
        tables["average"] = _group_average(group, weights)

    chosen, labels = group.model or chosen, [*map(str, cohort.people)]
    kinds = {parameter.field for parameter in first[chosen].free_parameters}
    fields, fits = (
        group.fields or ["B" if "B" in kinds else "A"],
        [[one[chosen] for one in own] for own in group.people],
    )
    peb = fit_peb(
        fits,
        cohort.design.matrix,
        fields,
        sites=cohort.sites,
        conventions=group.conventions,
        seed=group.seed,
        n_threads=group.n_threads,
    )
    extra = [peb.contrast(row, name) for name, row in group.contrasts.items()]
    tables["parameters"] = pd.concat([peb.parameters, *extra], ignore_index=True)
    tables["subjectParameters"] = peb.subjects.assign(subject=lambda table: np.array(labels)[table["subject"]])
    tables["subjects"] = pd.DataFrame(
        {
            "subject": labels,
            "site": cohort.sites or "all",
            "best_model": np.array(names)[weights.argmax(axis=1)],
            "explained_variance": [np.mean([fit.explained_variance for fit in own]) for own in fits],
            "converged": [int(all(fit.converged for one in own for fit in one.values())) for own in group.people],
            "flatlined": [int(any(fit.flatlined for fit in own)) for own in fits],
            "data_scale": [np.mean([fit.data_scale for fit in own]) for own in fits],
            "between_subject_sd": np.sqrt(peb.model.variances.mean(axis=1)),
        }
    )
    if predictions := _predictions(peb, labels, cohort.design.scales):
        tables["prediction"] = pd.concat(predictions)
    record = {
        "Description": "Model selection and parametric empirical Bayes over subjects' dynamic causal models",
        **provenance({"Data": digest(evidence.to_csv())}),
        "Model": chosen,
        "Fields": list(fields),
        "Regions": list(first[chosen].regions),
        "Connections": [
            [p.source, p.target] for p in first[chosen].free_parameters if p.source and p.source != p.target
        ],
        "Conventions": group.conventions,
        "Covariates": {name: {"Mean": mean, "SD": sd} for name, (mean, sd) in cohort.design.scales.items()},
        "FreeEnergy": peb.free_energy,
        "Converged": peb.converged,
        "Refitted": sum(fit.recording is not None for own in fits for fit in own) * (group.conventions == "default"),
        "Notes": list(peb.notes),
    }
    return tables, record


def _group_average(group: DcmGroup, weights: np.ndarray) -> pd.DataFrame:
    """The mean of these subjects' own model averages. It says nothing of other subjects."""
    first, names = group.people[0][0], group.names
    parameters = averaged([first[name] for name in names], weights[0])[0]
    mean, variance, present = np.zeros((3, len(parameters)))
    for own, chances in zip(group.people, weights, strict=True):
        for fits in own:
            found, belief, share = averaged([fits[name] for name in names], chances)
            order, count = [*map(found.index, parameters)], len(own) * len(group.people)
            mean, variance = mean + belief.mean[order] / count, variance + (belief.sd[order] / count) ** 2
            present += share[order] / count
    return parameter_table(parameters, Gaussian(mean, np.diag(variance))).assign(share_of_subjects=present)


def _predictions(peb: PebFit, subjects: Sequence[str], scales: Mapping[str, tuple[float, float]]) -> list[pd.DataFrame]:
    tables = []
    for name in peb.covariates[1:]:
        (mean, sd), table = scales.get(name, (0, 1)), peb.predict(name)
        tables.append(pd.DataFrame({"covariate": name, "subject": subjects}).join(sd * table + [mean, mean, 0]))
    return tables


def write_group(tables: Mapping[str, pd.DataFrame], record: Mapping[str, Any], path_of: Callable[[str], Path]) -> None:
    """Write each table, and then the ``RECORD``, to the path given for its name."""
    for name, table in tables.items():
        write_table(path_of(f"{name}.tsv"), table, digits=8)
    write_json(path_of(RECORD), {**record, "Tables": list(tables)})
