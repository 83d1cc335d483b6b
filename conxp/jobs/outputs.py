"""What the whole job does for each output of a multi-label model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from conxp.behaviors.cells import Behavior
from conxp.data.classes import find_class
from conxp.data.images import UNLABELLED
from conxp.data.textfiles import Listing, read_list
from conxp.errors import ConxpError
from conxp.models.answers.thresholds import with_both_sides
from conxp.models.subject import Subject
from conxp.runs.multi_label import CELLS, worst_first
from conxp.runs.run import Run

USUAL, MOST = 10, 100
"""The outputs that a run explains by default, and at most."""
READS_NAME = 0.5
"""CLIP has a say on an output's labels if its score for the name correlates with them so well."""

Choice = tuple[Listing | None, str | None, str | None]
"""The options `outputs`, `label` and `predicted`."""


def named_outputs(
    spellings: Mapping[str, int], outputs: Listing | None, label: str | None, predicted: str | None
) -> list[int] | None:
    """Those that the user has chosen, if any."""
    named = {find_class(str(name), spellings) for name in (label, predicted) if name is not None}
    if len(named) > 1 or (named and outputs is not None):
        raise ConxpError(
            "For a multi-label model, --label and --predicted name one output, as X or 'no X', and take no "
            "--outputs."
        )
    if outputs is None:
        return [*named] or None
    everything = isinstance(outputs, str) and outputs == "all" and "all" not in spellings
    chosen = [
        *dict.fromkeys(
            find_class(name, spellings) for name in (spellings if everything else read_list(outputs))
        )
    ]
    if len(chosen) > MOST:
        raise ConxpError(
            f"A run explains at most {MOST} outputs, not {len(chosen):,}. Name fewer with --outputs."
        )
    return chosen


def chosen_outputs(whole: Subject, choice: Choice) -> list[int]:
    """Worst first."""
    named, order = named_outputs(with_both_sides(whole.spellings), *choice), worst_first(whole)
    return order[:USUAL] if named is None else [output for output in order if output in named]


def with_absence_named(run: Run) -> Run:
    """CLIP reads "no dog" much as it reads "dog". Here it is the opposite direction, and a low score."""
    subject, pool = run.subject, run.pool
    if pool.classes is None:
        return run
    name, captions = pool.classes[1], None
    rows = np.flatnonzero(subject.seen_by_clip & (subject.labels != UNLABELLED))
    seen, labels = subject.in_clip(rows), subject.labels[rows]
    if len(set(labels)) > 1 and np.corrcoef(scores := seen @ name, labels)[0, 1] >= READS_NAME:
        # Every embedding has about the same length along their mean, which so stands in for a constant.
        mean = seen.mean(0)
        captions = np.stack([np.quantile(scores, 1 - labels.mean()) * mean / (mean @ mean), name])
    return replace(run, pool=replace(pool, classes=np.stack([-name, name]), captions=captions))


def without_the_obvious(run: Run) -> Run:
    """That an image of something else is no X is no cause worth telling, unless it brings mistakes."""
    return replace(
        run, causes=tuple(c for c in run.causes if c.output or len(c.mistakes) or not c.other_label)
    )


def in_own_terms(run: Run, cells: Sequence[Behavior], rejections: bool) -> list[Behavior]:
    """False alarms, misses and hits. With `rejections`, the other images that get a no as well."""
    classes = run.subject.classes
    names = {(classes[y], classes[p]): f"{classes[1]}: {name}" for name, (y, p) in CELLS.items()}
    return [
        replace(cell, name=names.get((cell.label, cell.predicted), cell.name))  # type: ignore[arg-type]
        for cell in cells
        if rejections or classes[1] in (cell.label, cell.predicted)
    ]
