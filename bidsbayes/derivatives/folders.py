"""Each kind of result in an output folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from bidsbayes.derivatives import outputs
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.group_records import (
    CohortRecord,
    DcmGroupRecord,
    GroupRecord,
    LooseDcmRecord,
    SelectionRecord,
)
from bidsbayes.derivatives.records import (
    AnatomyRecord,
    DcmRecord,
    EvidenceRecord,
    FiguresRecord,
    FitRecord,
    PreprocessedRecord,
    Record,
)
from bidsbayes.derivatives.store import SavedResult
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.geometry.labels import Labels, anatomical_labels
from bidsbayes.inputs.errors import InputError, OutputError
from bidsbayes.inputs.images import load_image
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.files import file_digest, load_table
from bidsbayes.io.names import GRID_ENTITIES, entities_of, file_labels


class AnatomyFolder(SavedResult[AnatomyRecord]):
    """The results of one T1w."""

    datatype = "anat"
    outputs = outputs.ANATOMY
    record_type = AnatomyRecord

    @classmethod
    def from_t1w(cls, out_dir: Path, t1w: Path) -> Self:
        """A file that has no BIDS name becomes a subject with the name that it has."""
        if t1w.name.startswith("sub-"):
            return cls(out_dir, {key: value for key, value in entities_of(t1w).items() if key not in ("desc", "space")})
        name = t1w.name.removesuffix(".gz").removesuffix(".nii")
        return cls(out_dir, {"sub": file_labels([name])[name]})

    def files(self, space: str) -> dict[str, Path]:
        """Every result but the record, by its key."""
        return {key: self.file(key, space=space) for key in self.outputs if key != "record"}

    def _labels(self) -> dict[str, Sequence[str]]:
        return {"space": [self.record().Template]}


class PreprocessedFolder(SavedResult[PreprocessedRecord]):
    """A raw run that was preprocessed. Its entities hold its space, if it has one."""

    datatype = "func"
    outputs = outputs.PREPROCESSED
    record_type = PreprocessedRecord

    @property
    def raw_entities(self) -> dict[str, str]:
        """Those of the run as it was acquired."""
        return {key: value for key, value in self.entities.items() if key not in GRID_ENTITIES}

    def _runs(self) -> list[Mapping[str, str]]:
        return [self.raw_entities]


class ContrastsFolder[Kind: Record](SavedResult[Kind]):
    """A result that has maps of contrasts."""

    def contrast_file(self, label: str, key: str) -> Path:
        """One of a contrast's files."""
        return self.file(key, contrast=label)

    def has(self, path: Path) -> bool:
        """Whether a file that only some results have is part of this one."""
        record = self.readable_record()
        return record is not None and path.name in (record.Files or ()) and path.is_file()

    def anatomical_labels(self) -> Labels | None:
        """The user's labels, if any were given, or else those that its space has."""
        if not self.has(self.file("labels")):
            return anatomical_labels(self.entities.get("space"))
        names = load_table(self.file("label_names"), text=["name"])
        by_index = dict(zip(names["index"].astype(int), names["name"], strict=True))
        return Labels(load_image(self.file("labels"), "The labels", dense=True), by_index).on(self.domain())

    def contrasts(self, test: str | None = "t") -> dict[str, MapSummary]:
        """The summary of each saved t contrast, or F contrast, or of both for ``None``, by its label."""
        listed = self.record().Files
        found = {}
        for path in sorted(self.folder.glob(self.contrast_file("*", "summary").name)):
            label = entities_of(path)["contrast"]
            if listed is not None and path.name in listed:
                found[label] = MapSummary.read(path)
            elif listed is None and path == self.contrast_file(label, "summary"):
                # A user's own sidecar may have such a name, but not our keys.
                with suppress(InputError):
                    found[label] = MapSummary.read(path)
        return {label: summary for label, summary in found.items() if test in (None, summary.Test)}


class FitFolder(ContrastsFolder[FitRecord]):
    """A GLM of the runs that share its entities."""

    datatype = "func"
    outputs = outputs.FIT
    record_type = FitRecord

    def run_likelihood_files(self, record: FitRecord) -> list[Path]:
        """Each run's own likelihood. That of a fit's only run is the fit's."""
        if len(record.Runs) == 1:
            return [self.file("likelihood")]
        return [self.run_file("run_likelihood", run.Entities) for run in record.Runs]

    def files_of_contrasts(self, labels: Sequence[str]) -> set[Path]:
        """The names of these contrasts' files."""
        return set(
            self.named_files((outputs.T_CONTRAST | outputs.F_CONTRAST | outputs.REGIONS).values(), contrast=labels)
        )

    def _run_entities(self, run: Mapping[str, str]) -> Mapping[str, str]:
        marks = {key: value for key, value in self.entities.items() if key == "model"}
        # A run of a fit of several tasks may be in its own task's fit too.
        if run.get("task") != self.entities.get("task"):
            marks["fit"] = self.entities["task"]
        return {**run, **marks}

    def _labels(self) -> dict[str, Sequence[str]]:
        return {"contrast": list(self.contrasts(None))}

    def _runs(self) -> list[Mapping[str, str]]:
        return [run.Entities for run in self.record().Runs]


class DcmFolder(SavedResult[DcmRecord]):
    """The fits of one model file to some runs. Its entities end with the file's label, as ``desc``."""

    datatype = "func"
    outputs = outputs.DCM
    record_type = DcmRecord

    def _run_entities(self, run: Mapping[str, str]) -> Mapping[str, str]:
        return {**run, "desc": self.entities["desc"]}

    def _runs(self) -> list[Mapping[str, str]]:
        return [run.Entities for run in self.record().Runs]


class EvidenceFolder(SavedResult[EvidenceRecord]):
    """The evidence for several models of the same runs."""

    datatype = "func"
    outputs = outputs.EVIDENCE
    record_type = EvidenceRecord

    def _labels(self) -> dict[str, Sequence[str]]:
        labels = [model.Label for model in self.record().Models.values()]
        return {"model": labels, "nested": labels}


class CohortFolder[Kind: CohortRecord](SavedResult[Kind]):
    """A result of a group, which has a folder of its own."""

    datatype = "group"

    @classmethod
    def all_in(cls, out_dir: Path) -> list[Self]:
        """The finished ones."""
        candidates = (cls(out_dir, entities_of(folder)) for folder in sorted(out_dir.glob(f"{cls.datatype}/*/")))
        return [saved for saved in candidates if saved.record_file.is_file()]

    @property
    def folder(self) -> Path:
        """It is named after the entities."""
        return self.out_dir / self.datatype / self.stem


class GroupFolder(CohortFolder[GroupRecord], ContrastsFolder[GroupRecord]):
    """The group maps of one first-level contrast."""

    outputs = outputs.GROUP
    record_type = GroupRecord

    def shrunk_file(self, dataset: str, label: str) -> Path:
        """A subject's map, shrunk towards the group."""
        site = f"dataset-{file_labels([dataset])[dataset]}_" if dataset else ""
        return self.folder / "subjects" / f"{site}sub-{label}_{self.path(outputs.SHRUNK_SUBJECT.ending).name}"

    def _subjects(self, column: str) -> list[str]:
        path = self.file("subjects")
        return list(load_table(path, text=["subject", "site"])[column]) if path.is_file() else []

    def _labels(self) -> dict[str, Sequence[str]]:
        return {"contrast": list(self.contrasts(None)), "site": list(file_labels(self._subjects("site")).values())}

    def _unlisted_files(self) -> set[Path]:
        people = (name.rpartition("/") for name in self._subjects("subject"))
        shrunk = {self.shrunk_file(dataset, name.removeprefix("sub-")) for dataset, _, name in people}
        return super()._unlisted_files() | shrunk


class SelectionFolder(CohortFolder[SelectionRecord]):
    """A group's maps of model selection."""

    outputs = outputs.SELECTION
    record_type = SelectionRecord

    def _labels(self) -> dict[str, Sequence[str]]:
        return {"model": list(self.record().Models.values())}


class DcmGroupFolder(CohortFolder[DcmGroupRecord]):
    """A group's tables of one DCM model file."""

    outputs = outputs.DCM_GROUP
    record_type = DcmGroupRecord

    def _unlisted_files(self) -> set[Path]:
        return {self.path(f"{name}.tsv") for name in self.record().Tables}


class LooseFolder[Kind: Record](SavedResult[Kind]):
    """A result of ``bidsbayes-dcm``, whose files are in the output folder itself, with no entities."""

    @property
    def folder(self) -> Path:
        """The output folder."""
        return self.out_dir

    def path(self, ending: str) -> Path:
        """The file of this name."""
        return self.folder / ending

    @property
    def report_file(self) -> Path:
        """The page that shows just this result."""
        return self.path("report.html")

    def check_free(self) -> None:
        """Refuse a folder in which files of these names are not an earlier result of this kind."""
        if self.out_dir.is_file():
            raise OutputError(f"The output folder {self.out_dir} is a file. Choose another path.")
        if self.own_files():
            return
        for path in self.named_files(self.outputs.values()):
            if path.exists():
                raise OutputError(f"{path} exists, and is no earlier result of this command. Choose another folder.")


class LooseDcmFolder(LooseFolder[LooseDcmRecord]):
    """The fits of ``bidsbayes-dcm fit``."""

    outputs = outputs.LOOSE_DCM
    record_type = LooseDcmRecord

    def record(self) -> LooseDcmRecord:
        """Stored fits may have no record file, and then speak for themselves."""
        if self.record_file.exists():
            return super().record()
        fits = self.file("fits")
        return LooseDcmRecord(Models=list(load_fits(fits)), Fingerprint=Fingerprint(Data=file_digest(fits)))


class LooseDcmGroupFolder(LooseFolder[DcmGroupRecord], DcmGroupFolder):
    """The tables of ``bidsbayes-dcm group``."""


class FiguresFolder(SavedResult[FiguresRecord]):
    """The figures of one report."""

    datatype = "figures"
    outputs = outputs.FIGURES
    record_type = FiguresRecord

    @classmethod
    def from_report(cls, report: Path) -> Self:
        """They are in ``figures``, beside the report."""
        return cls(report.parent, {"report": report.stem})

    @property
    def folder(self) -> Path:
        """It has the report's name."""
        return self.out_dir / self.datatype / self.entities["report"]

    def path(self, ending: str) -> Path:
        """The file of this name."""
        return self.folder / ending

    def fingerprint(self, kind: str) -> Fingerprint:
        """Of the report as it is now, and a format."""
        return Fingerprint.from_contents([file_digest(self.out_dir / f"{self.entities['report']}.html")], kind)


def group_results(out_dir: Path) -> list[CohortFolder[Any]]:
    """Every finished group analysis in an output folder."""
    return [*SelectionFolder.all_in(out_dir), *GroupFolder.all_in(out_dir), *DcmGroupFolder.all_in(out_dir)]


def report_file(out_dir: Path, subject: str) -> Path:
    """Where a subject's report is."""
    return out_dir / f"sub-{subject}.html"
