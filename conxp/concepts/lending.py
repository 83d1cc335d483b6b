"""CLIP where it only lends the words, and so needs neither every image nor full precision."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from conxp.concepts.scenes import MOST_IMAGES, sample_rows
from conxp.data.images import UNLABELLED
from conxp.models.clip import Clip
from conxp.models.encoders import Encoder
from conxp.models.subject import Subject
from conxp.oracles.devices import encoding_device

MOST_MISTAKES = 1000
FEWEST_EACH = 50
"""Of the images that have one of a multi-label model's classes."""


def quick_encoder(clip: Clip) -> Encoder:
    """In bfloat16, where the hardware has it. Its vectors are cached apart from the precise ones."""
    device = encoding_device(clip.device).type
    if not (torch.cuda.is_bf16_supported() if device == "cuda" else device == "cpu" and _cpu_has_bfloat16()):
        return clip.encoder
    return replace(clip.encoder, fingerprint=f"{clip.image_fingerprint}-bfloat16", load=lambda: _halved(clip))


def _cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


@lru_cache(1)
def _halved(clip: Clip) -> tuple[Any, Any]:
    module, preprocess = clip.encoder.load()
    return copy.deepcopy(module).bfloat16(), preprocess


def lent_rows(subject: Subject) -> np.ndarray:
    """The images that concepts are learnt from, and the mistakes, whose labels CLIP helps to check."""
    if subject.thresholds:
        order = np.random.default_rng(0).permutation(len(subject.features))
        yes = np.where(subject.labels == UNLABELLED, subject.predictions, subject.labels)[order] == 1
        rare = (yes & (yes.cumsum(0, np.int32) <= max(FEWEST_EACH, MOST_IMAGES // yes.shape[1]))).any(1)
        return np.union1d(order[:MOST_IMAGES], order[rare][:MOST_IMAGES])
    wrong = np.flatnonzero(subject.judged & (subject.labels != subject.predictions))
    return np.union1d(sample_rows(subject), np.random.default_rng(0).permutation(wrong)[:MOST_MISTAKES])
