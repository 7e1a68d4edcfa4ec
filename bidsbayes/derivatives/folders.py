"""Where each kind of result is in the output folder, and what its files are called."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from bidsbayes.derivatives.records import read_record
from bidsbayes.inputs.text import read_json
from bidsbayes.io.names import entities_of, file_labels, stem_of

DCM_ENDINGS = ("dcm.json", "dcm.npz", "models.tsv", "parameters.tsv", "bayesfactors.tsv", "regions.tsv", "timeseries.*")

# The ending of each of a contrast's files, after the source's entities.
CONTRAST_FILES = {
    "effect": "contrast-{}_stat-effect_statmap.nii.gz",
    "variance": "contrast-{}_stat-variance_statmap.nii.gz",
    "t": "contrast-{}_stat-t_statmap.nii.gz",
    "unshrunk_effect": "desc-unshrunk_contrast-{}_stat-effect_statmap.nii.gz",
    "unshrunk_variance": "desc-unshrunk_contrast-{}_stat-variance_statmap.nii.gz",
    "classes": "contrast-{}_dseg.nii.gz",
    "clusters": "contrast-{}_clusters.tsv",
    "joint_ppm": "contrast-{}_stat-jointppm_statmap.nii.gz",
    "ppm": "contrast-{}_stat-ppm_statmap.nii.gz",
}
# An F contrast has only these.
EVIDENCE_FILES = {"log_bayes_factor": "contrast-{}_stat-logBF_statmap.nii.gz", "ppm": CONTRAST_FILES["ppm"]}


def sidecar_of(path: Path) -> Path:
    """The JSON file that describes a file."""
    return path.with_name(path.name.split(".")[0] + ".json")


@dataclass(frozen=True)
class _Folder:
    """Where the files that start with some entities are."""

    out_dir: Path
    entities: Mapping[str, str]
    datatype: ClassVar[str]
    record_ending: ClassVar[str]

    @property
    def stem(self) -> str:
        """How all of its file names start."""
        return stem_of(self.entities)

    @property
    def folder(self) -> Path:
        """The folder of its subject, session and type of data."""
        levels = (f"{key}-{self.entities[key]}" for key in ("sub", "ses") if key in self.entities)
        return self.out_dir.joinpath(*levels, self.datatype)

    @property
    def record_file(self) -> Path:
        """Written last, so results without it are unfinished."""
        return self.path(self.record_ending)

    def path(self, ending: str) -> Path:
        """The file with this ending."""
        return self.folder / f"{self.stem}_{ending}"

    def record(self) -> dict[str, Any]:
        """What was done, to which files, and how."""
        return read_record(self.record_file)

    @classmethod
    def finished(cls, out_dir: Path, subject: str) -> list[Self]:
        """Those of a subject that have their record."""
        records = sorted((out_dir / f"sub-{subject}").glob(f"**/{cls.datatype}/sub-*_{cls.record_ending}"))
        return [cls(out_dir, entities_of(path)) for path in records]


class AnatomyFolder(_Folder):
    """Where the results of one T1w are."""

    datatype, record_ending = "anat", "dseg.json"

    @classmethod
    def of(cls, out_dir: Path, t1w: Path) -> Self:
        """For a T1w file. One that has no BIDS name becomes a subject with the name that it has."""
        entities = {key: value for key, value in entities_of(t1w).items() if key not in ("desc", "space")}
        name = re.sub(r"\.nii(\.gz)?$", "", t1w.name)
        return cls(out_dir, entities if t1w.name.startswith("sub-") else {"sub": file_labels([name])[name]})

    def files(self, space: str) -> dict[str, Path]:
        """Every result but the record, by a short name."""
        images = {"T1w": "desc-preproc_T1w", **{name: f"label-{name}_probseg" for name in ("GM", "WM", "CSF")}}
        images |= {f"template_{name}": f"space-{space}_{ending}" for name, ending in images.items()}
        images |= {
            "labels": "dseg",
            "mask": "desc-brain_mask",
            "bias": "biasfield",
            "prior_WM": f"space-{space}_desc-templateWM_mask",
            "to_template": f"from-T1w_to-{space}_mode-image_xfm",
            "from_template": f"from-{space}_to-T1w_mode-image_xfm",
        }
        return {"volumes": self.path("volumes.tsv")} | {name: self.path(f"{images[name]}.nii.gz") for name in images}

    def remove(self) -> None:
        """Remove the results that the record describes, and the record first."""
        if self.record_file.is_file():
            for path in [self.record_file, *self.files(self.record()["Template"]).values()]:
                path.unlink(missing_ok=True)
                sidecar_of(path).unlink(missing_ok=True)


class FitFolder(_Folder):
    """Where one fit's files are. A fit pools the runs that share its entities."""

    datatype, record_ending = "func", "likelihood.json"

    def contrast_file(self, label: str, kind: str) -> Path:
        """One of the ``CONTRAST_FILES`` or ``EVIDENCE_FILES``."""
        return self.path((CONTRAST_FILES | EVIDENCE_FILES)[kind].format(label))

    def contrasts(self, test: str = "t") -> dict[str, dict[str, Any]]:
        """The PPM sidecar of each saved t or F contrast, by its label."""
        pattern = sidecar_of(self.contrast_file("*", "ppm")).name
        found = {entities_of(path)["contrast"]: read_json(path) for path in sorted(self.folder.glob(pattern))}
        return {label: sidecar for label, sidecar in found.items() if sidecar["Test"] == test}

    def run_likelihood_files(self, record: Mapping[str, Any]) -> list[Path]:
        """Each run's own likelihood. That of a fit's only run is the fit's."""
        if len(record["Runs"]) == 1:
            return [self.path("likelihood.npz")]
        return [self.run_file(run["Entities"], "desc-run_likelihood.npz") for run in record["Runs"]]

    def run_file(self, entities: Mapping[str, str], ending: str) -> Path:
        """A file of one of its runs."""
        model = {key: value for key, value in self.entities.items() if key == "model"}
        return self.folder / f"{stem_of({**entities, **model})}_{ending}"


class DcmFolder(_Folder):
    """Where the fits of one model file to some runs are. Its entities end with the file's label, as ``desc``."""

    datatype, record_ending = "func", "dcm.json"

    def series_file(self, run: Mapping[str, str]) -> Path:
        """One run's regional series."""
        return self.folder / f"{stem_of(run)}_desc-{self.entities['desc']}_timeseries.tsv"

    def remove(self) -> None:
        """Remove the results, and the record first."""
        series = [self.series_file(run["Entities"]) for run in self.record()["Runs"]]
        for path in [*map(self.path, DCM_ENDINGS[:-1]), *series, *map(sidecar_of, series)]:
            path.unlink(missing_ok=True)


class EvidenceFolder(_Folder):
    """Where the evidence for several models of the same runs is."""

    datatype, record_ending = "func", "evidence.json"

    def evidence_file(self, label: str) -> Path:
        """A model's map."""
        return self.path(f"model-{label}_stat-logEvidence_statmap.nii.gz")

    def nested_file(self, label: str, nested: str) -> Path:
        """The Savage-Dickey map for a model, against one nested in it."""
        return self.path(f"model-{label}_against-{nested}_stat-logBF_statmap.nii.gz")

    def remove(self) -> None:
        """Remove the results, and the record first."""
        patterns = (self.record_file, self.path("evidence.tsv"), self.evidence_file("*"), self.nested_file("*", "*"))
        for path in (path for pattern in patterns for path in self.folder.glob(pattern.name)):
            path.unlink()


class GroupFolder(FitFolder):
    """Where the group maps of one first-level contrast are."""

    datatype, record_ending = "group", "model.json"
    FILES: ClassVar[dict[str, str]] = {
        "count": "stat-count_statmap.nii.gz",
        "mask": "desc-brain_mask.nii.gz",
        "underlay": "underlay.nii.gz",
        "subjects": "subjects.tsv",
        "design": "design.tsv",
        "left_out": "excluded.tsv",
    }
    REGIONAL_FILES: ClassVar[dict[str, str]] = {
        "mean": "contrast-{}_desc-regional_stat-mean_statmap.nii.gz",
        "sd": "contrast-{}_desc-regional_stat-sd_statmap.nii.gz",
        "voxel_ppm": "contrast-{}_desc-regional_stat-probability_statmap.nii.gz",
        "region_ppm": "contrast-{}_desc-regionMean_stat-probability_statmap.nii.gz",
        "regions": "contrast-{}_regions.tsv",
        "pairs": "contrast-{}_regionPairs.tsv",
    }

    @classmethod
    def all_in(cls, out_dir: Path) -> list[Self]:
        """The finished ones."""
        return [cls(out_dir, entities_of(path)) for path in sorted(out_dir.glob(f"group/*/[!.]*_{cls.record_ending}"))]

    @property
    def folder(self) -> Path:
        """Each has a folder of its own."""
        return self.out_dir / self.datatype / self.stem

    def shrunk_file(self, dataset: str, label: str) -> Path:
        """A subject's map, shrunk towards the group."""
        site = f"dataset-{file_labels([dataset])[dataset]}_" if dataset else ""
        return self.folder / "subjects" / f"{site}sub-{label}_{self.stem}_desc-shrunk_stat-effect_statmap.nii.gz"

    def remove(self) -> None:
        """Remove the earlier results, and the record first."""
        for path in [
            self.record_file,
            *self.folder.glob(f"{self.stem}_*"),
            *self.folder.glob("subjects/[!.]*_statmap.nii.gz"),
        ]:
            path.unlink(missing_ok=True)


class SelectionFolder(GroupFolder):
    """Where a group's maps of model selection are."""

    record_ending = "selection.json"
    # Each model's maps, with the field of a ``ModelComparison`` that they hold.
    STATS: ClassVar[dict[str, str]] = {
        "frequency": "expected",
        "exceedance": "exceedance",
        "protectedExceedance": "protected_exceedance",
    }


class DcmGroupFolder(GroupFolder):
    """Where a group's tables of one DCM model file are."""

    record_ending = "group.json"


def report_file(out_dir: Path, subject: str) -> Path:
    """Where a subject's report is."""
    return out_dir / f"sub-{subject}.html"
