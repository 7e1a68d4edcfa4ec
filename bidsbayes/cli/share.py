"""``bidsbayes-share``: just what a site must send for the group level."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bidsbayes.cli.console import run_command
from bidsbayes.cli.options import Parser, add_exclude, add_name


def build_parser() -> Parser:
    """The command's arguments."""
    parser = Parser("bidsbayes-share", "Gather just what a group analysis elsewhere needs, with no face in it.")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="the results of the participant level")
    parser.add_argument("new_dir", type=Path, metavar="NEW_DIR", help="the folder to send, which must be new or empty")
    add_name(parser, "the analysis to share, if it has a name")
    add_exclude(parser, "sub-01")
    return parser


def _share(arguments: argparse.Namespace) -> list[str]:
    from bidsbayes.analyses.configuration import ShareConfiguration
    from bidsbayes.analyses.share import share_results

    return share_results(ShareConfiguration.from_flags(vars(arguments))).splitlines()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    return run_command("bidsbayes-share", lambda: _share(arguments))
