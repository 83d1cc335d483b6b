"""Half of a run's images, set aside so that what is found on the rest can be measured fairly."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conxp.analysis.behaviors import FEW_IMAGES, Behavior
from conxp.errors import ConxpError
from conxp.pipeline.run import Run
from conxp.pipeline.selection import order_pool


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
    """Halves each cell of the confusion matrix, and each of `behaviors`. Copies of a file stay together."""
    subject = run.subject
    first: dict[bytes, int] = {}
    originals = np.array([first.setdefault(key, row) for row, key in enumerate(subject.images.keys)])
    rows = np.random.default_rng(run.settings.seed).permutation(np.unique(originals))
    strata = [subject.predictions, subject.labels, subject.images.held_out]
    strata += [np.isin(np.arange(len(originals)), behavior.rows) for behavior in behaviors]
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
