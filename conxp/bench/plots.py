"""A comparison as a picture."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, PercentFormatter

from conxp.bench.table import ending, number
from conxp.oracles.registry import ERASERS
from conxp.report.plots import png
from conxp.wording import KIND_NAMES

if TYPE_CHECKING:
    from pandas import DataFrame

    from conxp.bench.harness import Comparison

COLOURS = {
    "weights": "#0072b2",
    "all masks": "#56b4e9",
    "oracle": "#333333",
    "margins": "#009e73",
    "shortcut": "#d55e00",
}
PANELS = {
    "per_second": "Explanations a second",
    "calls_each": "Oracle calls for each",
    "first_seconds": "Seconds to the first",
}
QUESTIONS = {
    "gen_at_5": "RQ1: Gen@5",
    "max_coverage_at_10": "RQ2: maximum coverage at 10",
    "gain": "RQ3: coverage of short minus long",
    "plausible": "RQ4: fully plausible",
    "seconds_per_image": "RQ5: seconds an image, within the time limit",
    "valid": "Shown to meet the definition",
}
WAYS = {"paper": ("#d55e00", -0.18), "defaults": ("#0072b2", 0.18)}


def comparison_plot(comparison: Comparison) -> bytes:
    rows = sorted(comparison.rows, key=lambda row: row.per_second)
    figure = Figure(figsize=(12, 1.8 + 0.28 * len(rows)), dpi=130, layout="constrained")
    *panels, validity = figure.subplots(1, len(PANELS) + 1, sharey=True)
    for axes, (field, title) in zip(panels, PANELS.items(), strict=True):
        shown = [(place, getattr(row, field), row) for place, row in enumerate(rows) if getattr(row, field)]
        for place, value, row in shown:
            axes.plot(value, place, "o", color=COLOURS[row.sees])
            axes.annotate(
                number(value), (value, place), (6, 0), textcoords="offset points", va="center", size=8
            )
        values = [value for _, value, _ in shown] or [1]
        low, high = min(values) / 2, max(values) * 2
        axes.set(xscale="log", xlim=(low, high * (high / low) ** 0.25), title=title)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(axis="y", color="#eeeeee")
    valid = [row.valid_share or 0 for row in rows]
    unknown = [row.unknown_share or 0 for row in rows]
    false = [(1 - v - u) * bool(row.explanations) for v, u, row in zip(valid, unknown, rows, strict=True)]
    left, bars = [0.0] * len(rows), []
    for label, shares, colour in (
        ("valid", valid, "#9ecae1"),
        ("unknown", unknown, "#cccccc"),
        ("false", false, "#d55e00"),
    ):
        bars.append(validity.barh(range(len(rows)), shares, left=left, color=colour, label=label))
        left = [sum(pair) for pair in zip(left, shares, strict=True)]
    validity.set(xlim=(0, 1), title="Really valid")
    validity.xaxis.set_major_formatter(PercentFormatter(1))
    names = [row.contender + f" ({ending(row)})" * (row.ending not in ("done", "time")) for row in rows]
    panels[0].set_yticks(range(len(rows)), names, parse_math=False)
    for axes in (*panels, validity):
        axes.spines[["top", "right"]].set_visible(False)
    seen = [sees for sees in COLOURS if any(row.sees == sees for row in rows)]
    dots = [Line2D([], [], marker="o", ls="", color=COLOURS[sees], label=f"sees {sees}") for sees in seen]
    figure.legend(handles=[*dots, *bars], loc="outside lower center", ncols=8, frameon=False)
    figure.suptitle(comparison.title, parse_math=False)
    return png(figure)


def experiment_plot(cells: DataFrame) -> bytes:
    """The union of the enumerators: a dot for each behaviour and kind."""
    union = cells[cells.method == "union"].assign(valid=lambda f: f.valid / f.judged.where(f.judged > 0))
    union = union.assign(gain=union.short_coverage - union.long_coverage)
    panels = {column: title for column, title in QUESTIONS.items() if column in union}
    figure = Figure(figsize=(12, 7), dpi=130, layout="constrained")
    grid = figure.subplots(2, 3).ravel()
    for axes in grid[len(panels) :]:
        axes.remove()
    for axes, (column, title) in zip(grid, panels.items(), strict=False):
        for (way, kind), part in union.groupby(["settings", "kind"], sort=False):
            colour, shift = WAYS[way]
            places = part.eraser.map([*ERASERS].index) + shift + (0.07 if kind == "cxp" else -0.07)
            marker = "o" if kind == "axp" else "x"
            axes.plot(
                places, part[column], marker, color=colour, alpha=0.7, label=f"{way}, {KIND_NAMES[kind]}s"
            )
        axes.set_xticks(range(len(ERASERS)), ERASERS)
        axes.set_title(title, size=11)
        axes.spines[["top", "right"]].set_visible(False)
        if column == "seconds_per_image":
            axes.set_yscale("log")
        else:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return png(figure)
