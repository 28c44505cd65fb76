"""What a command says on standard error while it runs, and how long its stages took.

A *stage* is one round of tasks, and is timed for run.json. An *activity* is what a user waits for, such as
deduplicating. It has one bar, however many stages it takes.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wdsbuild.errors import human_bytes, printable, redact

BYTES = "bytes"

_NOTICEABLE_SECONDS = 1.0
_SECONDS_BETWEEN_BARS = 0.1
_SECONDS_BETWEEN_LINES = 30
_NARROWEST_BAR = 5
_WIDEST_BAR = 20
_ERASE_LINE = "\r\x1b[K"


@dataclass
class _Activity:
    name: str
    total: int | None
    unit: str
    rounds: int
    start: float
    last_shown: float
    done: float = 0

    def status(self, now: float, columns: int | None = None) -> str:
        """How far it is. With the `columns` of a terminal, the line fits them, and has a bar if there is room."""
        seconds = now - self.start
        if not self.done or not seconds:
            return f"{self.name} ..."[:columns]
        rate = f"{self._amount(self.done / seconds)}/s"
        if not self.total:
            return f"{self.name}: {self._amount(self.done)}, {rate}"[:columns]
        share = min(round(self.done / self.total, 9), 1)  # The parts of rounds do not add up exactly.
        left = _duration(seconds * (1 - share) / share)
        figures = f"{int(100 * share)}% of {self._amount(self.total)}, {rate}, {left} left"
        width = min(_WIDEST_BAR, (columns or 0) - len(f"{self.name}: [] {figures}"))
        bar = f"[{'#' * int(width * share):<{width}}] " if width >= _NARROWEST_BAR else ""
        return f"{self.name}: {bar}{figures}"[:columns]

    def result(self, now: float) -> str:
        seconds = now - self.start
        amount = self.total if self.rounds else self.done
        if not amount:
            return f"{self.name}: done in {_duration(seconds)}"
        return f"{self.name}: {self._amount(amount)} in {_duration(seconds)}, {self._amount(amount / seconds)}/s"

    def _amount(self, count: float) -> str:
        if self.unit == BYTES:
            return human_bytes(count)
        return f"{count:,.0f} {self.unit}" if count >= 10 else f"{count:.2g} {self.unit}"


def _duration(seconds: float) -> str:
    """
    >>> [_duration(seconds) for seconds in (2.4, 75, 7500)]
    ['2 s', '1 min 15 s', '2 h 5 min']
    """
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


class Progress:
    """A bar on a terminal, and now and then a line elsewhere. An activity that takes no time leaves nothing."""

    def __init__(self, quiet: bool, clock: Callable[[], float] = time.perf_counter) -> None:
        self._quiet = quiet
        self._clock = clock
        self._is_terminal = not quiet and sys.stderr is not None and sys.stderr.isatty()
        self._activity: _Activity | None = None
        self._has_bar = False
        self._start = clock()
        self._processor_start = time.process_time()
        self.stage_seconds: dict[str, float] = {}

    @property
    def seconds(self) -> float:
        return self._clock() - self._start

    @property
    def processor_seconds(self) -> float:
        return time.process_time() - self._processor_start

    def say(self, message: str) -> None:
        if self._quiet:
            return
        self._erase_bar()
        print(printable(redact(message)), file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Add the block's time to `stage_seconds`."""
        start = self._clock()
        yield
        self.stage_seconds[name] = self.stage_seconds.get(name, 0) + self._clock() - start

    @contextmanager
    def activity(self, name: str, total: int | None = None, unit: str = "", rounds: int = 0) -> Iterator[None]:
        """Show the block's progress through `total`, which is counted in `unit`.

        If the block runs `rounds` rounds of tasks, each is an equal part of the total. Otherwise it calls `advance`.
        """
        start = self._clock()
        activity = self._activity = _Activity(name, total, unit, rounds, start, last_shown=start)
        try:
            self._draw_bar(activity, start)  # Its first task may take long.
            yield
        finally:
            self._activity = None
            self._erase_bar()
        if (now := self._clock()) - start >= _NOTICEABLE_SECONDS:
            self.say(activity.result(now))

    def advance(self, amount: float) -> None:
        """Count `amount` more of the current activity as done, unless that has no unit to count in."""
        activity = self._activity
        if activity is None or not activity.unit:
            return
        activity.done += amount
        now = self._clock()
        if now - activity.last_shown < (_SECONDS_BETWEEN_BARS if self._is_terminal else _SECONDS_BETWEEN_LINES):
            return
        activity.last_shown = now
        if self._is_terminal:
            self._draw_bar(activity, now)
        else:
            self.say(activity.status(now))

    def advance_round(self, share: float) -> None:
        """Count `share` of one of the current activity's rounds as done."""
        activity = self._activity
        if activity and activity.rounds and activity.total:
            self.advance(share * activity.total / activity.rounds)

    def add_round(self) -> None:
        """The current activity turns out to take a round more than it said."""
        activity = self._activity
        if activity and activity.rounds:
            activity.done *= activity.rounds / (activity.rounds + 1)
            activity.rounds += 1

    def _draw_bar(self, activity: _Activity, now: float) -> None:
        if self._is_terminal and now - self._start >= _NOTICEABLE_SECONDS:
            print(_ERASE_LINE + activity.status(now, _terminal_columns() - 1), end="", file=sys.stderr, flush=True)
            self._has_bar = True

    def _erase_bar(self) -> None:
        if self._has_bar:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
            self._has_bar = False


def _terminal_columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except (OSError, ValueError):  # An IDE's console may call itself a terminal, and be no file.
        return 80
