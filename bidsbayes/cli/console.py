"""What the commands print: a log, a progress bar on a terminal, and errors without tracebacks."""

import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from bidsbayes.inputs.errors import Failure, explain

_INTERRUPTED = 130


def log(message: str) -> None:
    """One line of the log, on standard error. Standard output holds only the paths of results."""
    print(f"{datetime.now():%H:%M:%S} {message}", file=sys.stderr, flush=True)


def log_notes(notes: Iterable[tuple[str, str]]) -> None:
    """Each distinct note once, with the runs that it is about."""
    runs = defaultdict(list)
    for run, note in notes:
        runs[note].append(run)
    for note, names in runs.items():
        about = f" on {names[0]}{f' and {len(names) - 1} more' if len(names) > 1 else ''}" if names[0] else ""
        log(f"Note{about}: {note}")


def log_left_out(cohorts: Iterable[Any]) -> None:
    """Who is not in a group analysis, and why, each once."""
    cohorts = list(cohorts)
    log_notes(("", note) for cohort in cohorts for note in cohort.notes)
    for subject, part, reason in dict.fromkeys(row for one in cohorts for row in one.left_out.itertuples(index=False)):
        log(f"Left out: {subject}{'' if part == 'all' else f' ({part})'}: {reason}.")


@contextmanager
def progress(total: int) -> Iterator[Callable[[str, str], None]]:
    """Yield a function to call with a subject and the stage that it has finished, ``total`` times."""
    if not sys.stderr.isatty():
        yield lambda subject, stage: log(f"sub-{subject}: {stage}")
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, TextColumn("{task.description}", markup=False), console=Console(stderr=True)) as bar:
        task = bar.add_task("fitting", total=total)
        yield lambda subject, stage: bar.update(task, advance=1, description=f"sub-{subject}: {stage}")


def warn_of_fits(fits: Iterable[Any], of: str = "") -> None:
    """Log the notes of DCM fits, and which did not converge or flatlined."""
    lines = []
    for fit in fits:
        lines += [f"Note{of}: {note}" for note in fit.notes]
        for fault, found in (("did not converge", not fit.converged), ("flatlined", fit.flatlined)):
            lines += [f"Warning: the model '{fit.model}'{of} {fault}."] * found
        if fit.sampling and fit.sampling.divergences > 0.01 * fit.sampling.draws[..., 0].size:
            lines.append(
                f"Warning: {fit.sampling.divergences} trajectories of '{fit.model}'{of} diverged, so the draws may "
                f"miss a part of its posterior."
            )
    for line in dict.fromkeys(lines):
        log(line)


def warn_of_group(record: Mapping[str, Any]) -> None:
    """Log what a group's DCM result risks, from its record."""
    for note in record.get("Notes", ()):
        log(f"Warning: {note}")
    if not record.get("Converged", True):
        log("Warning: the group's model did not converge.")


def announce_reports(out_dir: Path, subjects: Iterable[str]) -> None:
    """Print each subject's report, after a warning for any map that did not converge."""
    from bidsbayes.derivatives.folders import DcmFolder, FitFolder, report_file
    from bidsbayes.io.dcm_fits import load_fits

    for subject in subjects:
        for fit in FitFolder.finished(out_dir, subject):
            for sidecar in fit.contrasts().values():
                if not sidecar["Converged"]:
                    log(f"Warning: the contrast '{sidecar['Contrast']}' of {fit.stem} did not converge.")
        for saved in DcmFolder.finished(out_dir, subject):
            warn_of_fits(load_fits(saved.path("dcm.npz")).values(), f" on {saved.stem}")
        print(report_file(out_dir, subject).resolve())


def announce_failures(failures: Mapping[str, Failure], n_good: int, *, dry_run: bool = False) -> int:
    """Print a table of who failed and why, with one line for each fault. Returns the exit code."""
    if not failures:
        return 0
    width, outcome = max(7, 4 + max(map(len, failures))), "would fail" if dry_run else "failed"
    lines = [
        f"bidsbayes: error: {len(failures)} of {len(failures) + n_good} subjects {outcome}.",
        f"{'subject':{width}}  code  reason",
    ]
    for label, failure in sorted(failures.items()):
        lines += [f"{'sub-' + label:{width}}  {failure.exit_code:<4}  {line}" for line in failure.message.splitlines()]
    print("\n".join(lines), file=sys.stderr)
    return failures[min(failures)].exit_code


def run_command(name: str, command: Callable[[], int]) -> int:
    """Run a command and return its exit code. Errors that the user can mend become one message."""
    # A scheduler's request to stop must remove temporary files, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return command()
    except KeyboardInterrupt:
        print(f"{name}: stopped. Finished subjects are saved.", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        if (explained := explain(error)) is None:
            raise
        print(f"{name}: error: {explained}", file=sys.stderr)
        return explained.exit_code
    finally:
        signal.signal(signal.SIGTERM, previous)
