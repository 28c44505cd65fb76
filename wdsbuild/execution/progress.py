"""Progress bars, messages and warnings, all on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from wdsbuild.errors import printable, redact

if TYPE_CHECKING:
    from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """A bar on a terminal, and now and then a line elsewhere. It also keeps each stage's time."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: tqdm[NoReturn] | None = None
        self._start = time.perf_counter()
        self._processor_start = time.process_time()
        self.stage_seconds: dict[str, float] = {}

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    @property
    def processor_seconds(self) -> float:
        return time.process_time() - self._processor_start

    def say(self, message: str) -> None:
        if self._quiet:
            return
        if self._bar is not None:
            self._bar.clear()
        print(printable(redact(message)), file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, name: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
        """Yields a function to call with each amount done."""
        start = time.perf_counter()
        if not self._quiet and sys.stderr.isatty():
            from tqdm import tqdm

            # No monitor thread: with one, workers could not be forked.
            bar_class = type("Bar", (tqdm,), {"monitor_interval": 0})
            self._bar = bar_class(desc=f"{name:<7}", total=total, unit=unit, unit_scale=unit == "B", dynamic_ncols=True)
        try:
            yield self._lines(name, total, unit) if self._bar is None else self._bar.update
        finally:
            bar = self._bar
            self._bar = None
            if bar is not None:
                bar.close()
        seconds = time.perf_counter() - start
        self.stage_seconds[name] = self.stage_seconds.get(name, 0) + seconds
        if bar is None:
            self.say(f"{name}: done in {seconds:.1f} s")

    def _lines(self, name: str, total: int | None, unit: str) -> Callable[[int], None]:
        start = last = time.perf_counter()
        done = 0

        def advance(amount: int) -> None:
            nonlocal done, last
            done += amount
            if (now := time.perf_counter()) - last >= _SECONDS_BETWEEN_LINES:
                from tqdm import tqdm

                last = now
                self.say(tqdm.format_meter(done, total or 0, now - start, 0, name, unit=unit, unit_scale=unit == "B"))

        return advance
