"""``bidsbayes-ppm``: a new contrast or threshold from saved results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bidsbayes.cli.console import announce_reports, log, progress, run_command
from bidsbayes.cli.options import Parser, add_cores, add_map_options, add_subjects, map_settings


def build_parser() -> Parser:
    """The command's arguments."""
    parser = Parser(
        "bidsbayes-ppm",
        "Map new contrasts from saved results, without refitting. With no --contrast, every saved contrast is "
        "mapped again with any settings given, and its files are replaced.",
    )
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="the results of the participant level")
    add_subjects(parser)
    add_cores(parser)
    add_map_options(parser, saved=True)
    return parser


def _remap(arguments: argparse.Namespace) -> int:
    from bidsbayes.analyses.subject.remap import plan_remaps, remap_fit
    from bidsbayes.derivatives.output_folder import saved_fits
    from bidsbayes.inputs.contrasts import named_expressions
    from bidsbayes.reports.subject import write_subject_report

    changes, out_dir = map_settings(arguments), arguments.out_dir
    fits = saved_fits(out_dir, arguments.participant_label)
    remaps, notes = plan_remaps(fits, named_expressions(arguments.contrast), changes)
    for note in notes:
        log(f"Note: {note}")
    last_of_subject = {remap.fit.entities["sub"]: remap for remap in remaps}
    with progress(len(remaps) + len(last_of_subject)) as on_stage:
        for remap in remaps:
            subject = remap.fit.entities["sub"]
            remap_fit(remap, arguments.nprocs)
            on_stage(subject, "contrasts mapped")
            if remap is last_of_subject[subject]:
                write_subject_report(out_dir, subject)
                on_stage(subject, "report written")
    announce_reports(out_dir, last_of_subject)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    return run_command("bidsbayes-ppm", lambda: _remap(arguments))
