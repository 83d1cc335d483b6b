"""What every command prints with. Users' words are printed as text, never as markup."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from conxp.progress import printable

PIPED_WIDTH = 110


def console() -> Console:
    """Plain text to stdout."""
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = PIPED_WIDTH
    return terminal


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def indented(sentence: str) -> Padding:
    return Padding(text(sentence), (0, 0, 0, 2), expand=False)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=1))


def plain_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """The first column names each row, and the others hold numbers."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for index, title in enumerate(titles):
        table.add_column(text(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    return table
