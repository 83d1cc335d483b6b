"""What a model is fed: the choice of its preprocessing, and a first batch on which to try it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from conxp.errors import ConxpError
from conxp.vision import preprocessing
from conxp.vision.encoders import Preprocess
from conxp.vision.images import ImageSet
from conxp.vision.models import Model, imported
from conxp.vision.pictures import UnreadableImage

SAMPLE = 4


def choose_preprocessing(model: Model, images: ImageSet, given: Preprocess | str | None) -> Preprocess | None:
    """The user's, else the data set's transform, else the model's own. None passes tensors as they are."""
    own = model.preprocess
    if own is None and model.imagenet:  # a torchvision module does not know which weights it holds
        from torchvision.models import ResNet18_Weights

        own = preprocessing.from_torchvision(ResNet18_Weights.IMAGENET1K_V1.transforms())
    if isinstance(given, str):
        return imported(given) if ":" in given else preprocessing.overridden(own, given)
    if given is not None:
        return given
    item = images.item(0)
    if images.transform is not None:
        return _AsInDataset.of(images.transform, item)
    if model.preprocess is None and isinstance(item, Tensor) and item.is_floating_point():
        return None
    if own is None:
        raise ConxpError(
            f"{model.name} does not say how it prepares a picture. Give --preprocess, as in "
            f"{preprocessing.EXAMPLE}; in Python, `preprocess` also takes a torchvision transform."
        )
    return own


class _AsInDataset:
    """A data set's transform, given the kind of item that it expects in place of an RGB picture."""

    def __init__(self, transform: Any, grey: bool, like: Tensor | None) -> None:
        self.transform, self.grey, self.like = transform, grey, like

    @classmethod
    def of(cls, transform: Any, item: Any) -> Preprocess:
        if isinstance(item, Tensor):
            return cls(transform, len(item) == 1, item)
        return cls(transform, True, None) if getattr(item, "mode", "") == "L" else transform

    def __call__(self, picture: Image.Image) -> Tensor:
        picture = picture.convert("L") if self.grey else picture
        if self.like is None:
            return self.transform(picture)
        pixels = torch.tensor(np.atleast_3d(np.array(picture))).permute(2, 0, 1).to(self.like.dtype)
        return self.transform(pixels / 255 if pixels.is_floating_point() else pixels)

    def __repr__(self) -> str:
        return repr(self.transform)


def sample_batch(images: ImageSet, preprocess: Preprocess | None) -> Tensor:
    """A few of the images, from all over the set, as the model gets them."""
    tensors: list[Tensor] = []
    stride = max(1, len(images) // SAMPLE)
    for row in sorted(range(len(images)), key=lambda row: row % stride):
        try:
            tensors.append(_prepared(images.open(row), preprocess) if preprocess else images.item(row))
        except UnreadableImage:
            continue
        if len(tensors) == SAMPLE:
            break
    if not tensors:
        raise ConxpError(f"None of the {len(images):,} images can be read, such as {images.names[0]}.")
    return torch.stack([tensor for tensor in tensors if tensor.shape == tensors[0].shape])


def _prepared(picture: Image.Image, preprocess: Preprocess) -> Tensor:
    try:
        first, *again = (preprocess(picture) for _ in range(SAMPLE))
    except (TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise ConxpError(f"The preprocessing fails on a PIL picture: {error}") from error
    if not isinstance(first, Tensor):
        raise ConxpError(f"The preprocessing must end in a tensor, but gives {type(first).__name__}.")
    if not all(torch.equal(first, other) for other in again):
        raise ConxpError(
            "The preprocessing is random, as for training, so the model has no one answer for an image. "
            "Give the one used for evaluation."
        )
    return first
