"""Stopping within seconds, whatever a command is doing."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130
_STOPPING = (signal.SIGINT, signal.SIGTERM)
_GRACE_SECONDS = 6


@contextmanager
def stopping_on_signals(message: str) -> Iterator[None]:
    """Ctrl-C and a scheduler's request both raise ``KeyboardInterrupt``, so that temporary files are removed.

    Python can raise nothing while a kernel runs or compiles. If the command has not ended soon after the signal, a
    thread prints the message and ends the process. No result is then half-written, as after any kill.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(reading, ended, message), daemon=True)
    watcher.start()
    earlier_pipe = signal.set_wakeup_fd(writing)
    earlier_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        ended.set()
        signal.signal(signal.SIGTERM, earlier_handler)
        signal.set_wakeup_fd(earlier_pipe)
        os.close(writing)


def _watch(pipe: int, ended: threading.Event, message: str) -> None:
    """Python writes the number of each signal to the pipe as soon as it arrives."""
    with open(pipe, "rb", buffering=0) as numbers:
        while number := numbers.read(1):
            if number[0] in _STOPPING and not ended.wait(_GRACE_SECONDS):
                os.write(2, f"{message}\n".encode())
                os._exit(INTERRUPTED)
