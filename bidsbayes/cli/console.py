"""What the commands print: a log, a progress bar on a terminal, and errors without tracebacks."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from bidsbayes.analyses.progress import OnStage, logged_progress
from bidsbayes.cli.signals import INTERRUPTED, stopping_on_signals
from bidsbayes.inputs.errors import SubjectsFailedError, explain


class _StandardError(logging.Handler):
    """Standard output holds only results. The stream is looked up for each line, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = "Warning: " if record.levelno >= logging.WARNING else ""
        print(f"{datetime.now():%H:%M:%S} {kind}{record.getMessage()}", file=sys.stderr, flush=True)


@contextmanager
def _showing_log() -> Iterator[None]:
    logger = logging.getLogger("bidsbayes")
    handler = _StandardError()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def progress(total: int) -> Iterator[OnStage]:
    """A bar on a terminal, and otherwise lines in the log."""
    if not sys.stderr.isatty():
        with logged_progress(total) as on_stage:
            yield on_stage
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, TextColumn("{task.description}", markup=False), console=Console(stderr=True)) as bar:
        task = bar.add_task("fitting", total=total)
        yield lambda name, stage: bar.update(task, advance=1, description=f"{name}: {stage}")


def run_command(name: str, command: Callable[[], Iterable[object]]) -> int:
    """Run a command, print what it returns, and return its exit code. An error that a user can mend is one message."""
    stopped = f"{name}: stopped. Finished results are saved."
    try:
        with _showing_log(), stopping_on_signals(stopped):
            _print(command())
    except KeyboardInterrupt:
        print(stopped, file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if (explained := explain(error)) is None:
            raise
        if isinstance(explained, SubjectsFailedError):
            _print(explained.finished)
        print(f"{name}: error: {explained}", file=sys.stderr)
        return explained.exit_code
    return 0


def _print(lines: Iterable[object]) -> None:
    for line in lines:
        print(line, flush=True)
