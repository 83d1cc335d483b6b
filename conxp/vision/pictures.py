"""One image file or array, however it was saved, as the upright 8-bit RGB picture that a viewer shows."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from conxp.errors import ConxpError

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp", ".heic", ".heif"}
)
# Resizing the short side to the model's input stretches the long side with it.
MAX_ASPECT = 500


class UnreadableImage(ConxpError):
    """The message is the reason."""


def open_picture(path: Path, at_least: int | None = None) -> Image.Image:
    """With `at_least`, a JPEG may come at any size that has so many pixels a side, which is much quicker."""
    try:
        with Image.open(path) as image:
            if max(image.size) > MAX_ASPECT * min(image.size):
                raise ValueError(f"one side is over {MAX_ASPECT} times the other")
            if at_least:
                image.draft(None, (at_least, at_least))
            return to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a format that Pillow reads") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        values = np.nan_to_num(np.asarray(image, np.float32))
        top = values.max()
        white = 65535 if image.mode != "F" or top > 255 else 255 if top > 1 else 1
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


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
