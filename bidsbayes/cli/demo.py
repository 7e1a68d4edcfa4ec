"""``bidsbayes-demo``: simulate a small study and analyse it, offline."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from bidsbayes.cli import app, segment
from bidsbayes.cli.console import log, run_command
from bidsbayes.cli.options import Parser


def build_parser() -> Parser:
    """The command's arguments."""
    parser = Parser("bidsbayes-demo", "Simulate a study of three sites, analyse it, and print the reports' paths.")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="gets the folders 'study' and 'results'")
    parser.add_argument("--simulate-only", action="store_true", help="write the study, and leave its analysis to you")
    return parser


def _demo(arguments: argparse.Namespace) -> int:
    from bidsbayes.analyses.demo import MODEL_FILE, write_demo_head, write_demo_study

    study, results = arguments.out_dir / "study", arguments.out_dir / "results"
    log(f"Simulating faces and houses in {study}")
    write_demo_study(study, n_subjects=12, n_runs=1, voxel_size=4)
    head = write_demo_head(study)
    if arguments.simulate_only:
        print(study.resolve())
        return 0
    if code := segment.main([str(head), str(results)]):
        return code
    maps, dcm = ["--contrast", "faceVsHouse=face-house"], ["--dcm", str(study / MODEL_FILE)]
    group = ["group", "--group-formula", "~ diagnosis", "--site-column", "site"]
    for options in (["participant", *maps, *dcm], [*group, *maps], [*group, *dcm]):
        command = [str(study), str(results), *options]
        log(f"Running: bidsbayes {shlex.join(command)}")
        if code := app.run_level(app.build_parser().parse_args(command)):
            break
    return code


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    return run_command("bidsbayes-demo", lambda: _demo(arguments))
