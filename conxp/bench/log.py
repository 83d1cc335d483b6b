"""What a contender's process writes down as it goes, so that killing it loses nothing."""

import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from conxp.deciders.enumerators import BlackBox, claim_of
from conxp.memory import release_freed_memory


class Entry(NamedTuple):
    """A line of the log: the costs so far, and what has just happened."""

    seconds: float
    calls: int
    batches: int
    memory: int
    event: str
    detail: Any


class Log:
    """Its clock stands still while it checks and writes, which is not the contender's work."""

    def __init__(self, file: IO[bytes], box: BlackBox) -> None:
        self.file, self.box = file, box
        self.restart()

    def restart(self) -> None:
        self.file.seek(0)
        self.file.truncate()
        release_freed_memory()
        with suppress(OSError):  # Linux can forget the peak so far
            Path("/proc/self/clear_refs").write_text("5")
        self.box.calls = self.box.batches = 0
        self.memory, self.started = _peak_memory(), time.perf_counter()

    def write(self, event: str, detail: Any = None) -> None:
        seconds = time.perf_counter() - self.started
        if event == "found":
            row, found = detail
            detail = row, *claim_of(found, self.box.n)
        costs = seconds, self.box.calls, self.box.batches, max(_peak_memory() - self.memory, 0)
        self.file.write(pickle.dumps((*costs, event, detail)))
        self.started = time.perf_counter() - seconds


def entries(file: IO[bytes]) -> Iterator[Entry]:
    file.seek(0)
    with open(file.fileno(), "rb", closefd=False) as buffered, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield Entry(*pickle.load(buffered))


def _peak_memory() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
