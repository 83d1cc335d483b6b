"""The experiment as a picture."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from pandas import DataFrame

from conxp.oracles.registry import AS_IN_PAPER
from conxp.report.plots import png
from conxp.wording import KIND_NAMES

QUESTIONS = {
    "gen_at_5": "RQ1: Gen@5",
    "max_coverage_at_10": "RQ2: maximum coverage at 10",
    "gain": "RQ3: coverage of short minus long",
    "plausible": "RQ4: fully plausible",
    "seconds_per_image": "RQ5: seconds an image, within the time limit",
    "valid": "Shown to meet the definition",
}
WAYS = {"paper": ("#d55e00", -0.18), "defaults": ("#0072b2", 0.18)}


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
            places = part.eraser.map([*AS_IN_PAPER].index) + shift + (0.07 if kind == "cxp" else -0.07)
            marker = "o" if kind == "axp" else "x"
            axes.plot(
                places, part[column], marker, color=colour, alpha=0.7, label=f"{way}, {KIND_NAMES[kind]}s"
            )
        axes.set_xticks(range(len(AS_IN_PAPER)), AS_IN_PAPER)
        axes.set_title(title, size=11)
        axes.spines[["top", "right"]].set_visible(False)
        if column == "seconds_per_image":
            axes.set_yscale("log")
        else:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return png(figure)
