"""A plot for each table of the analysis."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from conxp.behaviors.frames import write_tables
from conxp.errors import ConxpError
from conxp.files import write_output

if TYPE_CHECKING:
    from pandas import DataFrame

BLUE, GREY, GREEN, RUST, PALE = "#1f62b8", "#9aa3ad", "#2e8b57", "#b8461b", "#9dc1ee"
STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "legend.frameon": False}
MOST_BARS = 10
TITLES = {"cxp": "CXps", "axp": "AXps"}


def plot(frame: DataFrame, title: str | None = None) -> Figure:
    """Draws a table from `conxp.analyze`, with a panel for each kind of explanation where it has kinds."""
    if (draw := PLOTS.get(getattr(frame, "attrs", {}).get("metric"))) is None:
        raise ConxpError("conxp.plot draws the tables that conxp.analyze returns, and this is not one.")
    panels = (
        {name: frame[frame["kind"] == kind] for kind, name in TITLES.items()}
        if "kind" in frame
        else {"": frame}
    )
    with rc_context(STYLE):
        figure = _Figure(figsize=(10 if len(panels) > 1 else 7, 3.6), dpi=120, layout="constrained")
        for axes, (name, part) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            axes.spines[["top", "right"]].set_visible(False)
            axes.set_title(name, loc="left", fontweight="bold")
            if len(part):
                draw(axes, part)
            else:
                axes.text(0.5, 0.5, "None found", ha="center", color=GREY)
                axes.set(xticks=[], yticks=[])
        if title:
            figure.suptitle(title)
    return figure


def save_tables(tables: Mapping[str, DataFrame], folder: Path, behavior: str) -> None:
    """Each as METRIC.csv and METRIC.png, both of which name the behaviour."""
    frames = [frame.assign(behavior=behavior) for frame in tables.values()]
    for frame, path in zip(frames, write_tables(frames, folder, beside=".png"), strict=True):
        write_output(path.with_suffix(".png"), png(plot(frame, behavior)))


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows other figures only once pyplot is loaded."""
        return png(self)


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a word in a script that the font lacks
        figure.savefig(content, format="png")
    return content.getvalue()


def _percent(share: float, _: object) -> str:
    return f"{100 * share:.4g}%"


def _shares(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y, ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(_percent)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    labels = ["\n".join(textwrap.wrap(name, 34, max_lines=2, placeholder=" …")) for name in names]
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set_ylim(max(len(labels), 3) - 0.5, -0.5)


def _bars(
    axes: Axes, names: Sequence[str], label: str, *series: tuple[str, DataFrame, str, str, str]
) -> None:
    """Each series is its name, a table, the columns of its count and of its total, and a colour."""
    height = 0.8 / len(series)
    for place, (name, frame, count, total, colour) in enumerate(series):
        middles = np.arange(len(frame)) + height * (place + 0.5) - 0.4
        bars = axes.barh(middles, frame[count] / frame[total].clip(lower=1), height, color=colour, label=name)
        counts = [f"{c:,} of {t:,}" for c, t in zip(frame[count], frame[total], strict=True)]
        axes.bar_label(bars, counts, padding=3, fontsize=7)
    _name_rows(axes, names)
    axes.set(xlabel=label, xlim=(0, 1.3 * axes.dataLim.xmax or 1))
    axes.set_xticks(
        [
            tick
            for tick in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, axes.dataLim.xmax or 1)
            if 0 <= tick <= 1
        ]
    )
    axes.xaxis.set_major_formatter(_percent)
    if len(series) > 1:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)


def _histogram(axes: Axes, frame: DataFrame) -> None:
    top = frame.head(MOST_BARS)
    _bars(axes, top["explanation"], "Images that list it", ("", top, "covered", "images", BLUE))


def _specificity(axes: Axes, frame: DataFrame) -> None:
    top = frame.head(MOST_BARS)
    series = (
        ("here", top, "covered", "images", BLUE),
        ("elsewhere", top, "covered_outside", "images_outside", GREY),
    )
    _bars(axes, top["explanation"], "Images covered", *series)


def _sets(axes: Axes, frame: DataFrame) -> None:
    names = [
        f"{size}: {words or 'none'}" for size, words in zip(frame["size"], frame["concepts"], strict=True)
    ]
    label = "Answers changed by erasing them" if "k" in frame else "Answers that keeping them is enough for"
    _bars(axes, names, label, ("", frame, "covered", "images", BLUE))


def _repairs(axes: Axes, frame: DataFrame) -> None:
    """In images, since shares of such different totals would hide the cost."""
    series = (
        ("fixed", "mistakes fixed", GREEN),
        ("gained", "others fixed", PALE),
        ("broken", "others broken", RUST),
    )
    for place, (column, label, colour) in enumerate(series, -1):
        bars = axes.barh(np.arange(len(frame)) + place / 4, frame[column], 0.25, color=colour, label=label)
        axes.bar_label(bars, padding=3, fontsize=8)
    _name_rows(axes, frame["aim"] + ": " + frame["concepts"].replace("", "nothing"))
    axes.set_xlabel(
        f"Held-out images, of {frame['mistakes'].iloc[0]:,} mistakes and {frame['others'].iloc[0]:,} others"
    )
    axes.legend(loc="lower right")


def _plausibility(axes: Axes, frame: DataFrame) -> None:
    label = f"Explanations (labels: {frame['labels'].iloc[0]})"
    _bars(axes, frame["verdict"], label, ("", frame, "explanations", "of", BLUE))


def _validity(axes: Axes, frame: DataFrame) -> None:
    top, left = frame.head(MOST_BARS), 0
    for column, colour in ("valid", GREEN), ("invalid", RUST), ("unknown", GREY):
        axes.barh(range(len(top)), top[column], left=left, color=colour, label=column)
        left = left + top[column]
    _name_rows(axes, top["explanation"])
    axes.set_xlabel(f"Concepts (labels: {frame['labels'].iloc[0]})")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3)


def _ranked(axes: Axes, frame: DataFrame) -> None:
    if "best_part" in frame:
        best = np.sort(frame["best_part_coverage"])[::-1]
        axes.plot(frame["rank"], best, color=GREY, label="on the part where it is highest")
    axes.plot(
        frame["rank"],
        frame["coverage"],
        color=BLUE,
        marker="o",
        ms=3,
        markevery=slice(10),
        label="on the mixture",
    )
    _shares(axes, "Explanations, best first", "Images covered")
    axes.set_xscale("log")
    axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter="")
    if "best_part" in frame:
        axes.legend()


def _generalizability(axes: Axes, frame: DataFrame) -> None:
    bars = axes.bar(frame["k"], frame["iou"].fillna(0), color=BLUE)
    axes.bar_label(
        bars, [f"{s} of {u}" for s, u in zip(frame["shared"], frame["union"], strict=True)], fontsize=8
    )
    _shares(axes, "K", "Overlap of the halves' top K (IoU)")
    axes.set_ylim(0, 1.1)


def _sizes(axes: Axes, frame: DataFrame) -> None:
    axes.vlines(frame["size"], frame["least"], frame["most"], color=PALE, label="least to most")
    axes.vlines(frame["size"], frame["q1"], frame["q3"], color=BLUE, linewidth=5, label="middle half")
    axes.plot(frame["size"], frame["median"], "o", color=BLUE, mfc="white", ms=5, label="median")
    _shares(axes, "Concepts in the explanation", "Images covered")
    axes.set(ylim=(frame["least"].min() / 1.5, 1), yscale="log")
    axes.yaxis.set(major_formatter=_percent, minor_formatter="")
    axes.legend()


def _cumulative(axes: Axes, frame: DataFrame) -> None:
    axes.plot(frame["k"], frame["share"], color=BLUE, marker="o", ms=3)
    _shares(axes, "K", "Listed explanations of up to K concepts")


def _maximum(axes: Axes, frame: DataFrame) -> None:
    axes.fill_between(
        frame["k"], frame["coverage"], frame["bound"] / frame["images"], color=PALE, label="not ruled out"
    )
    axes.plot(frame["k"], frame["coverage"], color=BLUE, marker="o", ms=3, label="best found")
    axes.plot(frame["k"], frame["greedy"] / frame["images"], color=RUST, linestyle=":", label="greedy")
    _shares(axes, "K", "Images covered by K explanations")
    axes.legend(loc="lower right")


def _per_image(axes: Axes, frame: DataFrame) -> None:
    most = int(frame[["cxps", "axps"]].max(axis=None))
    step = most // 20 + 1  # whole numbers, or some bars would gather more counts than others
    edges = (np.arange(0, most + step + 1, step) - 0.5).tolist()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.hist([frame["cxps"], frame["axps"]], edges, color=[BLUE, GREY], label=list(TITLES.values()))
    axes.set(xlabel="Explanations found", ylabel="Images")
    axes.legend()


def _times(axes: Axes, frame: DataFrame) -> None:
    axes.plot(
        np.sort(frame["seconds"]) * 1000,
        np.arange(1, len(frame) + 1) / len(frame),
        color=BLUE,
        drawstyle="steps-post",
    )
    _shares(axes, "Milliseconds for an image", "Images that took no longer")
    axes.set_xlim(0, 1100 * frame["seconds"].max() or 1)
    axes.xaxis.set_major_locator(MaxNLocator(6))


def _pixel_edits(axes: Axes, frame: DataFrame) -> None:
    axes.axhline(0, color=GREY, linewidth=1)
    axes.axline((0, 0), slope=1, color=GREY, linestyle=":", linewidth=1)
    groups = dict(iter(frame.groupby("concept", sort=False)))
    points = [axes.scatter(part["strength_before"], part["strength_after"], s=12) for part in groups.values()]
    images = frame.drop_duplicates("image")
    axes.set_title(f"{images['changed'].sum():,} of {len(images):,} answers changed", loc="left")
    axes.set(xlabel="Strength before the edit", ylabel="After it (erasure gives 0)")
    axes.legend(points[:MOST_BARS], list(groups)[:MOST_BARS], loc="upper left", bbox_to_anchor=(1, 1))


PLOTS: dict[object, Callable[[Axes, DataFrame], None]] = {
    "histogram": _histogram,
    "explanations_per_image": _per_image,
    "time_per_image": _times,
    "generalizability": _generalizability,
    "individual_coverage": _ranked,
    "mixed_coverage": _ranked,
    "size_against_coverage": _sizes,
    "cumulative_coverage": _cumulative,
    "maximum_coverage": _maximum,
    "plausibility": _plausibility,
    "validity": _validity,
    "pixel_edits": _pixel_edits,
    "smallest_sufficient": _sets,
    "most_changing": _sets,
    "repairs": _repairs,
    "specificity": _specificity,
}
