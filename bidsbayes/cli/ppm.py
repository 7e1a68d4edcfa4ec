"""``bidsbayes-ppm``: a new contrast or threshold from saved results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bidsbayes.cli.console import progress, run_command
from bidsbayes.cli.options import (
    Parser,
    add_cores,
    add_figures,
    add_map_options,
    add_name,
    add_region_options,
    add_subjects,
)


def build_parser() -> Parser:
    """The command's arguments."""
    parser = Parser(
        "bidsbayes-ppm",
        "Map new contrasts from saved results, without refitting. With no --contrast, every saved contrast is "
        "mapped again with any settings given, and its files are replaced.",
    )
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="the results of bidsbayes")
    add_name(parser, "the analysis to map, if it has a name")
    parser.add_argument(
        "--level",
        choices=["participant", "group"],
        help="map only these (default: both; only subjects with --contrast or --participant-label)",
    )
    add_subjects(parser)
    add_figures(parser)
    add_cores(parser)
    add_map_options(parser, saved=True)
    add_region_options(parser)
    return parser


def _remap(arguments: argparse.Namespace) -> list[Path]:
    from bidsbayes.analyses.configuration import PpmConfiguration
    from bidsbayes.analyses.remap import run_remaps

    return run_remaps(PpmConfiguration.from_flags(vars(arguments)), progress)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    return run_command("bidsbayes-ppm", lambda: _remap(arguments))
