"""A run's behaviours and findings as tables, for notebooks and spreadsheets."""

from __future__ import annotations

import html
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from conxp.behaviors.frames import table, write_tables
from conxp.behaviors.histograms import signed_word
from conxp.progress import printable
from conxp.runs.multi_label import MultiLabelRun, folder_of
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


def _cause_tables(run: Run) -> list[DataFrame]:
    subject, advice, classes = run.subject, run.advice, [*run.subject.classes, None]

    def image(row: int) -> tuple[str, str | None, str | None]:
        return (
            printable(subject.images.names[row]),
            classes[subject.labels[row]],
            classes[subject.predictions[row]],
        )

    figures, about = ("toward", "evidence", "images", "changed", "mistakes"), ("path", "label", "predicted")
    causes = [
        (", ".join(c["words"]), *map(c.get, figures), *c["said"].values()) for c in run.summary()["causes"]
    ]
    members = (
        (cause.words[0], *image(row), *flags)
        for cause in run.causes
        for rows in [np.union1d(cause.rows, cause.mistakes)]
        for row, *flags in zip(
            rows, *(np.isin(rows, of) for of in (cause.rows, cause.changed, cause.mistakes)), strict=True
        )
    )
    unlike = (
        (*image(row), image(near)[0])
        for s in advice.shifts
        for row, near in zip(s.rows, s.nearest, strict=True)
    )
    return [
        table("causes", ("words", *figures, "finding", "test", "in_training"), causes),
        table("cause_images", ("cause", *about, "has_it", "changed", "mistake"), members),
        table("wrong_labels", about, map(image, advice.wrong_labels)),
        table(
            "duplicates", (*about, "training_path"), ((*image(a), image(b)[0]) for a, b in advice.duplicates)
        ),
        table("unlike_training", (*about, "nearest_training_path"), unlike),
    ]


def export_csv(run: Run, folder: str | os.PathLike[str]) -> list[Path]:
    """Writes behaviors.csv, findings.csv and images.csv, and any causes with their lists of paths."""
    if isinstance(run, MultiLabelRun):
        return [
            path
            for part in run.parts
            for path in export_csv(part, Path(folder, Path(folder_of(part.subject)).name))
        ]
    frames = [behaviors_table(run), findings_table(run.behaviors), images_table(run)]
    return write_tables(frames + (_cause_tables(run) if run.found is not None else []), folder)


def notebook_table(behavior: ExplainedBehavior) -> str:
    frame = findings_table([behavior]).drop(columns="behavior").astype(object).fillna("")
    shares = dict.fromkeys(("coverage", "flips"), lambda share: "" if share == "" else f"{share:.1%}")
    caption = f"<p><b>{html.escape(repr(behavior)[1:-1])}</b></p>"
    return caption + frame.to_html(index=False, formatters=shares, border=0)
