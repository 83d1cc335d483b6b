"""The plot of the vocabulary size test."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

if TYPE_CHECKING:
    from conxp.jobs.sizing import VocabularyStudy


def alpha_plot(study: VocabularyStudy, file_format: str = "png") -> bytes:
    figure = Figure(figsize=(7, 4.2), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.axhline(study.alpha, color="grey", linestyle="--", linewidth=1, label=f"α = {study.alpha:g}")
    for (eraser, curve), marker in zip(study.curves.items(), "os^", strict=False):
        verdict = f"passes at {curve.size}" if curve.size else "never passes"
        axes.plot(
            list(curve.alphas), list(curve.alphas.values()), marker=marker, ms=3, label=f"{eraser}: {verdict}"
        )
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(
        xlabel=f"Words, in {study.order} order", ylabel="Answers changed by erasing them all", ylim=(0, 1.02)
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format)
    return buffer.getvalue()
