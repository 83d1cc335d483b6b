"""One image file or array, however it was saved, as the upright 8-bit RGB picture that a viewer shows."""

import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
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
# A wide type often holds narrower data, which at the type's own scale would be black.
WHITES = tuple(2**bits - 1 for bits in (1, 8, 10, 12, 14, 16, 32))
TYPES_WHITES = (1, 255, 65535, 2**32 - 1)
WIDE_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


class UnreadableImage(ConxpError):
    """The message is the reason."""


@dataclass(frozen=True)
class Scaled:
    """An image of a set that has deep ones, of over 8 bits a channel, and the value that is white in them."""

    source: Any
    white: float

    def __fspath__(self) -> str:
        return os.fspath(self.source)


def file_content(path: str | os.PathLike[str]) -> bytes:
    try:
        if os.stat(path).st_size > MAX_FILE_BYTES:
            raise UnreadableImage(f"over {MAX_FILE_BYTES >> 30} GiB")
        if not os.path.isfile(path):
            raise UnreadableImage("not a file")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise UnreadableImage(error.strerror or str(error)) from error


def file_key(path: str | os.PathLike[str]) -> bytes:
    """The SHA-256 of its content, and of its scale if it has one."""
    key = hashlib.sha256(content := file_content(path)).digest()
    return scaled_key(key, path.white) if isinstance(path, Scaled) and is_deep(content) else key


def scaled_key(key: bytes, scale: object) -> bytes:
    return hashlib.sha256(key + str(scale).encode()).digest()


@contextmanager
def _opened(file: Path | bytes) -> Iterator[Any]:
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
            if image.format in NOT_PIXELS:
                raise ValueError(f"a drawing ({image.format}), not a picture")
            if max(image.size) > MAX_ASPECT * min(image.size):
                raise ValueError(f"one side is over {MAX_ASPECT} times the other")
            yield image
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a format that Pillow reads") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from error
    except MemoryError:
        raise
    except Exception as error:  # each decoder raises its own
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    # Unreadable EXIF turns nothing, as in a viewer. A mistyped tag fails only once the pixels are turned.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def open_picture(file: Path | bytes, at_least: int | None = None, white: float | None = None) -> Image.Image:
    """With `at_least`, a JPEG may come at any size that has so many pixels a side, which is much quicker."""
    with _opened(file) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        if not (white and _is_wide_colour(image)):
            return to_rgb(_upright(image), white)
        colours = eight_bits(deep_values(file), white)
        return to_rgb(Image.fromarray(np.dstack([colours, np.asarray(_upright(image))[..., 3:]])))


def _is_wide_colour(image: Image.Image) -> bool:
    return bool(WIDE_COLOUR.search(str(getattr(image, "tile", ""))))


def is_deep(image: Any) -> bool:
    if isinstance(image, Image.Image):
        return image.mode == "F" or image.mode.startswith("I")
    # No JPEG is, and its header is slow to read.
    if isinstance(image, Path) or (isinstance(image, bytes) and not image.startswith(b"\xff\xd8")):
        with suppress(UnreadableImage), _opened(image) as opened:
            return is_deep(opened) or _is_wide_colour(opened)
    return False


def deep_values(image: Path | bytes | Image.Image) -> np.ndarray:
    """float32[H, W] or [H, W, 3], as stored."""
    if isinstance(image, Image.Image):
        tags, values = getattr(image, "tag_v2", {}), np.asarray(image)
        if image.mode == "I" and tags.get(BITSPERSAMPLE) == (32,) and tags.get(SAMPLEFORMAT, (1,)) == (1,):
            values = values.view(np.uint32)  # Pillow takes them as signed
        return np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    with _opened(image) as high, _opened(image) as low:
        if not _is_wide_colour(high):
            return deep_values(_upright(high))
        # Of 16-bit colour Pillow keeps the high bytes. Told the other byte order, it keeps the low ones.
        for place, (codec, box, offset, given) in enumerate(low.tile):
            mode, *rest = (given,) if isinstance(given, str) else given
            mode = mode[:-1] + ("L" if mode.endswith("B") else "B")
            low.tile[place] = ImageFile._Tile(codec, box, offset, (mode, *rest))
        return (256 * deep_values(_upright(high)) + deep_values(_upright(low)))[..., :3]


def white_for(peak: float, whites: tuple[int, ...] = WHITES) -> int:
    overshoot = 1 if peak.is_integer() else 1.5  # resampling leaves floats a little past white
    return next((white for white in whites if peak <= white * overshoot), whites[-1])


def eight_bits(values: np.ndarray, white: float | None) -> np.ndarray:
    """Outside a set, there is only the picture's own type to go by."""
    white = white or white_for(float(values.max()), TYPES_WHITES)
    return (values * (255 / white)).round().clip(0, 255).astype(np.uint8)


def to_rgb(image: Image.Image, white: float | None = None) -> Image.Image:
    if is_deep(image):  # Pillow's own conversion clips at 255, which turns a 16-bit image white
        grey = eight_bits(deep_values(image), white)
        inverted = getattr(image, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO
        image = Image.fromarray(255 - grey if inverted else grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def as_picture(item: Any, at_least: int | None = None) -> Image.Image:
    """From a file or its content, a PIL image, or an array or tensor of bytes or of floats in [0, 1]."""
    item, white = (item.source, item.white) if isinstance(item, Scaled) else (item, None)
    if isinstance(item, Path | bytes):
        return open_picture(item, at_least, white)
    if isinstance(item, Image.Image):
        return to_rgb(item, white)
    pixels = channels_last(as_array(item))
    if pixels.dtype != np.uint8:
        if not (pixels.min() >= 0 and pixels.max() <= 1):
            raise ConxpError("A picture is a PIL image, or an array of bytes or of values in [0, 1].")
        pixels = (pixels * 255).round().astype(np.uint8)
    return to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def as_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, on any device and of types that NumPy lacks
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    return np.asarray(values)


def channels_last(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4):
        return pixels.transpose(1, 2, 0)
    if pixels.ndim != 2 and pixels.shape[2:] not in ((1,), (3,), (4,)):
        raise ConxpError(f"An image has 1, 3 or 4 channels, but the data set gives the shape {pixels.shape}.")
    return np.atleast_3d(pixels)
