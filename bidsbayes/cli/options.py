"""Arguments that several commands share. Nothing heavy is imported, so that ``--help`` is instant."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, get_args

from bidsbayes import __version__
from bidsbayes.inputs.choices import (
    DEFAULT_DRAWS,
    EventUnits,
    FigureFormat,
    Inference,
    PpmName,
    PriorName,
    RepeatedEvents,
)
from bidsbayes.inputs.errors import UsageError


class Parser(argparse.ArgumentParser):
    """A parser with ``--version``, whose usage errors have the BIDS execution specification's exit code."""

    def __init__(self, prog: str, description: str | None = None, **options: Any) -> None:
        super().__init__(prog=prog, description=description, allow_abbrev=False, **options)
        self.add_argument("--version", action="version", version=f"bidsbayes {__version__}")

    def error(self, message: str) -> NoReturn:
        print(f"{self.prog}: error: {message}. See '{self.prog} --help'.", file=sys.stderr)
        sys.exit(UsageError.exit_code)


def count(text: str) -> int:
    """A whole number of at least one."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least 1")
    return int(text)


def seed(text: str) -> int:
    """A whole number of at least zero."""
    return 0 if text == "0" else count(text)


def add_list(group: Any, *flags: str, metavar: str, help: str) -> None:
    """An option that takes several values, and may be repeated."""
    group.add_argument(*flags, nargs="+", action="extend", default=[], metavar=metavar, help=help)


def add_cores(group: Any) -> None:
    """``--nprocs``."""
    group.add_argument("--nprocs", type=count, metavar="N", help="cores in all (default: those the job may use)")


def add_figures(group: Any) -> None:
    """``--figures``."""
    group.add_argument(
        "--figures",
        type=str.lower,
        choices=get_args(FigureFormat),
        help="also save the report's figures in this format, in figures/ beside it",
    )


def add_template(group: Any) -> None:
    """``--template``."""
    group.add_argument(
        "--template",
        type=Path,
        nargs="+",
        default=[],
        metavar="PATH",
        help="a TemplateFlow folder with priors or meshes (default: $TEMPLATEFLOW_HOME, or its cache), or your own "
        "maps of GM and WM",
    )


def add_keep_failed(group: Any) -> None:
    """``--keep-failed-alignment``."""
    group.add_argument(
        "--keep-failed-alignment",
        action="store_true",
        help="go on if an alignment to the template or to the T1w fails its check; the report still says so",
    )


def add_subjects(group: Any) -> None:
    """``--participant-label``, in both of the spellings that BIDS apps use."""
    add_list(group, "--participant-label", "--participant_label", metavar="LABEL", help="subjects (default: all)")


def add_exclude(group: Any, examples: str = "sub-01 or sub-02_run-2") -> None:
    """``--exclude``."""
    add_list(group, "--exclude", metavar="NAME", help=f"such as {examples}, or a file with one on each line")


def add_name(group: Any, help: str) -> None:
    """``--name``."""
    group.add_argument("--name", help=help)


def add_map_options(parser: Parser, *, saved: bool) -> None:
    """Contrasts, and what makes a PPM of them. With ``saved``, defaults come from the earlier run."""

    def default(value: object) -> str:
        return f"(default: {'as saved' if saved else value})"

    group = parser.add_argument_group("contrasts and posterior probability maps")
    group.add_argument(
        "--contrast",
        action="append",
        default=[],
        metavar="NAME=EXPRESSION",
        help="a weighted sum of conditions, such as 'faces=face-(house+scene)/2'; may be repeated",
    )
    group.add_argument(
        "--f-contrast",
        action="append",
        default=[],
        metavar="NAME=EXPRESSION;EXPRESSION",
        help="where any of several sums is not zero, such as 'any=face; house'; may be repeated",
    )
    group.add_argument(
        "--effect-threshold",
        type=float,
        metavar="PERCENT",
        help=f"the PPM is the probability that the effect exceeds this percent signal change {default(0.1)}",
    )
    group.add_argument(
        "--probability", type=float, metavar="P", help=f"the probability needed to class a voxel {default(0.95)}"
    )
    group.add_argument(
        "--prior", type=str.lower, choices=get_args(PriorName), help=f"the spatial prior {default('adaptive')}"
    )
    group.add_argument(
        "--ppm",
        type=str.lower,
        choices=get_args(PpmName),
        help="'protected' lets an effect be exactly zero; 'gaussian', as in SPM, assumes that none is, and so finds "
        f"some in noise {default('protected')}",
    )
    add_inference(group, default)


def add_region_options(parser: Parser) -> None:
    """Masks, regions and anatomical names."""
    group = parser.add_argument_group("masks, regions and anatomical names")
    group.add_argument(
        "--mask",
        metavar="IMAGE",
        help="map only these voxels, or 'none' (default: all; for other programs' maps, a brain mask)",
    )
    group.add_argument(
        "--roi",
        action="append",
        default=[],
        metavar="NAME=X,Y,Z,RADIUS",
        help="a sphere in mm, or NAME=IMAGE with a mask, whose mean effect is wanted; may be repeated",
    )
    group.add_argument(
        "--atlas",
        metavar="IMAGE",
        help="labels, whose regions' mean effects are wanted; a group also gets the model of Bowman et al. (2008)",
    )
    group.add_argument("--labels", metavar="IMAGE", help="an atlas that names the peaks (default: AAL3, in MNI spaces)")


def add_inference(group: Any, default: Callable[[object], str] = "(default: {})".format) -> None:
    """``--inference`` and ``--draws``."""
    group.add_argument(
        "--inference",
        type=str.lower,
        choices=get_args(Inference),
        help=f"'mcmc' samples the posterior, to check the far faster variational one {default('vb')}",
    )
    group.add_argument("--draws", type=count, metavar="N", help=f"that a sampler keeps {default(DEFAULT_DRAWS)}")


def seconds_or(*words: str) -> Callable[[str], float | str]:
    """A type for a number of seconds, or one of some words."""

    def parse(text: str) -> float | str:
        if text.lower() in words:
            return text.lower()
        try:
            return float(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds, or {' or '.join(words)}") from None

    return parse


def add_table_options(parser: Any) -> Any:
    """How the values of events and covariates are read. Returns their section."""
    group = parser.add_argument_group("reading tables")
    group.add_argument(
        "--recode",
        action="append",
        default=[],
        metavar="COLUMN:OLD=NEW",
        help="read a value of the events or the covariates as another, such as age:-999=n/a; may be repeated",
    )
    add_list(group, "--trust-column", metavar="COLUMN", help="take values as they are, though they look like slips")
    return group


def add_event_options(group: Any) -> None:
    """What to do with events that could not otherwise be meant."""
    group.add_argument(
        "--event-units",
        type=str.lower,
        choices=get_args(EventUnits),
        help="of onsets and durations (default: seconds, if they then fit the run)",
    )
    group.add_argument(
        "--missing-duration",
        type=seconds_or("drop"),
        metavar="SECONDS",
        help="for events whose duration is n/a, or 'drop' to leave them out (default: stop)",
    )
    group.add_argument(
        "--repeated-events",
        type=str.lower,
        choices=get_args(RepeatedEvents),
        help="count repeats once, also drop many at one onset, or keep all (default: once, but stop at many)",
    )
    group.add_argument(
        "--ignore-modulation", action="store_true", help="do not take the events' heights from a column 'modulation'"
    )


def add_group_options(parser: Any) -> Any:
    """The group's model, and who is in it. Returns their section."""
    group = parser.add_argument_group("the group level")
    group.add_argument(
        "--group-formula", metavar="FORMULA", help="columns of participants.tsv, like '~ diagnosis + age'"
    )
    group.add_argument(
        "--group-contrast",
        action="append",
        default=[],
        metavar="NAME=EXPRESSION",
        help="of levels and covariates, such as 'patients=patient-control' (default: the mean, and every term)",
    )
    group.add_argument("--site-column", metavar="COLUMN", help="sites get their own means and variances")
    group.add_argument(
        "--missing", choices=["stop", "drop"], help="for a subject who lacks a covariate (default: stop)"
    )
    return group


def add_peb_options(group: Any) -> None:
    """What a group's DCM analysis is of."""
    group.add_argument(
        "--peb-model", metavar="NAME", help="default: the model that holds all others, or else the commonest"
    )
    add_list(
        group, "--peb-fields", metavar="FIELD", help="A, B, C or parameters' names (default: B, or A if there is none)"
    )
