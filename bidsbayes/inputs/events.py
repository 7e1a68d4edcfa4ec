"""BIDS events tables. Every design and DCM takes its events through here, and only rows in use are checked."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.inputs.errors import Faults, InputError, listing
from bidsbayes.inputs.event_times import EventSpan, crowded_onsets, durations_look_like_milliseconds
from bidsbayes.inputs.model import EventRules
from bidsbayes.inputs.recoding import Recoding, recoded
from bidsbayes.inputs.slips import numbers_without_codes
from bidsbayes.inputs.tables import Table, column_key, read_table

# The name of the one condition of a table that has no trial types.
SOLE_CONDITION = "task"
# nilearn's name for the column of the events' heights.
MODULATION = "modulation"
_TIMES = ["onset", "duration"]
_LIKE_TRIAL_TYPE = re.compile(r"tr[ia]{2}l\.?ty.*|conditions?|cond|eventtype")
_REPEATS = "Events that repeat another's condition, onset and duration are counted once. To add them up, use {}."


@dataclass(frozen=True, eq=False)
class EventsTable:
    """A run's events. ``timing`` holds each row's ``onset`` and ``duration``, or NaN where it has no number.

    ``syntax`` is how messages write an option, if the user gives it in Python and not as a flag.
    """

    table: Table
    timing: pd.DataFrame
    rules: EventRules = field(default_factory=EventRules)
    notes: list[str] = field(default_factory=list)
    syntax: str | None = None

    @classmethod
    def read(cls, path: Path | str) -> EventsTable:
        """A file's events, as they are written."""
        return cls._from_table(read_table(path, required=_TIMES))

    @classmethod
    def from_frame(cls, events: pd.DataFrame, syntax: str = "{name}={value!r}") -> EventsTable:
        """A data frame's events. Their lines are their places in it, from 0."""
        names = [name for name in (*_TIMES, "trial_type", MODULATION) if name in events]
        cells = events[names].astype(object).fillna("n/a").to_numpy().tolist()
        rows = [[str(cell) for cell in row] for row in cells]
        table = Table(Path("The events"), names, rows, pd.RangeIndex(len(rows)), "\t")
        return replace(cls._from_table(table), syntax=syntax)

    @classmethod
    def none(cls) -> EventsTable:
        """The events of a resting run."""
        return cls._from_table(Table(Path(), [*_TIMES, "trial_type"], [], pd.Index([]), "\t"))

    @classmethod
    def _from_table(cls, table: Table) -> EventsTable:
        return cls(table, pd.DataFrame({name: table.numbers(name, used=()) for name in _TIMES}))

    def following(self, rules: EventRules, repetition_time: float) -> EventsTable:
        """The events as a model sees them: recoded, in seconds, and without rows that say nothing new."""
        table, changes = recoded(self.table, [Recoding.from_text(text) for text in rules.recode])
        timing = self._from_table(table).timing if changes else self.timing
        notes = [f"In the events' {rule.column}, '{rule.old}' is read as '{rule.new}'." for rule in changes]
        seconds_per_unit = {
            "scans": [repetition_time, repetition_time],
            "milliseconds": [1e-3, 1e-3],
            "millisecond-durations": [1, 1e-3],
        }
        if rules.event_units in seconds_per_unit:
            timing = timing * seconds_per_unit[rules.event_units]
            notes.append(f"The events' times are converted from {rules.event_units} to seconds.")
        return EventsTable(table, timing, rules, notes, self.syntax)._without_copies()

    def _without_copies(self) -> EventsTable:
        """Whole rows go before any transformation, so that they have no part in a mean or in a sequence."""
        if self.rules.repeated_events == "keep" or not self.timing["onset"].duplicated().any():
            return self
        cells = pd.DataFrame(self.table.rows, self.table.lines)
        crowded = self.timing["onset"].isin(self._crowded)
        unwanted = cells.duplicated() & ~crowded
        if unwanted.any():
            self.notes.append(_REPEATS.format(self._option("repeated_events", "keep")))
        if self.rules.repeated_events == "drop":
            kinds = self.table.labels("trial_type") if "trial_type" in self.table else ""
            placeholders = crowded & self.timing[["onset"]].assign(kind=kinds).duplicated(keep=False)
            self._note_placeholders(self.timing["onset"][placeholders])
            unwanted |= placeholders
        return replace(self, table=self.table.without(unwanted), timing=self.timing[~unwanted])

    def conditions(self) -> pd.Series:
        """Each row's trial type. Without that column, all are one condition."""
        table = self.table
        if "trial_type" in table:
            return table.labels("trial_type").map(lambda text: unicodedata.normalize("NFC", text), "ignore")
        others = [name for name in table.columns if column_key(name) not in (*_TIMES, MODULATION)]
        if likely := [name for name in others if _LIKE_TRIAL_TYPE.fullmatch(column_key(name))]:
            raise table.error(
                "there is no column 'trial_type'.",
                remedy=f"If '{likely[0]}' holds the conditions, rename it, or give it as --condition-column.",
            )
        if others:
            self.notes.append(
                f"The events have no trial_type, so all are one condition, '{SOLE_CONDITION}'. To tell them apart by "
                f"{listing(others, 6)}, use --condition-column or --model."
            )
        return pd.Series(SOLE_CONDITION, table.lines, object)

    @cached_property
    def is_modulated(self) -> bool:
        """Whether a column of numbers gives the events' heights. One of labels, such as AM and FM, does not."""
        if self.rules.ignore_modulation or MODULATION not in self.table:
            return False
        return 2 * self.table.numbers(MODULATION, used=()).count() > self.table.labels(MODULATION).count()

    def numbers(self, column: str, lines: pd.Index) -> pd.Series:
        """A column as floats, of which those in some lines are checked."""
        if self.syntax:
            return self.table.numbers(column, lines)
        return numbers_without_codes(self.table, column, lines, self.rules.trust_column)

    def heights(self, lines: pd.Index, name: str) -> pd.Series:
        """The height of each of a condition's events: one, unless the table modulates them."""
        if self.is_modulated:
            heights = self.numbers(MODULATION, lines)[lines]
            if heights.notna().all():
                self.notes.append(f"The column '{MODULATION}' gives each event's height, as it does in nilearn.")
                return heights
            if heights.notna().any():
                flags = "Give such events a height, as --recode modulation:n/a=0 does, or use --ignore-modulation."
                raise self.table.error(
                    f"this '{name}' event has no {MODULATION}, though others have.",
                    heights.isna(),
                    remedy="Fill it in, or drop the column." if self.syntax else flags,
                )
        return pd.Series(1.0, lines)

    def trials(self, timing: pd.DataFrame, heights: pd.Series, name: str) -> tuple[pd.DataFrame, np.ndarray]:
        """The complete timing and the heights of a variable's events, with each counted as the rules say."""
        timing = self._complete(timing, name)
        if self.rules.repeated_events != "keep" and timing["onset"].duplicated().any():
            timing = self._without_placeholders(timing, name)
            repeated = timing.round(3).duplicated()
            # Simultaneous events of different heights, such as two offers on one screen, are meant to add up.
            if repeated.any() and repeated.equals(timing.round(3).assign(height=heights).duplicated()):
                self.notes.append(_REPEATS.format(self._option("repeated_events", "keep")))
                timing = timing[~repeated]
        return timing, heights[timing.index].to_numpy(float)

    def _complete(self, timing: pd.DataFrame, name: str) -> pd.DataFrame:
        onsets, durations = timing.to_numpy().T
        unplaced = np.isnan(onsets)
        untimed = ~(durations >= 0)
        if not (unplaced | untimed).any():
            return timing
        given = self.rules.missing_duration
        faults = Faults()
        for column in _TIMES:
            with (unreadable := Faults()).collected():
                self.table.numbers(column, used=timing.index[timing[column].isna()])
            faults += unreadable
            if given is None and not unreadable:
                with faults.collected():
                    self._require_times(timing[column], name)
        faults.check()
        if given == "drop":
            self.notes.append("Events with no onset or no duration are left out.")
            return timing[~(unplaced | untimed)]
        if unplaced.any():
            self.notes.append("Events with no onset are left out.")
        if (untimed & ~unplaced).any():
            self.notes.append(f"Events with no duration are taken to last {given:g} s.")
        return timing.assign(duration=np.where(untimed, given, durations))[~unplaced]

    def _require_times(self, times: pd.Series, name: str) -> None:
        drop = self._option("missing_duration", "drop")
        if times.name == "onset":
            remedy = f"To leave out events whose times are unknown, use {drop}."
        else:
            impulse = self._option("missing_duration", 0)
            remedy = f"Give such events a duration in seconds, as {impulse} does, or leave them out with {drop}."
            if (times < 0).any():
                raise self.table.error(f"the duration is negative for this '{name}' event.", times < 0, remedy=remedy)
        if times.isna().any():
            raise self.table.error(f"this '{name}' event has no {times.name}.", times.isna(), remedy=remedy)

    @cached_property
    def _crowded(self) -> list[float]:
        return crowded_onsets(self.timing["onset"])

    def _without_placeholders(self, timing: pd.DataFrame, name: str) -> pd.DataFrame:
        onsets = timing["onset"]
        placeholders = onsets.isin(self._crowded) & onsets.duplicated(keep=False)
        if not placeholders.any() or self.rules.repeated_events == "once":
            return timing
        if self.rules.repeated_events == "drop":
            self._note_placeholders(onsets[placeholders])
            return timing[~placeholders]
        drop, once, keep = (self._option("repeated_events", choice) for choice in ("drop", "once", "keep"))
        raise self.table.error(
            f"{placeholders.sum()} '{name}' events are repeated at the onset {onsets[placeholders].iloc[0]:g}.",
            placeholders,
            remedy=f"If they are placeholders for events that did not happen, use {drop}. If they are one event, use "
            f"{once}, and if they add up, {keep}.",
        )

    def _note_placeholders(self, onsets: pd.Series) -> None:
        for onset in onsets.unique():
            self.notes.append(f"The events that are repeated at the onset {onset:g} are left out as placeholders.")

    def check_times(
        self,
        used: Sequence[pd.DataFrame],
        run_seconds: float,
        repetition_time: float,
        header_time: float | None = None,
        *,
        is_chosen: bool = False,
    ) -> None:
        """Refuse times that do not fit the run.

        ``header_time`` is the image's repetition time, if it has another.
        If the ``repetition_time`` ``is_chosen`` by the user, events that fit the header's better are taken as they are.
        """
        used = [timing for timing in used if len(timing)]
        if not used:
            return
        units = self.rules.event_units
        n_scans = round(run_seconds / repetition_time)
        span = self._span(used, run_seconds)
        in_scans = units is None and self._span(used, max(n_scans, run_seconds)).look_like_scans(
            n_scans, repetition_time
        )
        scans = self._option("event_units", "scans")
        seconds = self._option("event_units", "seconds")
        extent = f"the events end at {span.end:g}, but the run's {n_scans} scans last {run_seconds:g} s"

        if header_time and units != "scans" and span.fit_better(n_scans * header_time, run_seconds):
            if is_chosen:
                return
            remedy = "Say which is right, with --repetition-time header or --repetition-time sidecar."
            if in_scans:
                remedy += f" If the times count scans, use {scans}."
            raise self.table.error(
                f"{extent} at the sidecar's RepetitionTime of {repetition_time:g} s. They fit the {header_time:g} s "
                "in the image's header.",
                remedy=remedy,
            )
        if in_scans:
            raise self.table.error(
                f"{extent}. Do their times count scans, or is the repetition time not {repetition_time:g} s?",
                remedy=f"If they count scans, use {scans}. If they are right as they are, use {seconds}.",
            )
        if units is None and span.are_crammed(run_seconds):
            raise self.table.error(
                f"{extent}. Are their times in minutes?",
                remedy=f"Times must be in seconds. If they are right as they are, use {seconds}.",
            )
        if units != "seconds":
            self._check_not_too_late(used, run_seconds)

    def _span(self, used: Sequence[pd.DataFrame], latest: float) -> EventSpan:
        """Rows that are not modelled still show how long the task went on, unless they start later than this."""
        return EventSpan.from_timing(pd.concat([*used, self.timing[self.timing["onset"] < latest]]))

    def _check_not_too_late(self, used: Sequence[pd.DataFrame], run_seconds: float) -> None:
        onsets = _distinct_rows(used)["onset"]
        as_written = f"If they are right as they are, use {self._option('event_units', 'seconds')}."
        if (onsets >= run_seconds).mean() > 0.5 or onsets.max() > 20 * run_seconds:
            raise self.table.error(
                f"the onset {onsets.max():g} is far past the run's {run_seconds:g} s.",
                int(onsets.idxmax()),
                remedy="Times must be in seconds from the first scan, and the repetition time must be right. If they "
                f"are milliseconds, use {self._option('event_units', 'milliseconds')}. {as_written}",
            )
        for timing in used:
            if durations_look_like_milliseconds(timing, run_seconds):
                raise self.table.error(
                    f"the duration {timing['duration'].max():g} runs far past the next events, or the run's end.",
                    int(timing["duration"].idxmax()),
                    remedy="If only the durations are milliseconds, use "
                    f"{self._option('event_units', 'millisecond-durations')}. {as_written}",
                )

    def notes_on(self, used: Sequence[pd.DataFrame], run_seconds: float) -> list[str]:
        """What was adjusted in the events, and remarks on those that a model uses."""
        notes = list(dict.fromkeys(self.notes))
        if not any(map(len, used)):
            return notes
        timing = _distinct_rows(used)
        n_late = (timing["onset"] >= run_seconds).sum()
        if len(timing) < len(self.table):
            notes.append(
                f"{len(self.table) - len(timing)} of {len(self.table)} events belong to no modelled condition."
            )
        if n_late:
            notes.append(f"{n_late} of {len(timing)} events start after the run has ended.")
        if 0 < (timing["duration"] == 0).sum() < len(timing):
            notes.append("Events of zero duration are mixed with longer ones; each counts as much as a 1 s event.")
        return notes

    def by_condition(
        self, labels: pd.Series, run_seconds: float, repetition_time: float
    ) -> tuple[dict[str, pd.DataFrame], list[str]]:
        """The checked ``onset``, ``duration`` and ``modulation`` of each label's events, with notes on them."""
        conditions = {}
        used = []
        for label, rows in self.timing.groupby(labels):
            timing, heights = self.trials(rows, self.heights(rows.index, str(label)), str(label))
            conditions[str(label)] = timing.assign(**{MODULATION: heights})
            used.append(timing)
        self.check_times(used, run_seconds, repetition_time)
        return conditions, self.notes_on(used, run_seconds)

    def _option(self, name: str, value: object) -> str:
        if self.syntax:
            return self.syntax.format(name=name, value=value)
        return f"--{name.replace('_', '-')} {value}"


def _distinct_rows(used: Sequence[pd.DataFrame]) -> pd.DataFrame:
    timing = pd.concat(used)
    return timing[~timing.index.duplicated()]


def read_events(
    path: Path | str,
    run_seconds: float,
    *,
    repetition_time: float = 1.0,
    rules: EventRules | None = None,
    conditions: Container[str] | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The ``onset``, ``duration`` and ``trial_type`` of a file's rows that have a trial type, with notes on them.

    If any event has a height other than one, there is also a ``modulation``. Given ``conditions``, the rows of other
    trial types are not checked.
    """
    events = EventsTable.read(path).following(rules or EventRules(), repetition_time)
    labels = events.conditions().dropna()
    if labels.empty:
        raise events.table.error("no row has a trial_type. Add the run's events, or leave this run out.")
    in_use = {label.casefold() for label in labels if conditions is None or label in conditions}
    check_spellings((label for label in labels if label.casefold() in in_use), str(path))
    return _as_frame(events, labels, run_seconds, repetition_time, conditions)


def checked_events(
    events: pd.DataFrame, run_seconds: float, repetition_time: float, conditions: Container[str]
) -> tuple[pd.DataFrame, list[str]]:
    """A data frame's events, as ``read_events`` gives a file's. Its ``attrs`` may hold the fields of ``EventRules``."""
    given = {name: value for name, value in events.attrs.items() if name in EventRules.model_fields}
    table = EventsTable.from_frame(events, "events.attrs[{name!r}] = {value!r}")
    table = table.following(EventRules.checked(**given), repetition_time)
    labels = events["trial_type"].reset_index(drop=True).dropna().astype(str)
    labels = labels[labels.index.isin(table.timing.index)]
    checked, _ = _as_frame(table, labels, run_seconds, repetition_time, conditions)
    return checked, list(dict.fromkeys([*events.attrs.get("notes", ()), *checked.attrs["notes"]]))


def _as_frame(
    events: EventsTable,
    labels: pd.Series,
    run_seconds: float,
    repetition_time: float,
    conditions: Container[str] | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Its ``attrs`` hold what was adjusted, and rules under which a second check leaves it as it is."""
    wanted = np.array([conditions is None or label in conditions for label in labels], bool)
    checked, notes = events.by_condition(labels[wanted], run_seconds, repetition_time)
    others = events.timing.loc[labels.index[~wanted]].assign(**{MODULATION: 1.0})
    table = pd.concat([*checked.values(), others]).sort_index()
    table.insert(2, "trial_type", labels)
    if (table[MODULATION] == 1).all():
        table = table.drop(columns=MODULATION)
    table.attrs = {"event_units": "seconds", "repeated_events": "keep", "notes": list(dict.fromkeys(events.notes))}
    return table, notes


def check_spellings(labels: Iterable[str], source: str, column: str = "trial_type") -> None:
    """Refuse labels that differ only in letter case, which could mean one thing or two."""
    seen: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        other = seen.setdefault(label.casefold(), label)
        if other != label:
            raise InputError.with_remedy(
                f"{source}: the labels '{other}' and '{label}' differ only in letter case.",
                f"If they are one thing, use {Recoding(column, label, other).flag}. If they are two, rename "
                f"one, as {Recoding(column, label, label + '2').flag} does.",
            )
