"""``bidsbayes``: the BIDS app."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from bidsbayes.cli.console import progress, run_command
from bidsbayes.cli.descriptor import PrintDescriptor
from bidsbayes.cli.options import (
    Parser,
    add_cores,
    add_event_options,
    add_exclude,
    add_figures,
    add_group_options,
    add_keep_failed,
    add_list,
    add_map_options,
    add_name,
    add_peb_options,
    add_region_options,
    add_subjects,
    add_table_options,
    add_template,
    count,
    seconds_or,
)
from bidsbayes.inputs.choices import BadScanRule, HrfName, Scaling
from bidsbayes.inputs.errors import UnknownLevelError


def build_parser() -> Parser:
    """The app's arguments."""
    parser = Parser("bidsbayes", "Bayesian analysis of fMRI, from a raw or preprocessed BIDS data set.")
    parser.add_argument(
        "bids_dir",
        type=Path,
        metavar="BIDS_DIR",
        help="a raw data set, or a preprocessed one that holds its events; for a group, also a table of maps",
    )
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="where results and reports go")
    parser.add_argument("level", metavar="{participant,group}", help="the level of the analysis")
    add_name(parser, "keep this analysis beside the others, in OUT_DIR/analyses/NAME")
    add_figures(parser)

    data = parser.add_argument_group("choosing data")
    data.add_argument(
        "--derivatives",
        type=Path,
        nargs="+",
        default=[],
        metavar="DIR",
        help="fMRIPrep's output for BIDS_DIR; at the group level, folders of results other than OUT_DIR",
    )
    add_subjects(data)
    add_exclude(data)
    add_list(data, "--session-label", metavar="LABEL", help="sessions (default: all, each on its own)")
    add_list(data, "--task", metavar="LABEL", help="tasks (default: all that have events)")
    data.add_argument(
        "--space", help="needed if there are several: MNI152NLin2009cAsym:res-2, T1w, fsLR, fsaverage5, ..."
    )
    data.add_argument(
        "--bids-filter-file", type=Path, metavar="FILE", help='fMRIPrep-style JSON; "bold", "t1w" and "t2w" count'
    )

    raw = parser.add_argument_group("raw studies, which are segmented and normalised to --space")
    add_template(raw)
    add_keep_failed(raw)
    raw.add_argument("--use-t2w", action="store_true", help="use the T2w beside each T1w as a second channel")

    model = parser.add_argument_group("the model of each run")
    model.add_argument(
        "--model",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="STATS_MODEL.json",
        help="a BIDS Stats Model, in place of the flags for designs; several are compared",
    )
    model.add_argument("--condition-column", metavar="COLUMN", help="of the events (default: trial_type)")
    add_list(
        model,
        "--confounds",
        metavar="NAME",
        help="columns, quoted wildcards, or the sets motion (default), motion24, acompcor and none",
    )
    model.add_argument("--censor-fd", type=float, metavar="MM", help="leave out scans with a larger displacement")
    model.add_argument(
        "--bad-scans",
        choices=get_args(BadScanRule),
        help="censor blank, non-finite and grossly outlying scans (default), only the first two kinds, or none",
    )
    model.add_argument(
        "--hrf",
        choices=get_args(HrfName),
        help="let the response be early or late, or also wide or narrow, or have any shape (default: canonical)",
    )
    add_list(model, "--factors", metavar="COLUMN", help="cross these, and map their main effects and interactions")
    model.add_argument(
        "--modulator",
        action="append",
        default=[],
        metavar="CONDITION=COLUMN",
        help="add the effect CONDITION_x_COLUMN, a slope on a column of the events; may be repeated",
    )
    model.add_argument(
        "--ppi", metavar="ROI_NAME", help="add the interactions of this --roi's series with each condition"
    )
    model.add_argument("--single-trials", action="store_true", help="also estimate each trial, as for decoding")
    model.add_argument(
        "--high-pass", type=float, metavar="SECONDS", help="remove slower drifts (default: 128; 0 removes none)"
    )
    model.add_argument(
        "--scaling", choices=get_args(Scaling), help="percent of the voxel's mean (default), or of the brain's"
    )
    model.add_argument("--ar-order", type=int, metavar="P", help="the order of the noise's autoregression (default: 3)")
    tables = add_table_options(parser)
    add_event_options(tables)
    tables.add_argument(
        "--repetition-time",
        type=seconds_or("sidecar", "header"),
        metavar="SECONDS",
        help="or 'header' or 'sidecar' (default: the sidecar's, unless the header and the events contradict it)",
    )
    add_map_options(parser, saved=False)
    add_region_options(parser)
    connectivity = parser.add_argument_group("dynamic causal models")
    connectivity.add_argument(
        "--dcm", type=Path, metavar="MODELS.toml", help="extract its regions, and fit its models; or pool them"
    )
    add_peb_options(connectivity)

    group = add_group_options(parser)
    group.add_argument("--max-fd", type=float, metavar="MM", help="leave out runs with a larger mean displacement")
    group.add_argument(
        "--visit-contrast",
        action="append",
        default=[],
        metavar="NAME=EXPRESSION",
        help="of sessions, such as 'change=post-pre' (default: each person's mean)",
    )
    group.add_argument("--keep-outliers", action="store_true", help="do not down-weight wild subjects and values")

    running = parser.add_argument_group("running")
    running.add_argument("--dry-run", action="store_true", help="check everything, print the plan, and write nothing")
    add_cores(running)
    running.add_argument("--omp-nthreads", type=count, metavar="N", help="threads for each step")
    running.add_argument("--mem-mb", type=count, metavar="N", help="memory that parallel steps may use together")
    running.add_argument("--work-dir", type=Path, metavar="DIR", help="keep intermediate files here, for reuse")
    running.add_argument("--use-plugin", type=Path, metavar="FILE", help="YAML with a Nipype plugin and plugin_args")
    running.add_argument(
        "--bids-exec-spec",
        action=PrintDescriptor,
        nargs=0,
        default=argparse.SUPPRESS,
        help="print the Boutiques descriptor",
    )
    running.add_argument("--random-seed", type=int, metavar="N", help="the same seed gives the same maps (default: 0)")
    return parser


def run_level(arguments: argparse.Namespace) -> list[str]:
    """Run the chosen level. Returns the lines to print."""
    flags = dict(vars(arguments))
    level = flags.pop("level")
    if level not in ("participant", "subject", "group", "dataset"):
        raise UnknownLevelError(f"There is no analysis level '{level}'. Use 'participant' or 'group'.")
    from bidsbayes.workflows import GroupConfiguration, ParticipantConfiguration, run_group, run_participant

    if level in ("group", "dataset"):
        return run_group(GroupConfiguration.from_flags(flags), progress=progress).lines
    return run_participant(ParticipantConfiguration.from_flags(flags), progress=progress).lines


def main(argv: Sequence[str] | None = None) -> int:
    """Run the app, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    return run_command("bidsbayes", lambda: run_level(arguments))
