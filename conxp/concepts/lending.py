"""CLIP where it only lends the words, and so needs neither every image nor full precision."""

import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from conxp.concepts.scenes import MOST_IMAGES, PER_CLASS, lent_count, logits_of, sample_rows
from conxp.data.images import UNLABELLED
from conxp.models.clip import Clip
from conxp.models.encoders import Encoder
from conxp.models.subject import Subject
from conxp.oracles.devices import encoding_device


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
    """The images that concepts are learnt from, and the surest mistakes, whose labels CLIP helps to check."""
    count = lent_count(subject)
    if subject.thresholds:  # any images, and some that have each output
        order = np.random.default_rng(0).permutation(len(subject.features))
        yes = np.where(subject.labels == UNLABELLED, subject.predictions, subject.labels)[order] == 1
        rare = (yes & (yes.cumsum(0, np.int32) <= max(PER_CLASS, count // yes.shape[1]))).any(1)
        return np.union1d(order[:count], order[rare][:MOST_IMAGES])
    wrong = np.flatnonzero(subject.judged & (subject.labels != subject.predictions))
    logits = logits_of(subject, subject.features[wrong])
    surest = np.argsort(logits[np.arange(len(wrong)), subject.labels[wrong]] - logits.max(1), kind="stable")
    return np.union1d(sample_rows(subject, count), wrong[surest[: count // 3]])
