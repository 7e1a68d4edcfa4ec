"""How a long job tells of the stages that it has finished."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

logger = logging.getLogger(__name__)

# Called with what is being analysed, such as "sub-01", and the stage that it has finished.
OnStage = Callable[[str, str], None]
# From the number of stages that there will be.
Progress = Callable[[int], AbstractContextManager[OnStage]]


@contextmanager
def logged_progress(total: int) -> Iterator[OnStage]:
    """One line of the log for each stage."""
    yield lambda name, stage: logger.info(f"{name}: {stage}")
