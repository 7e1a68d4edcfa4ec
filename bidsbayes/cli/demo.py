"""``bidsbayes-demo``: simulate a small study and analyse it, offline."""

import argparse
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from bidsbayes.cli import app, segment
from bidsbayes.cli.console import run_command
from bidsbayes.cli.options import Parser

logger = logging.getLogger(__name__)


def build_parser() -> Parser:
    """The command's arguments."""
    parser = Parser("bidsbayes-demo", "Simulate a study of three sites, analyse it, and print the reports' paths.")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="gets the folders 'study' and 'results'")
    parser.add_argument("--simulate-only", action="store_true", help="write the study, and leave its analysis to you")
    parser.add_argument("--surface", action="store_true", help="simulate runs on the cortex (fsaverage5), not volumes")
    return parser


def _demo(arguments: argparse.Namespace) -> list[object]:
    from bidsbayes.analyses.demo import MODEL_FILE, write_demo_head, write_demo_study

    study = arguments.out_dir / "study"
    results = arguments.out_dir / "results"
    logger.info(f"Simulating faces and houses in {study}")
    write_demo_study(study, n_subjects=12, n_runs=1, voxel_size=4, surface=arguments.surface)
    head = write_demo_head(study)
    if arguments.simulate_only:
        return [study.resolve()]
    reports = [*map(str, segment.run_segment(segment.build_parser().parse_args([str(head), str(results)])))]
    maps = ["--contrast", "faceVsHouse=face-house"]
    dcm = ["--dcm", str(study / MODEL_FILE)]
    group = ["group", "--group-formula", "~ diagnosis", "--site-column", "site"]
    for options in (["participant", *maps, *dcm], [*group, *dcm], [*group, *maps]):
        command = [str(study), str(results), *options]
        logger.info(f"Running: bidsbayes {shlex.join(command)}")
        reports += app.run_level(app.build_parser().parse_args(command))
    return list(dict.fromkeys(reports))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    return run_command("bidsbayes-demo", lambda: _demo(arguments))
