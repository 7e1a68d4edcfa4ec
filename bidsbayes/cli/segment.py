"""``bidsbayes-segment``: tissues, bias correction and normalisation for one T1w."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bidsbayes.cli.console import run_command
from bidsbayes.cli.options import Parser, add_cores, add_keep_failed, add_template


def build_parser() -> Parser:
    """The command's arguments."""
    parser = Parser("bidsbayes-segment", "Segment a T1w into tissues, correct its bias, and warp it to a template.")
    parser.add_argument("t1w", type=Path, metavar="T1W", help="a NIfTI image of a whole brain")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="where results and the report go")
    parser.add_argument("--t2w", type=Path, metavar="FILE", help="the same head's T2w, as a second channel")
    parser.add_argument("--space", help="the template (default: MNI152NLin2009aSym, which needs no files)")
    add_template(parser)
    add_keep_failed(parser)
    add_cores(parser)
    return parser


def run_segment(arguments: argparse.Namespace) -> list[Path]:
    """Returns the report."""
    from bidsbayes.analyses.anatomy.segmentation import run_segmentation
    from bidsbayes.analyses.configuration import SegmentConfiguration

    return [run_segmentation(SegmentConfiguration.from_flags(vars(arguments)))]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    return run_command("bidsbayes-segment", lambda: run_segment(arguments))
