"""The behaviours that the experiment explains: for each model, one correct and one mistaken."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conxp.behaviors.cells import Behavior
from conxp.data.textfiles import fold
from conxp.errors import ConxpError
from conxp.runs.preparing.recipes import recipe
from conxp.runs.run import Run

Confusion = tuple[str | None, str | None]
"""A label and a prediction."""

# The paper's choices, in the class names of CIFAR-10 and EuroSAT.
ZERO_SHOT: list[Confusion] = [
    ("deer", "deer"),
    ("horse", "automobile"),
    ("annual crop", "annual crop"),
    ("permanent crop", "highway"),
]
FINE_TUNED: list[Confusion] = [
    ("automobile", "automobile"),
    ("truck", "automobile"),
    ("annual crop", "annual crop"),
    ("river", "annual crop"),
]
FEWEST = 10
MOST_TRIED = 12


def choose_behaviors(run: Run, preferred: Sequence[Confusion], most: int) -> list[Behavior]:
    """Of each type, the first of `preferred` that has enough images, or else the largest that has.

    If none has, it is the largest there is. At most `most` of its images are drawn.
    """
    chosen = []
    places = {cell: place for place, cell in reversed(list(enumerate(map(_folded, preferred))))}
    everything = run.select_behaviors(confusions=len(run.subject.images))
    everything.sort(key=lambda b: (places.get(_folded((b.label, b.predicted)), len(preferred)), -len(b)))
    for correct in True, False:
        tried = []
        for behavior in [b for b in everything if (b.label == b.predicted) == correct][:MOST_TRIED]:
            tried += _admitted(run, behavior)
            if tried and len(tried[-1]) >= FEWEST:
                break
        if tried and len(best := max(tried, key=len)) > 1:
            rows = np.random.default_rng(run.settings.seed).permutation(best.rows)[:most]
            chosen.append(replace(best, rows=np.sort(rows)))
    return chosen


def _folded(cell: Confusion) -> tuple[str, ...]:
    return tuple(fold(name or "") for name in cell)


def _admitted(run: Run, behavior: Behavior) -> list[Behavior]:
    try:
        return list(recipe(run.settings).select_images(run, [behavior]))
    except ConxpError:  # none of its images has the trivial explanation
        return []
