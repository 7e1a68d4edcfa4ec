"""Tasks and contrasts that too few people have for a group analysis. They do not stop the others."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from bidsbayes.analyses.cohort.results import Results
from bidsbayes.analyses.cohort.selector import Person, TooFewError
from bidsbayes.inputs.errors import InputError, UsageError, without_paths
from bidsbayes.io.names import stem_of


@dataclass(frozen=True)
class _Shortfall:
    part: str
    people: list[Person]
    error: InputError


class Shortfalls:
    """The analyses that could not be planned."""

    def __init__(self) -> None:
        self._found: list[_Shortfall] = []

    @contextmanager
    def of(self, part: str, people: Iterable[Person]) -> Iterator[None]:
        """Keep any fault that is raised inside as that of a part of the study, which these people have."""
        try:
            yield
        except UsageError:
            raise
        except InputError as error:
            self._found.append(_Shortfall(part, list(dict.fromkeys(people)), error))

    def raise_any(self, ending: str = "") -> None:
        """Raise the fault of the largest of the parts whose names end like this, if any has one."""
        if found := [one for one in self._found if one.part.endswith(ending)]:
            raise max(found, key=lambda one: len(one.people)).error

    def settle[Analysis: Any](self, analyses: Sequence[Analysis]) -> list[Analysis]:
        """The analyses, whose tables of who is left out now hold the other parts.

        A design that fails for a few people, and works for more, fails because they are few. Any other fault is raised.
        """
        if not analyses:
            self.raise_any()
        most = max((len(analysis.cohort.people) for analysis in analyses), default=0)
        rows = []
        for one in self._found:
            if isinstance(one.error, TooFewError):
                reason = "too few subjects have it for a group, which needs 3"
            elif len(one.people) < most:
                reason = f"only {len(one.people)} subjects have it, and they give no group: {_cause(one.error)}"
            else:
                raise one.error
            rows += [(person, one.part, reason) for person in one.people]
        return [replace(analysis, cohort=analysis.cohort.leaving_out(rows)) for analysis in analyses]


def _cause(error: InputError) -> str:
    return without_paths(str(error)).removesuffix(".")


def task_name(results: Results) -> str:
    """What the results of one task are called, in the table of who is left out."""
    entities = results[0][1].entities
    return stem_of({key: entities[key] for key in ("task", "model") if key in entities}) or "all"


def plan_tasks[Analysis: Any](tasks: Sequence[Results], plan: Callable[[Results], Analysis]) -> list[Analysis]:
    """One analysis for each task that enough people have."""
    shortfalls = Shortfalls()
    analyses = []
    for results in tasks:
        with shortfalls.of(task_name(results), (person for person, _ in results)):
            analyses.append(plan(results))
    return shortfalls.settle(analyses)
