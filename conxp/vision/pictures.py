"""One image file or array, however it was saved, as the upright 8-bit RGB picture that a viewer shows."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from conxp.errors import ConxpError

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp", ".heic", ".heif", ".jxl", ".pbm", ".pnm", ".tga"}
)
# Whatever a file is called, Pillow goes by its content, and would hand PostScript to Ghostscript to run.
NOT_PIXELS = ("EPS", "WMF")
MAX_FILE_BYTES = 2**30
# Resizing the short side to the model's input stretches the long side with it.
MAX_ASPECT = 500
WHITE_IS_ZERO = 0


class UnreadableImage(ConxpError):
    """The message is the reason."""


def file_key(path: str | Path) -> bytes:
    """The SHA-256 of its content."""
    try:
        if os.stat(path).st_size > MAX_FILE_BYTES:
            raise UnreadableImage(f"over {MAX_FILE_BYTES >> 30} GiB")
        if not os.path.isfile(path):
            raise UnreadableImage("not a file")
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).digest()
    except OSError as error:
        raise UnreadableImage(error.strerror or str(error)) from error


def open_picture(path: Path, at_least: int | None = None) -> Image.Image:
    """With `at_least`, a JPEG may come at any size that has so many pixels a side, which is much quicker."""
    try:
        with Image.open(path) as image:
            if image.format in NOT_PIXELS:
                raise ValueError(f"a drawing ({image.format}), not a picture")
            if max(image.size) > MAX_ASPECT * min(image.size):
                raise ValueError(f"one side is over {MAX_ASPECT} times the other")
            if at_least:
                image.draft(None, (at_least, at_least))
            image.load()
            with suppress(SyntaxError):  # unreadable EXIF turns nothing, as in a viewer
                ImageOps.exif_transpose(image, in_place=True)
            return to_rgb(image)
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a format that Pillow reads") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from error
    except MemoryError:
        raise
    except Exception as error:  # each decoder raises its own
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    tags, values = getattr(image, "tag_v2", {}), np.asarray(image)
    if image.mode == "I" and tags.get(BITSPERSAMPLE) == (32,) and tags.get(SAMPLEFORMAT, (1,)) == (1,):
        values = values.view(np.uint32)  # Pillow takes them as signed
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    # A wide type often holds narrower data, which at the type's own scale would be black.
    whites = (1, 255, 65535, 2**32 - 1)[image.mode != "F" :]
    overshoot = 1.5 if image.mode == "F" else 1  # resampling leaves floats a little past white
    white = next((white for white in whites if values.max() <= white * overshoot), whites[-1])
    grey = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(255 - grey if tags.get(PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO else grey)


def as_picture(item: Any) -> Image.Image:
    """From a path, a PIL image, or an array or tensor of bytes or of floats in [0, 1]."""
    if isinstance(item, Path):
        return open_picture(item)
    if isinstance(item, Image.Image):
        return to_rgb(item)
    pixels = np.asarray(item)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim != 2 and pixels.shape[2:] not in ((3,), (4,)):
        raise ConxpError(f"An image has 1, 3 or 4 channels, but the data set gives the shape {pixels.shape}.")
    if pixels.dtype != np.uint8:
        if not (pixels.min() >= 0 and pixels.max() <= 1):
            raise ConxpError(
                "The data set gives normalised tensors, and CLIP needs the pictures themselves. Give PIL "
                "images, bytes or values in [0, 1], and pass the normalisation as the model's preprocessing."
            )
        pixels = (pixels * 255).round().astype(np.uint8)
    return to_rgb(Image.fromarray(pixels))
