"""Concepts that come from the user's own code, and not from words."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from conxp.concepts.alignment import fit_ridge
from conxp.concepts.words import Concepts
from conxp.errors import ConxpError
from conxp.models.subject import Subject

ConceptSource = Callable[[Subject], Mapping[str, Any]]
"""Gives, under each concept's name, how much of it each of the subject's images shows."""


def concepts_from(source: ConceptSource, subject: Subject) -> Concepts:
    """Each is read from the features by ridge regression."""
    scores, count = source(subject), len(subject.features)
    if not isinstance(scores, Mapping) or not scores:
        raise ConxpError("A source of concepts must return a mapping from names to a number for each image.")
    for name, given in scores.items():
        column = np.asarray(given)
        if column.shape != (count,) or column.dtype.kind not in "biuf" or not np.isfinite(column).all():
            raise ConxpError(
                f"The concept {name!r} needs one finite number for each of the {count:,} images."
            )
        if (column == column[0]).all():
            raise ConxpError(f"Every image has as much of {name!r} as any other, so it explains nothing.")
    ridge = fit_ridge(subject.features, np.array([*scores.values()], float).T)
    return Concepts(
        tuple(map(str, scores)),
        np.zeros((len(scores), 0)),
        ridge.quality_along(np.eye(len(scores))),
        ridge.matrix,
    )
