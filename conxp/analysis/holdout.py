"""Half of a run's images, set aside so that what is found on the rest can be measured fairly."""

from dataclasses import dataclass, replace

import numpy as np

from conxp.behaviors.cells import FEW_IMAGES, Behavior
from conxp.concepts.alignment import EXPRESSIBLE, fit_ridge
from conxp.concepts.words import Concepts
from conxp.errors import ConxpError
from conxp.models.subject import Subject
from conxp.runs.run import Run
from conxp.runs.selection import SMALLEST, found_vocabulary, order_pool


@dataclass(frozen=True, eq=False)
class Holdout:
    held: np.ndarray
    """bool[N]."""
    run: Run
    """The run as it would be had the held images no say in its centre, statistics, map or words."""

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

    def vocabulary(self, behavior: Behavior) -> Concepts:
        """The behaviour's words, chosen without the held images."""
        return self.run.select_vocabulary(self.halves(behavior)[0])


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

    if run.settings.eraser_kind.takes_traits:
        found = found_vocabulary(subject, run.pool, run.settings, ~held)
        # A repair is for new images, whose labels are not known.
        found = replace(found, traits=tuple(replace(trait, usual=()) for trait in found.traits))
        return Holdout(held, replace(run, found=found, behaviors=(), causes=()))
    seen = np.flatnonzero(~held)
    blind = replace(subject, extra_reference=subject.reference(seen), outside_reference=True)
    run = replace(run, subject=blind, behaviors=())
    if subject.to_clip is not None and not subject.outside_reference and run.pool.concepts.readers is None:
        run = _with_own_map(run, subject, np.unique(originals[~held & subject.seen_by_clip]))
    return Holdout(held, replace(run, order=order_pool(run.subject, run.pool, run.settings, seen)))


def _with_own_map(run: Run, whole: Subject, rows: np.ndarray) -> Run:
    """The map to CLIP, and the words that it expresses, from these rows and the further reference images."""
    if whole.clip_embeddings is None:
        raise ConxpError(
            "This run does not keep CLIP's embeddings, so none can be held out. Run `conxp explain` again."
        )
    own, extra = np.split(whole.clip_embeddings, [len(whole.features)])
    ridge, pool = fit_ridge(whole.reference(rows), np.concatenate([own[rows], extra])), run.pool
    quality, (words, classes) = ridge.quality_along(pool.concepts.vectors), pool.near_class.T
    # Half of a small set may express few words well, and then its best ones stand in.
    fewest = 2 * (run.settings.size or SMALLEST)
    weights = 1.0 * (quality >= min(EXPRESSIBLE, np.sort(quality)[-fewest:][0]))
    weights[words[np.isin(classes, whole.classes_in_data)]] = 0
    subject = replace(run.subject, to_clip=ridge.matrix, clip_center=ridge.target_mean, clip_embeddings=None)
    concepts = replace(pool.concepts, quality=quality)
    return replace(run, subject=subject, pool=replace(pool, concepts=concepts, weights=weights))


def _is_cell(subject: Subject, rows: np.ndarray) -> bool:
    cell = (subject.labels == subject.labels[rows[0]]) & (subject.predictions == subject.predictions[rows[0]])
    return np.array_equal(np.flatnonzero(cell & subject.images.held_out), rows)
