"""What is explained: a classifier on a set of images, reduced to features, a head and a map to CLIP."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from conxp.data.images import UNLABELLED, ImageSet
from conxp.errors import ConxpError
from conxp.models.classifier import Classifier
from conxp.oracles.logits import Head

ROWS_PER_STEP = 8192


@dataclass(frozen=True, eq=False, repr=False)
class Subject:
    """Zero-shot CLIP is the case where the features are CLIP's unit embeddings and `to_clip` is None."""

    classifier: Classifier
    images: ImageSet
    features: np.ndarray
    """float32[N, d], where erasure takes place."""
    head: Head
    """From features to logits."""
    classes: tuple[str, ...]
    """The name of each of the head's outputs."""
    outputs: tuple[int, ...]
    """The output that stands for each of `images.classes`."""
    predictions: np.ndarray
    """int64[N], into `classes`. For a multi-label model, int8[N, classes]: 1 for yes and 0 for no."""
    to_clip: np.ndarray | None = None
    """float64[CLIP's d, d]: the linear part of the map from features to CLIP's space."""
    extra_reference: np.ndarray | None = None
    """float32[M, d]: the features of further images that belong to the reference set alone."""
    clip: str = ""
    """The CLIP model that gives words their meaning."""
    templates: tuple[str, ...] = ()
    map_quality: float | None = None
    """The held-out R² of the map to CLIP."""
    table: str = ""
    """The table that the labels came from, if any."""
    notes: tuple[str, ...] = ()
    """For the user to read."""
    clip_center: np.ndarray | None = None
    """float64[CLIP's d]: where the map to CLIP takes `center`."""
    centered: bool = False
    """The features are centred already, as the paper's are."""
    entry: torch.nn.Linear | None = None
    own_head: Head | None = None
    """For the paper's features: the map to them from the model's, and the head that takes the model's."""
    outside_reference: bool = False
    """The images are new ones, and the reference set is `extra_reference` alone."""
    clip_embeddings: np.ndarray | None = None
    """float16[len(reference()), CLIP's d]: CLIP's unit embeddings, and zeros where it has not looked."""
    device: str | None = None
    """Where its oracles run. It is not saved, and None is the best that there is."""
    thresholds: tuple[float, ...] = ()
    """For each output of a multi-label model, the sigmoid above which it says yes."""
    whole: Subject | None = None
    output: int = 0
    """Where this is one output of a multi-label model: that model, and which output."""

    def noting(self, *notes: str) -> Subject:
        return replace(self, notes=tuple(dict.fromkeys(self.notes + notes)))

    @property
    def about(self) -> dict[str, Any]:
        """Where it came from, as `--json` and the manifest give it."""
        width = self.features.shape[1] if self.entry is None else self.entry.in_features
        words = {"clip": self.clip, "templates": list(self.templates), "notes": list(self.notes)}
        quality = {} if self.map_quality is None else {"map_quality": self.map_quality}
        return self.classifier.described(width) | words | quality

    @cached_property
    def labels(self) -> np.ndarray:
        """int64[N], into `classes`, or UNLABELLED. For a multi-label model, in the form of `predictions`."""
        if self.thresholds:
            return self.images.labels
        return np.array([*self.outputs, UNLABELLED], np.int64)[self.images.labels]

    @property
    def spellings(self) -> dict[str, int]:
        """Each class under its name and under its name in the data."""
        named = {name: index for index, name in enumerate(self.classes)}
        return dict(zip(self.images.classes, self.outputs, strict=True)) | named

    @property
    def classes_in_data(self) -> np.ndarray:
        """Into `classes`: those of the images, or for unlabelled ones, those predicted."""
        return np.unique(self.outputs or self.predictions)

    @property
    def judged(self) -> np.ndarray:
        """bool[N]: the labelled held-out images."""
        return self.images.held_out & self.images.labelled

    @property
    def accuracy(self) -> tuple[int, int]:
        """Of the judged images, how many are classified correctly, and how many there are."""
        judged = self.judged
        right = (self.labels == self.predictions) | (self.labels == UNLABELLED)
        return int(right.reshape(len(judged), -1).all(1)[judged].sum()), int(judged.sum())

    def reference(self, rows: np.ndarray | Sequence[int] | None = None) -> np.ndarray:
        """The reference set's features; with `rows`, leaving out the run's other images."""
        if self.outside_reference and self.extra_reference is not None:
            return self.extra_reference
        own = self.features if rows is None else self.features[np.asarray(rows)]
        return own if self.extra_reference is None else np.concatenate([own, self.extra_reference])

    @cached_property
    def center(self) -> np.ndarray:
        """float64[d]: where every concept has strength 0."""
        if self.centered:
            return np.zeros(self.features.shape[1])
        return self.reference().mean(0, dtype=np.float64)

    def in_clip(self, rows: np.ndarray) -> np.ndarray:
        """float32: CLIP's unit embeddings of these rows of the reference set, or no columns."""
        if self.clip_embeddings is not None:
            return self.clip_embeddings[rows].astype(np.float32)
        return self.reference()[rows, : None if self.classifier.kind == "zero-shot" else 0]

    @cached_property
    def seen_by_clip(self) -> np.ndarray:
        """bool[N]. All, where that makes no difference."""
        count = len(self.features)
        return (
            np.ones(count, bool)
            if self.clip_embeddings is None
            else np.asarray(self.clip_embeddings[:count].any(1))
        )

    def pulled_back(self, vectors: np.ndarray) -> np.ndarray:
        """Vectors [n, CLIP's d] as vectors [n, d] that read the same strengths from the centred features."""
        return vectors if self.to_clip is None else vectors @ self.to_clip

    def __repr__(self) -> str:
        return f"<{self.classifier.title} on {len(self.images):,} images>"


def predict(head: Head, features: np.ndarray) -> np.ndarray:
    """For a head that takes float64."""
    if not np.isfinite(features).all():
        raise ConxpError("The features hold NaN or infinite values. Check the model's weights.")
    with torch.no_grad():
        steps = torch.tensor(features).split(ROWS_PER_STEP)
        return torch.cat([head(step.double()).argmax(1) for step in steps]).numpy()
