"""What `--paper` does differently: the round trip through CLIP's space, and the paper's choice of images."""

from collections.abc import Sequence
from dataclasses import replace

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
from conxp.oracles.heads import HeadOracles
from conxp.oracles.logits import Head
from conxp.oracles.registry import AS_IN_PAPER
from conxp.runs.erasure import build_oracles
from conxp.runs.preparing.preparation import Embedded, with_quality
from conxp.runs.run import Run
from conxp.runs.selection import Pool, build_pool, order_pool
from conxp.runs.settings import Settings

MOST_IMAGES = 700


def prepare_run(embedded: Embedded, words: Sequence[str] | None, exact: bool, settings: Settings) -> Run:
    """In CLIP's space, centred as in Definition D.1, with the vocabulary's size from Table 1."""
    subject = embedded.subject.noting("As in the paper: its centring, words, images and single-pass checks.")
    pool, classifier = build_pool(subject, embedded.clip, words, exact), subject.classifier
    if classifier.kind == "zero-shot":
        classes = concept_vectors(embedded.clip, subject.classes, classifier.prompts)
        head, mean = (
            linear_head(torch.tensor(classes.vectors), None),
            embedded.clip_embeddings.mean(0, np.float64),
        )
        subject = _moved(
            subject, _centered(embedded.clip_embeddings), head, AffineMap(np.eye(len(mean)), mean, 0 * mean)
        )
        subject, size = replace(subject, predictions=predict(head, subject.features)), 150
    else:
        forward, back = both_maps(embedded, settings.map_back)
        subject, pool = with_quality(round_trip(subject, forward, back), pool, forward)
        size = 200 if classifier.is_vgg else 300
    if not exact:
        pool = _pruned(pool, subject, embedded.clip)
        settings = replace(
            settings, size=settings.size or max(1, min(size, int(np.count_nonzero(pool.weights))))
        )
    return Run(subject, pool, order_pool(subject, pool, settings), settings)


def both_maps(embedded: Embedded, method: str) -> tuple[Ridge, AffineMap]:
    features, targets = embedded.subject.reference(), _centered(embedded.clip_embeddings)
    forward = fit_ridge(features, targets)
    return forward, map_back(forward, features, targets, method)


def _centered(embeddings: np.ndarray) -> np.ndarray:
    return unit(embeddings - embeddings.mean(0, dtype=np.float64))


def _pruned(pool: Pool, subject: Subject, clip: Clip) -> Pool:
    """Appendix E's one rule, for words like an earlier word and for words like a class."""
    words, classes = (
        unit(caption_means(clip, of, subject.templates)) for of in (pool.concepts.words, subject.classes)
    )
    near = words @ classes.T > SIMILAR
    pruned = near_duplicates(words) | near[:, subject.classes_in_data].any(1)
    return replace(pool, weights=1.0 - pruned, near_class=np.argwhere(near))


def round_trip(subject: Subject, forward: AffineMap, back: AffineMap) -> Subject:
    """Erase in CLIP's space and map back before the head. The class to keep is still the model's own."""
    returning, head = _as_layer(back), subject.head
    if type(head) is torch.nn.Linear:
        head = linear_head(head.weight @ returning.weight, head(returning.bias))
    elif isinstance(head, torch.nn.Module):
        # A run saves only a flat row of layers.
        layers = list(head) if type(head) is torch.nn.Sequential else [head]
        head = torch.nn.Sequential(returning, *layers)
    else:
        head = lambda points: subject.head(returning(points))  # noqa: E731
    return replace(_moved(subject, forward(subject.reference()), head, forward), own_head=subject.head)


def _as_layer(affine: AffineMap) -> torch.nn.Linear:
    return linear_head(torch.tensor(affine.matrix), torch.tensor(affine(np.zeros(affine.matrix.shape[1]))))


def _moved(subject: Subject, reference: np.ndarray, head: Head, entry: AffineMap) -> Subject:
    own, extra = np.split(reference.astype(np.float32), [len(subject.features)])
    subject = replace(subject, clip_embeddings=None, to_clip=None, centered=True, entry=_as_layer(entry))
    return replace(subject, features=own, extra_reference=extra if len(extra) else None, head=head)


def has_trivial_explanation(oracles: HeadOracles) -> np.ndarray:
    """bool[N]: the prediction stands with nothing erased, and falls with everything erased."""
    kept = oracles.kept_grid(np.arange(len(oracles)), np.repeat([[True], [False]], oracles.n, 1))
    return kept[:, 0] & ~kept[:, 1]


def select_images(run: Run, behaviors: Sequence[Behavior]) -> list[Behavior]:
    """Section 5.1: at most 700 of the images that have the trivial explanation under every eraser."""
    settings, selected = run.settings, []
    variants = {name: settings.changed(eraser=name) for name in AS_IN_PAPER}
    if run.subject.classifier.is_vgg:  # the paper does not run SpLiCE on it
        del variants["splice"]
    variants[settings.eraser] = settings
    for behavior in behaviors:
        rows, vocabulary = behavior.rows, run.select_vocabulary(behavior)
        for eraser, variant in variants.items():
            if not len(rows):
                break
            try:
                oracles = build_oracles(run.subject, vocabulary, rows, variant)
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
