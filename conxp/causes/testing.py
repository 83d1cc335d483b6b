"""Experiments on a run's pictures: within a budget, and each made only once."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from conxp import progress
from conxp.concepts.lending import quick_encoder
from conxp.concepts.words import unit
from conxp.data.cache import cache_folder, digest, write_cached
from conxp.data.pictures import UnreadableImage
from conxp.data.sources import load_images
from conxp.models.clip import load_clip
from conxp.models.embedding import embed
from conxp.models.subject import Subject
from conxp.oracles.presence import Trait
from conxp.pixels.edits import Picture
from conxp.pixels.experiments import RECIPIENTS, Experiment, cast_for, experiment
from conxp.pixels.lab import Lab
from conxp.runs.storage.packing import Arrays, pack, unpack

CACHE_KIND = "experiments-4"
"""The number rises whenever an experiment is made differently."""
PASSES = 440
"""No experiment starts after this many passes through the model. One takes 90 or so."""


class Tester:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.lab, self.spent = subject, Lab(subject), 0

    def test(
        self,
        trait: Trait,
        toward: int,
        worthwhile: Callable[[Experiment], bool],
        passes: int = PASSES,
        recipients: int = RECIPIENTS,
    ) -> Experiment | str:
        """The experiment, or why there is none."""
        subject = self.subject
        if subject.classifier.encoder is None:
            return "there are only features, and no model to show edited pictures to"
        if self.spent >= passes:
            return "only the leading causes are tested on pictures"
        if (cast := cast_for(subject, trait, toward, recipients)) is None:
            return "too few images have it, or lack it, for a test on pictures"
        keys = [[subject.images.keys[row] for row in rows] for rows in cast]
        name = digest(subject.classifier.fingerprint, subject.clip, trait.sharpness > 0, keys).hex()[:32]
        path = cache_folder() / CACHE_KIND / f"{name}.safetensors"
        with suppress(OSError, ValueError, KeyError, SafetensorError):
            arrays = load(path.read_bytes())
            if arrays.pop("checksum").tobytes() == _checksum(arrays):
                found, cost = unpack(json.loads(arrays["json"].tobytes()), arrays)
                if found.features is not None or not (found.carries and worthwhile(found)):
                    self.spent += cost
                    return found
        progress.note(f"Testing {trait.words[0]!r} on edited pictures")
        before = self.lab.passes
        try:
            found = experiment(self.lab, trait, cast, lambda pictures: in_clip(subject, pictures), worthwhile)
        except UnreadableImage as error:
            return f"one of its images can no longer be read ({error})"
        cost, arrays = self.lab.passes - before, {}
        self.spent += cost
        arrays["json"] = np.frombuffer(json.dumps(pack((found, cost), "", arrays)).encode(), np.uint8)
        write_cached(path, save(arrays | {"checksum": np.frombuffer(_checksum(arrays), np.uint8)}))
        return found


def _checksum(arrays: Arrays) -> bytes:
    return digest(*((name, hashlib.sha256(arrays[name].tobytes()).digest()) for name in sorted(arrays)))


def in_clip(subject: Subject, pictures: Sequence[Picture]) -> np.ndarray:
    """Unit embeddings. They have no columns for a run that does without CLIP."""
    if not subject.clip:
        return np.zeros((len(pictures), 0))
    encoder = quick_encoder(replace(load_clip(subject.clip), device=subject.device))
    with progress.showing(False):
        return unit(embed(load_images(list(pictures)), encoder, device=subject.device).vectors)
