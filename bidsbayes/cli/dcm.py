"""``bidsbayes-dcm``: dynamic causal models from tables, or from SPM's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from bidsbayes.cli.console import run_command
from bidsbayes.cli.options import (
    Parser,
    add_cores,
    add_event_options,
    add_exclude,
    add_group_options,
    add_inference,
    add_list,
    add_peb_options,
    add_table_options,
    seed,
)
from bidsbayes.inputs.choices import Conventions


def build_parser() -> Parser:
    """The command's arguments."""
    parser = Parser("bidsbayes-dcm", "Fit and compare dynamic causal models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    fit = commands.add_parser("fit", help="fit every model of a model space to one subject")
    fit.set_defaults(command=_fit)
    fit.add_argument("models", type=Path, nargs="+", metavar="MODELS", help="a TOML file, or SPM's DCM_*.mat files")
    fit.add_argument("-o", "--out-dir", type=Path, required=True, help="where tables, fits and the report go")
    add_list(
        fit, "--timeseries", metavar="FILE", help="a table for each run, in percent signal change; or VOI_*.mat files"
    )
    add_list(fit, "--events", metavar="FILE", help="BIDS events for each run, or one SPM.mat")
    add_list(fit, "--confounds", metavar="FILE", help="a table for each run, all of whose columns are used")
    fit.add_argument("--evoked", type=Path, metavar="FILE", help="EEG or MEG averages: MNE's .fif, or arrays in .npz")
    fit.add_argument("--forward", type=Path, metavar="FILE", help="MNE's forward solution (default: a sphere model)")
    fit.add_argument("--tr", type=float, metavar="SECONDS", help="default: RepetitionTime in the series' JSON sidecar")
    fit.add_argument("--echo-time", type=float, metavar="SECONDS", help="default: the sidecar's, or 0.04")
    fit.add_argument(
        "--field-strength", type=float, metavar="TESLA", help="1.5, 3 or 7 (default: the sidecar's, or 1.5)"
    )
    fit.add_argument(
        "--delay", type=float, metavar="SECONDS", help="when in a scan regions are acquired (default: TR / 2)"
    )
    add_event_options(add_table_options(fit))
    add_inference(fit)
    fit.add_argument("--random-seed", type=seed, metavar="N", help="of the sampler, and of a search's further starts")
    add_cores(fit)

    group = commands.add_parser("group", help="model selection and parametric empirical Bayes over saved fits")
    group.set_defaults(command=_group)
    group.add_argument(
        "fits",
        type=Path,
        nargs="+",
        metavar="FITS",
        help="dcm.npz or DCM*.mat files or their folders, with sub-<label> in their paths; or a table of log evidences",
    )
    group.add_argument("-o", "--out-dir", type=Path, required=True, help="where tables and the report go")
    group.add_argument("--participants", type=Path, metavar="TSV", help="covariates and sites, by participant_id")
    group.add_argument("--family", action="append", default=[], metavar="NAME=MODEL,...", help="may be repeated")
    add_exclude(group)
    add_table_options(group)
    add_peb_options(add_group_options(group))
    for command in (fit, group):
        command.add_argument(
            "--conventions", type=str.lower, choices=get_args(Conventions), help="'spm' reproduces SPM's numbers"
        )
    return parser


def _fit(flags: dict[str, Any]) -> list[Path]:
    from bidsbayes.analyses.configuration import DcmFitConfiguration
    from bidsbayes.analyses.dcm.loose import run_dcm_fit

    return [run_dcm_fit(DcmFitConfiguration.from_flags(flags))]


def _group(flags: dict[str, Any]) -> list[Path]:
    from bidsbayes.analyses.configuration import DcmGroupConfiguration
    from bidsbayes.analyses.dcm.loose import run_dcm_group

    return [run_dcm_group(DcmGroupConfiguration.from_flags(flags))]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    flags = vars(build_parser().parse_args(argv))
    command = flags.pop("command")
    return run_command("bidsbayes-dcm", lambda: command(flags))
