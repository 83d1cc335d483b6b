"""The image and the label in one item of a data set, whatever else it holds."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from conxp.data.classes import readable
from conxp.data.pictures import SUFFIXES, as_array, file_content, is_deep, to_rgb
from conxp.data.textfiles import fold
from conxp.errors import ConxpError

LABEL_NAMES = ("label", "labels", "class", "category", "class name", "target", "targets", "y")
IMAGE_NAMES = ("pixel_values", "image", "img")
ID_WORDS = ("id", "idx", "index", "name", "filename", "path", "unnamed:")
MAX_LABEL = 1_000_000
RANDOM = (
    "The data set's images are random, as for training, so the model has no one answer for an image. Give it "
    "the transform used for evaluation."
)

Plain = str | int | tuple[Any, ...] | None


@lru_cache
def label_column(*headings: str) -> str | None:
    """The one that is called a label, or else the one that speaks of labels, or else the only one."""
    names = [name for name in headings if not is_id(name)]
    called = [name for wanted in LABEL_NAMES for name in names if fold(name) == wanted]
    found = called[:1] or [name for name in names if {*readable(name).split()} & {*LABEL_NAMES[:-1]}]
    if len(found) > 1:
        raise ConxpError(f"The labels could be under {found[0]!r} or {found[1]!r}. Rename one to 'label'.")
    return next(iter(found or (names if len(names) == 1 else ())), None)


def is_id(name: str) -> bool:
    """It tells the images apart, and so is no label."""
    words = {*readable(name).split()}
    return not words.isdisjoint(ID_WORDS) and words.isdisjoint(LABEL_NAMES)


def image_and_label(item: Any, column: str | None = None) -> tuple[Any, Any]:
    """`column` names the label, if that is known. In a tuple it is what follows the image."""
    item = vars(item) if is_dataclass(item) else item
    if not isinstance(item, Mapping) or {*item} == {"bytes", "path"}:
        item = dict(enumerate(item if isinstance(item, tuple | list) else [item]))
    images = {name: image for name, value in item.items() if (image := as_image(value)) is not None}
    # What the model is fed may come beside the picture or the path that it was made from.
    ranked = sorted(
        images, key=lambda n: (not _is_input(images[n]), isinstance(images[n], Path), n not in IMAGE_NAMES)
    )
    if not ranked and getattr(item.get(0), "ndim", 0) != 1:
        held = ", ".join(type(value).__name__ for value in item.values())
        raise ConxpError(f"The data set's items hold no picture, array or image file's path, only {held}.")
    place = ranked[0] if ranked else 0
    others = [name for name in item if name not in images and name != place]
    if isinstance(place, int):
        key = min(others, key=lambda other: other < place, default=None)
    else:
        key = column if column in others else label_column(*map(str, others))
    return images.get(place, item[place]), item.get(key)


def as_image(value: Any) -> Any:
    if isinstance(value, Mapping) and {*value} == {"bytes", "path"}:  # as Hugging Face stores one
        value = value["bytes"] or value["path"]
    if isinstance(value, os.PathLike) or (isinstance(value, str) and Path(value).suffix.lower() in SUFFIXES):
        return Path(value)
    array = getattr(value, "ndim", 0) > 1 and np.prod(value.shape[-2:]) > 4  # a label or a box is smaller
    return value if array or isinstance(value, Image.Image | bytes) else None


def _is_input(image: Any) -> bool:
    return "float" in str(getattr(image, "dtype", "")) and image.shape[0] == 3


def image_key(image: Any) -> bytes:
    if isinstance(image, Path | bytes):
        return hashlib.sha256(file_content(image) if isinstance(image, Path) else image).digest()
    pixels = as_array(to_rgb(image) if isinstance(image, Image.Image) and not is_deep(image) else image)
    return hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode() + pixels.tobytes()).digest()


def plain_label(label: Any, where: str) -> Plain:
    """A name or a whole number. A row of marks, or a list of classes, is a tuple."""
    if label is None or isinstance(label, str):
        return label
    values = as_array(sorted(label) if isinstance(label, set | frozenset) else label).ravel().tolist()
    if len(values) != 1:
        return tuple(value if value == value else None for value in values)
    if isinstance(value := values[0], str) or value != value:
        return value if isinstance(value, str) else None
    if not isinstance(value, int | float) or value % 1 or abs(value) > MAX_LABEL:
        raise ConxpError(f"{where} has the label {value!r:.40}. Give a class's name or number.")
    return int(value)
