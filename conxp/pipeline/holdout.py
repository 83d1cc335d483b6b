"""Half of a run's images, set aside so that what is found on the rest can be measured fairly."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conxp.analysis.behaviors import FEW_IMAGES, Behavior
from conxp.errors import ConxpError
from conxp.pipeline.run import Run
from conxp.pipeline.selection import order_pool
from conxp.pipeline.subject import Subject


@dataclass(frozen=True, eq=False)
class Holdout:
    held: np.ndarray
    """bool[N]."""
    run: Run
    """The run as it would be had the held images no say in its centre, LEACE's statistics or its words."""

    def halves(self, behavior: Behavior) -> tuple[Behavior, Behavior]:
        """The images to search on, and those held out."""
        held = self.held[behavior.rows]
        if len(behavior) < FEW_IMAGES:
            raise ConxpError(
                f"An estimate on held-out images needs {FEW_IMAGES} images or more, and "
                f"{behavior.name!r} has {len(behavior)}."
            )
        if held.all() or not held.any():
            raise ConxpError(f"The images of {behavior.name!r} are too alike to split into halves.")
        seen, unseen = (
            Behavior(behavior.name, behavior.rows[side], behavior.label, behavior.predicted)
            for side in (~held, held)
        )
        return seen, unseen


def hold_out(run: Run, *behaviors: Behavior) -> Holdout:
    """Halves each cell of the confusion matrix, each of the run's behaviours and each of `behaviors`.

    Copies of a file stay together. Naming a cell or one of the run's behaviours leaves the split as it is.
    """
    subject = run.subject
    first: dict[bytes, int] = {}
    originals = np.array([first.setdefault(key, row) for row, key in enumerate(subject.images.keys)])
    rows = np.random.default_rng(run.settings.seed).permutation(np.unique(originals))
    strata = [subject.predictions, subject.labels, subject.images.held_out]
    others = {b.rows.tobytes(): b.rows for b in (*run.behaviors, *behaviors) if not _is_cell(subject, b.rows)}
    strata += [np.isin(np.arange(len(originals)), own) for own in others.values()]
    held = np.zeros(len(originals), bool)
    held[rows[np.lexsort([stratum[rows] for stratum in strata])][1::2]] = True
    held = held[originals]

    seen = np.flatnonzero(~held)
    blind = replace(subject, extra_reference=subject.reference(seen), outside_reference=True)
    if subject.to_clip is not None and subject.clip_center is not None:
        moved = subject.clip_center + subject.to_clip @ (blind.center - subject.center)
        blind = replace(blind, clip_center=moved)
    order = order_pool(blind, run.pool, run.settings, seen)
    return Holdout(held, replace(run, subject=blind, order=order, behaviors=()))


def _is_cell(subject: Subject, rows: np.ndarray) -> bool:
    cell = (subject.labels == subject.labels[rows[0]]) & (subject.predictions == subject.predictions[rows[0]])
    return np.array_equal(np.flatnonzero(cell & subject.images.held_out), rows)
