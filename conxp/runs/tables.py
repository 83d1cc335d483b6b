"""A run's behaviours and findings as tables, for notebooks and spreadsheets."""

from __future__ import annotations

import html
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from conxp.behaviors.frames import table, write_tables
from conxp.behaviors.histograms import signed_word
from conxp.progress import printable
from conxp.runs.run import ExplainedBehavior, Run

if TYPE_CHECKING:
    from pandas import DataFrame

FIGURES = ("guarantee", "covered", "images", "coverage", "flipped", "flips", "corrected", "becomes", "became")


def findings_table(behaviors: Sequence[ExplainedBehavior]) -> DataFrame:
    rows = (
        (behavior.name, finding.kind, str(finding), *(getattr(finding, name) for name in FIGURES))
        for behavior in behaviors
        for finding in behavior.cxps + behavior.axps
    )
    frame = table("findings", ("behavior", "kind", "explanation", *FIGURES), rows)
    return frame.astype(dict.fromkeys(("flipped", "corrected", "became"), "Int64"))


def behaviors_table(run: Run) -> DataFrame:
    return table(
        "behaviors",
        (
            "behavior",
            "label",
            "predicted",
            "images",
            "explained",
            "survive_erasing_all",
            "words",
            "vocabulary",
            "eraser",
            "model",
        ),
        (
            (
                b.name,
                b.label,
                b.predicted,
                len(b),
                b.explained,
                b.survivors,
                len(b.words),
                ", ".join(b.words),
                b.settings.eraser,
                run.subject.classifier.title,
            )
            for b in run.behaviors
        ),
    )


def images_table(run: Run) -> DataFrame:
    """Each explained image, with its shortest explanation of each kind."""
    subject, rows = run.subject, []
    labels = [*subject.classes, None]
    for behavior in run.behaviors:
        for row, result, signs in zip(behavior.rows.tolist(), behavior.results, behavior.signs, strict=True):
            cells = [behavior.name, printable(subject.images.names[row]), labels[subject.labels[row]]]
            cells += [subject.classes[subject.predictions[row]], result.outcome]
            for found in result.cxps, result.axps:
                first = found[0] if found else None
                words = [signed_word(behavior.words[j], signs[j]) for j in getattr(first, "concepts", ())]
                cells += [", ".join(words), getattr(first, "guarantee", None)]
            rows.append(cells)
    about = "behavior", "image", "label", "predicted", "outcome"
    return table("images", (*about, "cxp", "cxp_guarantee", "axp", "axp_guarantee"), rows)


def export_csv(run: Run, folder: str | os.PathLike[str]) -> list[Path]:
    """Writes behaviors.csv, findings.csv and images.csv, and returns their paths."""
    return write_tables([behaviors_table(run), findings_table(run.behaviors), images_table(run)], folder)


def notebook_table(behavior: ExplainedBehavior) -> str:
    frame = findings_table([behavior]).drop(columns="behavior").astype(object).fillna("")
    shares = dict.fromkeys(("coverage", "flips"), lambda share: "" if share == "" else f"{share:.1%}")
    caption = f"<p><b>{html.escape(repr(behavior)[1:-1])}</b></p>"
    return caption + frame.to_html(index=False, formatters=shares, border=0)
