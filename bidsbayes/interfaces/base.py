"""What all of our interfaces share."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from nipype.interfaces.base import BaseInterfaceInputSpec, SimpleInterface, traits

from bidsbayes import __version__
from bidsbayes.inputs.errors import explain
from bidsbayes.io.files import write_json

# Nipype passes on a failure only as a traceback, so one that a user can mend is also left in this file.
FAILURE_FILE = "failure.json"
# A step may run in another process or on another machine, so what it logs is also left in this one.
LOG_FILE = "log.json"
_MOST_LOG_LINES = 10**6


class StepInputSpec(BaseInterfaceInputSpec):
    version = traits.Str(__version__, usedefault=True, desc="keeps cached results of other releases from being used")
    contents = traits.Str(desc="a digest of the input files, which Nipype itself knows only by size and time")
    num_threads = traits.Int(1, usedefault=True, nohash=True, desc="threads; results do not depend on them")


def this_process() -> str:
    """A name that no other process on a cluster has."""
    return f"{socket.gethostname()}:{os.getpid()}"


@contextmanager
def _keeping_log(path: Path) -> Iterator[None]:
    logger = logging.getLogger("bidsbayes")
    handler = BufferingHandler(_MOST_LOG_LINES)
    level = logger.level
    if not logger.hasHandlers():
        # Nothing in this process shows the log, so every line is kept.
        logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
        if handler.buffer:
            lines = [(record.levelno, record.getMessage()) for record in handler.buffer]
            with suppress(OSError):
                write_json(path, {"process": this_process(), "lines": lines})


class Step(SimpleInterface):
    """An interface whose ``_step`` writes into a working folder and returns its outputs."""

    _interrupted = False

    def _step(self, folder: Path) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, *arguments: Any, **options: Any) -> Any:
        """As Nipype's, which would take Ctrl-C for a failure of this one step, and go on to the next."""
        self._interrupted = False
        result = super().run(*arguments, **options)
        if self._interrupted:
            raise KeyboardInterrupt
        return result

    def _run_interface(self, runtime: Any) -> Any:
        folder = Path(runtime.cwd)
        try:
            (folder / FAILURE_FILE).unlink(missing_ok=True)
            with _keeping_log(folder / LOG_FILE):
                outputs = self._step(folder)
        except KeyboardInterrupt:
            self._interrupted = True
            raise
        except Exception as error:
            if explained := explain(error):
                with suppress(OSError):
                    write_json(folder / FAILURE_FILE, {"message": str(explained), "exit_code": explained.exit_code})
            raise
        self._results.update({key: _as_text(value) for key, value in outputs.items()})
        return runtime


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def paths(files: Any) -> list[Path]:
    """The files of a list input, which may be undefined."""
    return [Path(file) for file in files or ()]
