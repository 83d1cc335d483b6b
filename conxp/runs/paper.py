"""What `--paper` does differently: the round trip through CLIP's space, and the paper's choice of images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from conxp import progress
from conxp.behaviors.cells import Behavior
from conxp.concepts.alignment import AffineMap, Ridge, fit_ridge, map_back
from conxp.concepts.pruning import SIMILAR, near_duplicates
from conxp.concepts.words import caption_means, concept_vectors, unit
from conxp.errors import ConxpError
from conxp.models.clip import Clip
from conxp.models.heads import linear_head
from conxp.models.subject import Subject, predict
from conxp.oracles import ERASERS
from conxp.oracles.logits import Head
from conxp.runs.erasure import build_oracles
from conxp.runs.selection import Pool

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles
    from conxp.runs.preparation import Embedded
    from conxp.runs.run import Run

MOST_IMAGES = 700
SIZES = {"clip": 150, "vgg": 200, "other": 300}  # Table 1


def vocabulary_size(subject: Subject) -> int:
    return SIZES[_family(subject)]


def _family(subject: Subject) -> str:
    if "features" not in subject.about:
        return "clip"
    return "vgg" if "vgg" in subject.about["model"].lower() else "other"


def as_in_paper(embedded: Embedded, method: str) -> tuple[Subject, Ridge | None]:
    """The subject in CLIP's space, centred as in Definition D.1, and the map that took it there."""
    subject = embedded.subject.noting("As in the paper: its centring, words, images and single-pass checks.")
    if embedded.to_clip is not None:
        forward, back = both_maps(embedded, method)
        return round_trip(subject, forward, back), forward
    classes = concept_vectors(embedded.clip, subject.classes, subject.about["prompts"])
    head = linear_head(torch.tensor(classes.vectors), None)
    subject = _moved(subject, _centered(embedded.clip_embeddings), head)
    return replace(subject, predictions=predict(head, subject.features)), None


def both_maps(embedded: Embedded, method: str) -> tuple[Ridge, AffineMap]:
    features, targets = embedded.subject.reference(), _centered(embedded.clip_embeddings)
    forward = fit_ridge(features, targets)
    return forward, map_back(forward, features, targets, method)


def _centered(embeddings: np.ndarray) -> np.ndarray:
    return unit(embeddings - embeddings.mean(0, dtype=np.float64))


def pruned_as_in_paper(pool: Pool, subject: Subject, clip: Clip, templates: Sequence[str]) -> Pool:
    """Appendix E's one rule, for words like an earlier word and for words like a class."""
    if pool.exact:
        return pool
    words, classes = (
        unit(caption_means(clip, of, templates)) for of in (pool.concepts.words, subject.classes)
    )
    near = words @ classes.T > SIMILAR
    pruned = near_duplicates(words) | near[:, subject.classes_in_data].any(1)
    return replace(pool, weights=1.0 - pruned, near_class=np.argwhere(near))


def round_trip(subject: Subject, forward: AffineMap, back: AffineMap) -> Subject:
    """Erase in CLIP's space and map back before the head. The class to keep is still the model's own."""
    returning = linear_head(torch.tensor(back.matrix), torch.tensor(back(np.zeros(back.matrix.shape[1]))))
    head = subject.head
    if type(head) is torch.nn.Linear:
        head = linear_head(head.weight @ returning.weight, head(returning.bias))
    elif isinstance(head, torch.nn.Module):
        # A run saves only a flat row of layers.
        layers = list(head) if type(head) is torch.nn.Sequential else [head]
        head = torch.nn.Sequential(returning, *layers)
    else:
        head = lambda points: subject.head(returning(points))  # noqa: E731
    return _moved(subject, forward(subject.reference()), head)


def _moved(subject: Subject, reference: np.ndarray, head: Head) -> Subject:
    own, extra = np.split(reference.astype(np.float32), [len(subject.features)])
    extra_reference = extra if len(extra) else None
    subject = replace(subject, clip_embeddings=None)
    return replace(
        subject, features=own, extra_reference=extra_reference, head=head, to_clip=None, centered=True
    )


def has_trivial_explanation(oracles: HeadOracles) -> np.ndarray:
    """bool[N]: the prediction stands with nothing erased, and falls with everything erased."""
    kept = oracles.kept_grid(np.arange(len(oracles)), np.repeat([[True], [False]], oracles.n, 1))
    return kept[:, 0] & ~kept[:, 1]


def select_images(run: Run, behaviors: Sequence[Behavior]) -> list[Behavior]:
    """Section 5.1: at most 700 of the images that have the trivial explanation under every eraser."""
    settings, selected = run.settings, []
    erasers = [e for e in ERASERS if e != "splice" or e == settings.eraser or _family(run.subject) != "vgg"]
    for behavior in behaviors:
        rows, vocabulary = behavior.rows, run.pool.concepts.take(run.select_vocabulary(behavior))
        for eraser in erasers:
            if not len(rows):
                break
            try:
                oracles = build_oracles(run.subject, vocabulary, rows, replace(settings, eraser=eraser))
            except ConxpError as error:
                if eraser == settings.eraser:
                    raise
                progress.note(f"The eraser {eraser} has no say in the selection of images. {error}")
            else:
                rows = rows[has_trivial_explanation(oracles)]
        rows = np.sort(np.random.default_rng(settings.seed).permutation(rows)[:MOST_IMAGES])
        progress.note(
            f"{behavior.name}: the paper's selection keeps {len(rows):,} of {len(behavior):,} images"
        )
        selected += [replace(behavior, rows=rows)] * bool(len(rows))
    if not selected:
        raise ConxpError(
            "The paper explains only images whose answer every eraser changes by erasing all concepts, and "
            "there are none here. Try a larger --size, or leave out --paper."
        )
    return selected
