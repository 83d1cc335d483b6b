"""Two models on the same images, in one set of concepts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from conxp.causes.finding import bench_of
from conxp.causes.ranking import FEWEST, Bench, judge
from conxp.concepts.discovery import SAME, trait_from
from conxp.concepts.scenes import logits_of
from conxp.concepts.splits import correlations, one_blas_thread
from conxp.errors import ConxpError
from conxp.models.subject import Subject
from conxp.runs.cause import Cause
from conxp.runs.run import Run

FADED = 1 / 3
"""A cause is gone once it changes less than this share of the answers that it changes in the other model."""


@dataclass(frozen=True)
class Compared:
    words: tuple[str, ...]
    toward: str
    status: Literal["went", "came", "stayed"]
    changed: tuple[int, int]
    """In each model, the held-out answers of that class that erasing it changes."""
    mistakes: tuple[int, int]
    turned: tuple[int, int, int] | None
    """Where the models share their features: the edited pictures, and those that each turns."""


@dataclass(frozen=True)
class Comparison:
    images: int
    right: tuple[int, int]
    causes: tuple[Compared, ...]
    mended: tuple[str, ...]
    broken: tuple[str, ...]
    changed: tuple[str, ...]
    """The held-out images that only the second gets right, only the first does, or they differ on."""

    def with_status(self, status: str) -> list[Compared]:
        return [cause for cause in self.causes if cause.status == status]

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)


@one_blas_thread()
def compare(first: Run, second: Run) -> Comparison:
    """Each cause of either run is looked for in both, as the same set of images."""
    a, b = first.subject, second.subject
    places = {key: row for row, key in enumerate(b.images.keys)}
    if set(a.images.keys) != places.keys():
        shared = len(places.keys() & set(a.images.keys))
        raise ConxpError(
            f"The runs have {len(a.images):,} and {len(b.images):,} images, of which they share {shared:,}. "
            "Run both models on the same images."
        )
    if first.found is None or second.found is None or a.outside_reference or b.outside_reference:
        raise ConxpError(
            "Both runs need causes of their own: make them with the default eraser, and no --from."
        )
    to_b = (
        np.arange(len(a.images))
        if a.images.keys == b.images.keys
        else np.array([places[key] for key in a.images.keys])
    )
    places = {key: row for row, key in enumerate(a.images.keys)}
    to_a = np.array([places[key] for key in b.images.keys])
    held = a.images.held_out & b.images.held_out[to_b]
    benches, helds, compared, seen = (
        (bench_of(first), bench_of(second)),
        (held, held[to_a]),
        [],
        list[tuple[str, np.ndarray]](),
    )
    for side, (run, back) in enumerate(((first, to_a), (second, to_b))):
        for cause in run.causes:
            has = np.isin(np.arange(len(run.subject.images)), cause.rows)
            in_first = has[to_b] if side else has
            if not any(name == cause.toward and _same(in_first, other) for name, other in seen):
                seen.append((cause.toward, in_first))
                twin = _twin(cause, has[back], (first, second)[1 - side], benches[1 - side], run)
                compared.append(_compared(cause, twin, side, helds, benches))
    answers = [np.array(of.classes)[of.predictions] for of in (a, b)]
    right = (a.labels == a.predictions) & held, (b.labels == b.predictions)[to_b] & held
    sets = right[1] & ~right[0], right[0] & ~right[1], held & (answers[0] != answers[1][to_b])
    mended, broken, changed = (tuple(a.images.names[row] for row in np.flatnonzero(rows)) for rows in sets)
    counts = int(right[0].sum()), int(right[1].sum())
    return Comparison(int((held & a.judged).sum()), counts, tuple(compared), mended, broken, changed)


def _same(has: np.ndarray, other: np.ndarray) -> bool:
    return bool(correlations(has[:, None], other[:, None])[0, 0] > SAME)


def _twin(cause: Cause, has: np.ndarray, other: Run, bench: Bench, own: Run) -> Cause | None:
    """The same concept in the other model, where `has` marks its images."""
    subject = other.subject
    if cause.toward not in subject.classes:
        return None
    for candidate in other.causes:
        if candidate.toward == cause.toward and _same(has, np.isin(np.arange(len(has)), candidate.rows)):
            return candidate
    trait, output, rows = cause.trait, subject.classes.index(cause.toward), bench.scene.rows
    if not _share_features(own.subject, subject):
        scene = bench.scene.taking(rows < len(has))
        if not 0 < has[scene.rows].sum() < len(scene.rows):
            return None
        trait = replace(trait_from(scene, has[scene.rows], cause.words[0]), sharpness=trait.sharpness)
    if subject.clip != own.subject.clip:  # a direction in one CLIP means nothing in another, or in none
        trait = replace(trait, vector=None)
    (judged,) = judge(bench, [trait], {trait: output})
    return judged.cause if judged else None


def _share_features(a: Subject, b: Subject) -> bool:
    return a.classifier.fingerprint == b.classifier.fingerprint and a.classifier.fingerprint is not None


def _compared(
    cause: Cause, twin: Cause | None, side: int, helds: Sequence[np.ndarray], benches: Sequence[Bench]
) -> Compared:
    pair, subjects = [cause, twin][:: -1 if side else 1], [bench.subject for bench in benches]
    changed = [
        int((held & (subject.predictions == each.output))[each.changed].sum()) if each else 0
        for each, held, subject in zip(pair, helds, subjects, strict=True)
    ]
    mistakes = [len(each.mistakes) if each else 0 for each in pair]
    turned, effects = None, [sum(counts) for counts in zip(changed, mistakes, strict=True)]
    if twin and cause.experiment and cause.experiment.features is not None and _share_features(*subjects):
        answers = [
            logits_of(s, cause.experiment.features).argmax(2) == c.output
            for s, c in zip(subjects, pair, strict=True)
            if c
        ]
        turned = answers[0].shape[1], int(answers[0][1].sum()), int(answers[1][1].sum())
        if cause.evidence == "confirmed":
            effects = [int(own[1].sum() - max(own[0].sum(), own[2].sum())) for own in answers]
    faded = effects[1 - side] < max(FEWEST, FADED * effects[side])
    status: Any = ("went", "came")[side] if faded else "stayed"
    return Compared(
        cause.words, cause.toward, status, (changed[0], changed[1]), (mistakes[0], mistakes[1]), turned
    )
