"""A subject and a vocabulary as oracles, and the concepts' strengths."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from conxp import cluster
from conxp.concepts.words import Concepts
from conxp.data.images import UNLABELLED
from conxp.models.subject import Subject
from conxp.oracles.arguments import head_oracles
from conxp.oracles.erasers import Eraser
from conxp.oracles.heads import HeadOracles
from conxp.oracles.registry import Fitting
from conxp.runs.settings import Settings

_latest: WeakKeyDictionary[Subject, tuple[object, Eraser]] = WeakKeyDictionary()
"""The last eraser is kept, since a run's behaviours mostly share their words."""


def has_closed_form(subject: Subject, settings: Settings) -> bool:
    """Known before there are any oracles, whose number of words depends on it."""
    return isinstance(subject.head, torch.nn.Linear) and settings.eraser_kind.affine


def fitting(subject: Subject, vocabulary: Concepts, settings: Settings) -> Fitting:
    mapped = subject.to_clip is not None and vocabulary.readers is None
    return Fitting(
        torch.tensor(vocabulary.among(subject)),
        lambda: torch.tensor(subject.reference()).double(),
        vocabulary.words,
        torch.tensor(subject.center),
        (torch.tensor(vocabulary.vectors), torch.tensor(subject.to_clip)) if mapped else None,
        settings.seed,
        vocabulary.traits,
        lambda: _mistaken(subject),
    )


def _mistaken(subject: Subject) -> dict[bytes, int]:
    wrong = np.flatnonzero((subject.labels != UNLABELLED) & (subject.labels != subject.predictions))
    return {subject.features[row].tobytes(): int(subject.labels[row]) for row in wrong}


def build_eraser(subject: Subject, vocabulary: Concepts, settings: Settings) -> Eraser:
    kind, key = settings.eraser_kind, (vocabulary, settings.eraser_kind, settings.seed)
    if subject not in _latest or _latest[subject][0] != key:
        _latest[subject] = key, kind.fit(fitting(subject, vocabulary, settings))
    return _latest[subject][1]


def build_oracles(
    subject: Subject, vocabulary: Concepts, rows: np.ndarray, settings: Settings, truth: bool = False
) -> HeadOracles:
    """With `truth`, each oracle asks whether its image gets its label, not whether it keeps its answer."""
    # Oracles travel to a cluster with their tensors, and its workers may have no GPU.
    device = subject.device or (None if cluster.current() is None else "cpu")
    return head_oracles(
        subject.features[rows],
        vocabulary.words,
        subject.head,
        build_eraser(subject, vocabulary, settings),
        predictions=(subject.labels if truth else subject.predictions)[rows],
        device=device if isinstance(subject.head, torch.nn.Module) else None,
    )


def strengths(subject: Subject, vocabulary: Concepts, rows: np.ndarray, settings: Settings) -> np.ndarray:
    """float64[len(rows), n]: how much of each concept an image has, or has above the average."""
    if settings.eraser_kind.takes_traits:
        eraser: Any = build_eraser(subject, vocabulary, settings)
        return eraser.amounts(torch.tensor(subject.features[rows]).double()).numpy()
    return (subject.features[rows] - subject.center) @ vocabulary.among(subject).T


def signs(subject: Subject, vocabulary: Concepts, rows: np.ndarray, settings: Settings) -> np.ndarray:
    return np.sign(strengths(subject, vocabulary, rows, settings)).astype(np.int8)
