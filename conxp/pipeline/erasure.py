"""A subject and a vocabulary as oracles, and the concepts' strengths."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from conxp.oracles.erasers import Eraser, Ortho
from conxp.pipeline.settings import Settings
from conxp.pipeline.subject import Subject
from conxp.vision.concepts import Concepts

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles


def has_closed_form(subject: Subject, settings: Settings) -> bool:
    return isinstance(subject.head, torch.nn.Linear) and settings.eraser != "leace"


def build_eraser(subject: Subject, vocabulary: Concepts, settings: Settings) -> Eraser:
    concepts, center = torch.tensor(subject.pulled_back(vocabulary.vectors)), torch.tensor(subject.center)
    if settings.eraser == "leace":
        from conxp.oracles.leace import Leace

        return Leace(concepts, torch.tensor(subject.reference()), center, vocabulary.words)
    if settings.eraser == "splice":
        from conxp.oracles.splice import Splice

        return Splice(concepts, center)
    return Ortho(concepts, center, vocabulary.words)


def build_oracles(
    subject: Subject, vocabulary: Concepts, rows: np.ndarray, settings: Settings
) -> HeadOracles:
    from conxp.oracles.heads import head_oracles

    return head_oracles(
        subject.features[rows],
        subject.pulled_back(vocabulary.vectors),
        subject.head,
        build_eraser(subject, vocabulary, settings),
        predictions=subject.predictions[rows],
        words=vocabulary.words,
    )


def strengths(subject: Subject, vocabulary: Concepts, rows: np.ndarray) -> np.ndarray:
    """float64[len(rows), n]: how much more of each concept an image shows than the reference set's mean."""
    return (subject.features[rows] - subject.center) @ subject.pulled_back(vocabulary.vectors).T
