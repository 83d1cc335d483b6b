"""Progress bars and notes on stderr. They are silent unless the caller asks for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_console: ContextVar[Console | None] = ContextVar("console", default=None)


@contextmanager
def showing(shown: bool = True) -> Iterator[None]:
    token = _console.set(Console(stderr=True, markup=False, highlight=False, emoji=False) if shown else None)
    try:
        yield
    finally:
        _console.reset(token)


def note(text: str) -> None:
    if console := _console.get():
        console.print(printable(text), soft_wrap=True)


@contextmanager
def bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances the bar."""
    console = _console.get()
    if not (console and console.is_terminal and total):
        if total:
            note(f"{description} ({total:,})")
        yield lambda steps: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeRemainingColumn(), console=console, transient=True) as progress:
        task = progress.add_task(printable(description), total=total)
        yield lambda steps: progress.advance(task, steps)


def printable(text: str) -> str:
    """With control characters spelt out, so that a file's name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
