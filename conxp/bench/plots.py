"""A comparison as a picture."""

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, PercentFormatter

from conxp.bench.figures import Comparison
from conxp.report.plots import png
from conxp.wording import number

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
    names = [row.contender + f" ({row.end})" * (row.end not in ("done", "time")) for row in rows]
    panels[0].set_yticks(range(len(rows)), names, parse_math=False)
    for axes in (*panels, validity):
        axes.spines[["top", "right"]].set_visible(False)
    seen = [sees for sees in COLOURS if any(row.sees == sees for row in rows)]
    dots = [Line2D([], [], marker="o", ls="", color=COLOURS[sees], label=f"sees {sees}") for sees in seen]
    figure.legend(handles=[*dots, *bars], loc="outside lower center", ncols=8, frameon=False)
    figure.suptitle(comparison.title, parse_math=False)
    return png(figure)
