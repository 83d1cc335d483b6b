"""What a model is fed: the choice of its preprocessing, and a first batch on which to try it."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from conxp.data.images import ImageSet
from conxp.data.pictures import UnreadableImage
from conxp.errors import ConxpError
from conxp.models.encoders import Preprocess
from conxp.models.loading import preprocessing
from conxp.models.loading.exported import Exported
from conxp.models.loading.libraries import Model, imported

SAMPLE = 4


def choose_preprocessing(model: Model, images: ImageSet, given: Preprocess | str | None) -> Preprocess | None:
    """The user's, else the data set's transform, else the model's own. None passes tensors as they are."""
    own = model.preprocess
    if own is None and model.imagenet:  # a torchvision module does not know which weights it holds
        from torchvision.models import ResNet18_Weights

        own = preprocessing.from_torchvision(ResNet18_Weights.IMAGENET1K_V1.transforms())
    form = images.form
    if given is not None and form and form.normalised:
        raise ConxpError(
            "The data set's tensors are normalised already, so `preprocess` would prepare them twice. Leave "
            "it out, and give any reference images as such a data set too."
        )
    if isinstance(given, str) and ":" not in given and isinstance(model.module, Exported) and own is None:
        if not ("mean" in given.lower() and "std" in given.lower()):
            raise ConxpError(
                f"{model.name} does not record how its input is normalised. Give mean and std in "
                "--preprocess: mean=0.485/0.456/0.406,std=0.229/0.224/0.225 is ImageNet's, and "
                "mean=0,std=1 is none."
            )
        size = model.module.input_size
        given = f"size={'x'.join(map(str, size))},{given}" if size else given
    if isinstance(given, str):
        return imported(given) if ":" in given else preprocessing.overridden(own, given)
    if given is not None or images.transform is not None:
        return images.transform if given is None else given
    if form and "float" in str(form.like.dtype):
        # Values from 0 to 1 are pictures to a model that says how it prepares them.
        ready = form.channels_first and not (model.preprocess and np.all(form.white == 1))
        if form.normalised or ready or own is None:
            return None
    if own is None:
        raise ConxpError(
            f"{model.name} does not say how it prepares a picture. Give --preprocess, as in "
            f"{preprocessing.EXAMPLE}; in Python, `preprocess` also takes a torchvision transform."
        )
    return own


def input_function(images: ImageSet, preprocess: Preprocess | None) -> Preprocess:
    """From `images.open(row)`, edited or not, to the model's input, given the chosen preprocessing.

    Where the data set's tensors go in as they are, an unedited picture gives its tensor to within 8 bits.
    """
    form: Any = images.form
    return preprocess or (lambda picture: torch.as_tensor(form(picture)))


def sample_batch(images: ImageSet, preprocess: Preprocess | None) -> Tensor:
    """A few of the images, from all over the set, as the model gets them."""
    tensors: list[Tensor] = []
    stride = max(1, len(images) // SAMPLE)
    for row in sorted(range(len(images)), key=lambda row: row % stride):
        try:
            tensors.append(
                _prepared(images.open(row), preprocess) if preprocess else torch.as_tensor(images.item(row))
            )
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
    except ConxpError:
        raise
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
