"""A subject and a vocabulary as oracles, and the concepts' strengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import torch

from conxp import cluster
from conxp.concepts.alignment import carried
from conxp.concepts.words import Concepts
from conxp.models.subject import Subject
from conxp.oracles.erasers import Eraser, Ortho
from conxp.runs.settings import Settings

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles

PAPER_LEACE_SAMPLE = 500
# A fit is cubic in the number of features, and a run's behaviours mostly share their words.
_last_leace: WeakKeyDictionary[Subject, tuple[object, Eraser]] = WeakKeyDictionary()


def has_closed_form(subject: Subject, settings: Settings) -> bool:
    return isinstance(subject.head, torch.nn.Linear) and settings.eraser != "leace"


def build_eraser(subject: Subject, vocabulary: Concepts, settings: Settings) -> Eraser:
    concepts, center = torch.tensor(subject.pulled_back(vocabulary.vectors)), torch.tensor(subject.center)
    if settings.eraser == "leace":
        return _leace(subject, concepts, vocabulary.words, settings)
    if settings.eraser == "splice":
        from conxp.oracles.splice import Splice

        if subject.to_clip is None:
            return Splice(concepts, center, residual=not settings.paper)
        arrays = vocabulary.vectors, subject.to_clip, carried(vocabulary.vectors, subject.to_clip)
        vectors, to_clip, directions = map(torch.tensor, arrays)
        return Splice(vectors, center, to_concepts=to_clip, directions=directions)
    return Ortho(concepts, center, vocabulary.words, pseudoinverse=settings.paper)


def _leace(subject: Subject, concepts: torch.Tensor, words: Sequence[str], settings: Settings) -> Eraser:
    from conxp.oracles.leace import Leace

    key = concepts.numpy().tobytes(), settings.paper, settings.seed
    if subject not in _last_leace or _last_leace[subject][0] != key:
        sample = subject.reference()
        if settings.paper:
            sample = sample[
                np.random.default_rng(settings.seed).permutation(len(sample))[:PAPER_LEACE_SAMPLE]
            ]
        _last_leace[subject] = key, Leace(concepts, torch.tensor(sample), words=words)
    return _last_leace[subject][1]


def share_removed(subject: Subject, vocabulary: Concepts, settings: Settings) -> np.ndarray | None:
    """float64[n]: how much of a SpLiCE term is gone when the edited features are read again.

    None where nothing is carried from CLIP's space to the features.
    """
    if settings.eraser != "splice" or subject.to_clip is None:
        return None
    return (carried(vocabulary.vectors, subject.to_clip) * subject.pulled_back(vocabulary.vectors)).sum(1)


def build_oracles(
    subject: Subject, vocabulary: Concepts, rows: np.ndarray, settings: Settings
) -> HeadOracles:
    from conxp.oracles.arguments import head_oracles

    # Oracles travel to a cluster with their tensors, and its workers may have no GPU.
    device = subject.device or (None if cluster.current() is None else "cpu")
    return head_oracles(
        subject.features[rows],
        subject.pulled_back(vocabulary.vectors),
        subject.head,
        build_eraser(subject, vocabulary, settings),
        predictions=subject.predictions[rows],
        words=vocabulary.words,
        device=device if isinstance(subject.head, torch.nn.Module) else None,
    )


def strengths(subject: Subject, vocabulary: Concepts, rows: np.ndarray) -> np.ndarray:
    """float64[len(rows), n]: how much more of each concept an image shows than the reference set's mean."""
    return (subject.features[rows] - subject.center) @ subject.pulled_back(vocabulary.vectors).T


def signs(subject: Subject, vocabulary: Concepts, rows: np.ndarray) -> np.ndarray:
    return np.sign(strengths(subject, vocabulary, rows)).astype(np.int8)
