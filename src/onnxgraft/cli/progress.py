"""Going through a table, of which some entries may fail."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator

from onnxgraft.cli import console
from onnxgraft.errors import GraftError
from onnxgraft.feeds.tables import Entry

_PROGRESS_SECONDS = 2


class Tally:
    """Counts what was written and what was not, and says so now and then."""

    def __init__(self, *, quiet: bool) -> None:
        self.done = self.failed = 0
        self._quiet, self._reported = quiet, time.monotonic()

    def through(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """The rest of a damaged archive cannot be found, but the results so far are worth keeping."""
        read = 0
        try:
            for entry in entries:
                yield entry
                read += 1
                if not self._quiet and time.monotonic() > self._reported + _PROGRESS_SECONDS:
                    console.note(f"{read:,} done, up to {entry.key[:200]} ...")
                    self._reported = time.monotonic()
        except GraftError as error:
            if read == self.failed:
                raise
            console.note(f"error: {error}")
            self.failed += 1

    @contextlib.contextmanager
    def trying(self, *keys: str) -> Iterator[None]:
        """An error is reported for these keys, and the work goes on."""
        try:
            yield
        except GraftError as error:
            console.note(f"error: {', '.join(key[:200] for key in keys)}: {error}")
            self.failed += len(keys)

    def summary(self, source: str) -> str:
        if not self.done:
            raise GraftError(f"{source}: {'no entry could be run' if self.failed else 'the table is empty'}")
        if self.failed:
            return f"{self.done:,} of {self.done + self.failed:,} entries"
        return f"{self.done:,} entr{'ies' if self.done > 1 else 'y'}"


def now_and_then(say: Callable[[str], None]) -> Callable[[str], None]:
    """For news that comes all the time. A terminal shows it in one place, but a log gets a line for each."""
    pause, said = 0.1 if sys.stderr.isatty() else 5 * _PROGRESS_SECONDS, -math.inf

    def rarely(text: str) -> None:
        nonlocal said
        if time.monotonic() > said + pause:
            said = time.monotonic()
            say(text)

    return rarely


def progress_bar(share: float) -> str:
    return f"[{console.bar(share):{len(console.bar(1))}}] {share:.0%}"
