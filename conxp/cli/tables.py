"""A table of figures on the terminal."""

from collections.abc import Iterable, Sequence

from rich.table import Table

from conxp.cli.printing import text


def plain_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """The first column names each row, and the others hold numbers."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for index, title in enumerate(titles):
        table.add_column(text(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    return table
