"""Errors that a user can mend. The command line prints their message alone, and exits with their code."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

_NAMED_FILE = re.compile(r"(?<!\S)\S*sub-\S+")
_MOST_PLACES = 6


class InputError(ValueError):
    """The data or the model cannot be used as they are. The message names the cause and a remedy."""

    exit_code = 65
    # The single faults, if this error lists several.
    parts: tuple[InputError, ...] = ()
    # A message that starts with its file and line needs no more context.
    names_file = False
    # Faults with the same remedy have one cause, which is reported once.
    remedy = ""

    @classmethod
    def with_remedy(cls, problem: str, remedy: str) -> Self:
        """An error whose message ends with a remedy that may serve many files."""
        error = cls(f"{problem} {remedy}".rstrip())
        error.remedy = remedy
        return error

    def within(self, subject: object) -> InputError:
        """The same error, with the file or run that it is about."""
        if self.names_file:
            return self
        error = type(self)(f"{subject}: {self}")
        error.remedy = self.remedy
        return error


class InvalidDatasetError(InputError):
    """A folder is not a BIDS data set."""

    exit_code = 16


class UnknownLevelError(InputError):
    """The analysis level does not exist."""

    exit_code = 17


class NothingSelectedError(InputError):
    """The filters match no data."""

    exit_code = 18


class UsageError(InputError):
    """The options contradict each other or are out of range."""

    exit_code = 64


class MissingInputError(InputError):
    """A file that the analysis needs does not exist."""

    exit_code = 66


class NotMixedError(InputError):
    """A sampler's chains disagree, or are too short."""

    exit_code = 75


class OutputError(InputError):
    """The output folder cannot be used."""

    exit_code = 73


class MachineError(InputError):
    """A file could not be read or written, or memory ran out."""

    exit_code = 74


@dataclass(frozen=True)
class Failure:
    """Why a subject has no results."""

    message: str
    exit_code: int


class SubjectsFailedError(InputError):
    """Some subjects have no results. The others were finished, and ``finished`` holds what became of them."""

    def __init__(self, failures: Mapping[str, Failure], n_others: int, finished: Sequence[object], verb: str) -> None:
        width = max(len("subject"), len("sub-") + max(map(len, failures)))
        lines = [
            f"{len(failures)} of {len(failures) + n_others} subjects {verb}.",
            f"{'subject':{width}}  code  reason",
        ]
        for (label, line), *others in _by_cause(failures):
            lines.append(f"{'sub-' + label:{width}}  {failures[label].exit_code:<4}  {line}")
            if others:
                lines.append(f"{'':{width + 8}}The same holds for {_places(others)}.")
        super().__init__("\n".join(lines))
        self.failures = dict(failures)
        self.finished = list(finished)
        self.exit_code = failures[min(failures)].exit_code


def _by_cause(failures: Mapping[str, Failure]) -> list[list[tuple[str, str]]]:
    """Each subject's label with each line of its message. Lines that differ only in their files are one cause."""
    causes: dict[str, list[tuple[str, str]]] = {}
    for label, failure in sorted(failures.items()):
        for line in failure.message.splitlines():
            problem, n_referrals = re.subn(r"See sub-\S+$", "", re.sub(r" \(\d+ more like it\.\)$", "", line))
            cause = _NAMED_FILE.sub("", problem)
            if n_referrals:
                cause = next((known for known in causes if known.startswith(cause)), cause)
            causes.setdefault(cause, []).append((label, line))
    return list(causes.values())


def _places(faults: Sequence[tuple[str, str]]) -> str:
    """The files or runs that some lines are about or, if those are many, all of their subjects."""
    if len(faults) > _MOST_PLACES:
        return f"{len(faults)} more, in {', '.join(dict.fromkeys(f'sub-{label}' for label, _ in faults))}"
    named = ((label, _NAMED_FILE.search(line)) for label, line in faults)
    return listing(found[0].rpartition("/")[2].rstrip(".,:") if found else f"sub-{label}" for label, found in named)


def listing(names: Iterable[object], most: int = 20) -> str:
    """Names joined for a message, cut short after ``most``."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return (", ".join(shown[:most]) or "none") + rest


def without_paths(message: str) -> str:
    """A message whose files have only their names, for results that may be shared."""
    return re.sub(r"(?<!\S)/\S*/", "", message)


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, then all of them."""
    known = list(known)
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), folded, n=1)
    hint = f"Did you mean '{folded[nearest[0]]}'? " if nearest else ""
    return f"{hint}Available: {listing(known)}."


@contextmanager
def error_context(subject: object) -> Iterator[None]:
    """Start the message of any ``InputError`` raised inside with the file or run that it is about."""
    try:
        yield
    except InputError as error:
        try:
            raise_together([part.within(subject) for part in error.parts or [error]])
        except InputError as named:
            raise named from None


def raise_together(faults: Sequence[InputError], most: int = 20) -> None:
    """Raise the faults, if there are any, as one error of the first one's kind."""
    parts = {str(part): part for fault in faults for part in fault.parts or [fault]}
    if len(parts) > 1:
        rest = [f"and {len(parts) - most} more."] if len(parts) > most else []
        error = type(faults[0])("\n- ".join([f"{len(parts)} problems:", *list(parts)[:most], *rest]))
        error.parts = tuple(parts.values())
        raise error
    if faults:
        raise faults[0]


class Faults(list[InputError]):
    """Faults that are gathered, so that a user can mend them all at once."""

    @contextmanager
    def collected(self) -> Iterator[None]:
        """Keep any fault that is raised inside, and go on."""
        try:
            yield
        except (InputError, OSError) as error:
            fault = explain(error)
            assert fault
            self.extend(fault.parts or [fault])

    def check(self) -> None:
        """Raise them, if there are any."""
        raise_together(self)


class SubjectFaults(dict[str, Faults]):
    """The faults of each subject that has any."""

    @contextmanager
    def of(self, label: str) -> Iterator[None]:
        """Keep any fault that is raised inside as this subject's, and go on."""
        with (faults := Faults()).collected():
            yield
        if faults:
            self.setdefault(label, Faults()).extend(faults)

    def failures(self) -> dict[str, Failure]:
        """Each subject's faults, one on each line. A cause that many files share is spelt out for the first."""
        failures = {}
        first_with: dict[str, str] = {}
        for label, faults in sorted(self.items()):
            causes: dict[str, list[InputError]] = {}
            for fault in {str(fault): fault for fault in faults}.values():
                causes.setdefault(fault.remedy or str(fault), []).append(fault)
            lines = []
            for fault, *others in causes.values():
                line = str(fault)
                if fault.remedy and first_with.setdefault(fault.remedy, label) != label:
                    line = line.removesuffix(fault.remedy) + f"See sub-{first_with[fault.remedy]}."
                if others:
                    line += f" ({len(others)} more like it.)"
                lines.append(line)
            failures[label] = Failure("\n".join(lines), faults[0].exit_code)
        return failures


def explain(error: BaseException) -> InputError | None:
    """The error as one that a user can act on, or ``None`` if it is a fault of ours."""
    if isinstance(error, OSError):
        return MachineError(
            f"{error.filename or 'A file'}: {error.strerror or error}. Check permissions and free space."
        )
    if isinstance(error, MemoryError):
        return MachineError("Out of memory. Ask for more, or run fewer subjects at once with --nprocs.")
    return error if isinstance(error, InputError) else None
