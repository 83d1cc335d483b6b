"""What is wrong with the data: its labels, copies across its splits, and what its training images lack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from conxp.concepts.lexicon import Lexicon
from conxp.concepts.scenes import logits_of
from conxp.concepts.splits import Smoother
from conxp.concepts.words import unit
from conxp.data.images import UNLABELLED
from conxp.models.subject import Subject
from conxp.runs.cause import Advice, Cause, Shift

if TYPE_CHECKING:
    from conxp.causes.ranking import Bench

READS_NAMES = 0.6
"""CLIP's reading of the class names has a say if it is right this often."""
OUTVOTED = 3.5
"""A wrong label has the margins of a right answer, and a real mistake has those mirrored. Were they normal,
the first would have to be likelier by twice this much, in log odds."""
MOST_VOTERS = 8000
COPY = 0.03
"""Two images are nearly the same if their squared distance is below this share of the usual one."""
BUCKET, TABLES = 1024, 6
FEWEST_FAILING, MOST_SHIFTS = 8, 10


def check_labels(subject: Subject, captions: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows whose labels are probably wrong; and whose label CLIP backs, if it can read the names.

    A label is doubted if the model, the labels of similar images and CLIP all prefer one other class. The
    second of these can learn a shortcut as the model did, but the third cannot.
    """
    present = np.unique(subject.labels[subject.labels != UNLABELLED])
    rows = np.flatnonzero(
        subject.seen_by_clip & np.isin([subject.labels, subject.predictions], present).all(0)
    )
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_VOTERS])
    labels, predictions = (np.searchsorted(present, of[rows]) for of in (subject.labels, subject.predictions))
    if (
        len(np.unique(labels)) < 2
        or not (right := (labels == predictions) & subject.images.held_out[rows]).any()
    ):
        return rows[:0], None
    embeddings, backed, places = subject.in_clip(rows), None, np.arange(len(rows))
    similar = Smoother(embeddings if embeddings.size else subject.features[rows])
    votes = similar.left_out(labels[:, None] == np.arange(len(present)))
    doubted = (votes.argmax(1) == predictions) & (labels != predictions)
    judges = [votes, logits_of(subject, subject.features[rows])[:, present]]
    if captions is not None and embeddings.size:
        read = embeddings @ captions[present].T
        if (agrees := read.argmax(1) == labels).mean() >= max(READS_NAMES, 0.25 + 1 / len(present)):
            backed = np.isin(np.arange(len(subject.labels)), rows[agrees])
            doubted &= read[places, predictions] > read[places, labels]
            judges.append(read)
    together = np.sum([(of - of.mean(0)) / (np.sqrt(of.var(0).mean()) + 1e-30) for of in judges], 0)
    margins = together[places, predictions, None] - together
    usual = margins[right][predictions[right, None] != np.arange(len(present))]
    return rows[doubted & (margins[places, labels] * usual.mean() > OUTVOTED * usual.var())], backed


def advise(bench: Bench, lexicon: Lexicon | None, causes: Sequence[Cause]) -> Advice:
    """A mistake that a confirmed shortcut accounts for is the model's, whatever the judges said."""
    shortcuts = [c for c in causes if c.evidence == "confirmed" and c.trait.sharpness and not c.trait.tied]
    misled = np.concatenate([bench.suspects[:0], *(cause.changed for cause in shortcuts)])
    shifts = _shifts(bench, lexicon, causes) if lexicon else ()
    return Advice(np.setdiff1d(bench.suspects, misled), _duplicates(bench.subject), shifts)


def _duplicates(subject: Subject) -> np.ndarray:
    """Only images that fall on the same sides of some random planes are compared, which keeps this linear."""
    held, points = subject.images.held_out, subject.features - subject.center.astype(np.float32)
    if held.all():
        return np.zeros((0, 2), np.int64)
    lengths, nearest = (points**2).sum(1), np.full(len(points), -1)
    bits, random = max(0, int(np.log2(len(points) / BUCKET))), np.random.default_rng(0)
    for _ in range(TABLES if bits else 1):
        codes = (points @ random.standard_normal((points.shape[1], bits), np.float32) > 0) @ (
            1 << np.arange(bits)
        )
        order = np.argsort(codes, kind="stable")
        for rows in np.array_split(order, -(-len(order) // (2 * BUCKET))):
            ours, theirs = rows[held[rows]], rows[~held[rows]]
            if len(ours) and len(theirs) > 1:
                gaps = lengths[ours, None] + lengths[theirs] - 2 * points[ours] @ points[theirs].T
                # Plain pictures, such as open water, are close to many others and copies of none.
                usual = np.partition(gaps, rank := min(5, len(theirs) - 1))[:, rank]
                copies = gaps.min(1) < np.minimum(4 * COPY * usual, COPY * 2 * lengths.mean())
                nearest[ours[copies]] = theirs[gaps.argmin(1)[copies]]
    return np.c_[np.flatnonzero(nearest >= 0), nearest[nearest >= 0]]


def _shifts(bench: Bench, lexicon: Lexicon, causes: Sequence[Cause]) -> tuple[Shift, ...]:
    """A class whose mistakes mostly show a cause is left out: that cause says it better."""
    subject, shifts = bench.subject, []
    failing, trained = bench.wrong & subject.seen_by_clip, ~subject.images.held_out & subject.seen_by_clip
    counts = np.bincount(subject.labels[failing])
    for label in np.argsort(-counts, kind="stable")[: min(MOST_SHIFTS, (counts >= FEWEST_FAILING).sum())]:
        rows, taught = (np.flatnonzero(among & (subject.labels == label)) for among in (failing, trained))
        blamed = any(np.isin(rows, np.intersect1d(c.mistakes, c.rows)).mean() > 0.4 for c in causes)
        if len(taught) < FEWEST_FAILING or blamed:
            continue
        now, then = (
            lexicon.shown(lexicon.scores(subject.in_clip(of)), subject.labels[of]).mean(0)
            for of in (rows, taught)
        )
        share = (now * len(rows) + then * len(taught)) / (len(rows) + len(taught))
        rise = now - then
        rise *= abs(rise) > np.maximum(
            0.5, 4.5 * np.sqrt(share * (1 - share) * (1 / len(rows) + 1 / len(taught)))
        )
        more, less = (
            lexicon.concepts.take(np.argsort(-way)[: min(3, (way > 0).sum())]).words for way in (rise, -rise)
        )
        if more or less:
            ours, theirs = (unit(subject.features[of] - subject.center) for of in (rows, taught))
            shifts.append(
                Shift(subject.classes[label], more, less, rows, taught[(ours @ theirs.T).argmax(1)])
            )
    return tuple(shifts)
