"""Between pictures and the form in which a data set holds them: PIL's modes, arrays and tensors."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from conxp.data.pictures import UnreadableImage, as_array, as_picture, channels_last, white_for


def is_picture(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor) and value.ndim in (2, 3) and min(value.shape[-2:]):
        channels = value.ndim == 2 or {value.shape[0], value.shape[2]} & {1, 3, 4}
        return bool(channels) and as_array(value).dtype.kind in "uif" and bool(value.min() >= 0)
    return isinstance(value, Image.Image)


def is_scaled(image: Any) -> bool:
    """An array of anything but bytes, whose black and white have to be found."""
    return isinstance(image, np.ndarray | torch.Tensor) and as_array(image).dtype != np.uint8


def extremes(image: Any) -> np.ndarray:
    """float[2, channels]: the lowest and the highest values."""
    values = channels_last(as_array(image))
    return np.array([[of(channel) for channel in values.T] for of in (np.min, np.max)], float)


@dataclass(frozen=True, eq=False)
class Form:
    like: Any
    """One of the data set's images."""
    black: Any = 0
    white: Any = 255
    """For all channels, or for each."""
    bgr: bool = False

    @classmethod
    def of(cls, like: Any, span: np.ndarray | None = None) -> Form:
        """`span` holds the `extremes` of the whole set, where they are known."""
        if not is_scaled(like):
            return cls(like)
        span = extremes(like) if span is None else span
        low, high = span.min(0), span.max(0)
        if low.min() >= 0 and not 1.5 < high.max() < 16:
            return cls(like, 0, white_for(float(high.max())))
        # Normalising moves and stretches each channel, and a set of pictures has black and white somewhere.
        return cls(like, low, np.where(high > low, high, low + 1))

    @property
    def normalised(self) -> bool:
        return np.ndim(self.black) > 0

    @property
    def channels_first(self) -> bool:
        return self.like.ndim == 3 and channels_last(as_array(self.like)).shape != tuple(self.like.shape)

    def picture(self, image: Any) -> Image.Image:
        if not is_scaled(image):
            return self._ordered(as_picture(image))
        shares = (channels_last(as_array(image)).astype(np.float32) - self.black) / (self.white - self.black)
        return self._ordered(as_picture(np.nan_to_num(shares[..., :3]).clip(0, 1)))

    def __call__(self, picture: Image.Image) -> Any:
        """The picture in this form."""
        if isinstance(self.like, Image.Image):
            return self._ordered(picture).convert(self.like.mode)
        like = as_array(self.like)
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels_last(like).shape[2]]
        pixels = np.atleast_3d(np.asarray(self._ordered(picture).convert(mode), float))
        values = self.black + pixels * (self.white - self.black) / 255
        values = (
            values[..., 0] if like.ndim == 2 else values.transpose(2, 0, 1) if self.channels_first else values
        )
        values = np.ascontiguousarray(values if like.dtype.kind == "f" else values.round(), like.dtype)
        return torch.from_numpy(values).to(self.like.dtype) if torch.is_tensor(self.like) else values

    def _ordered(self, picture: Image.Image) -> Image.Image:
        return Image.merge("RGB", picture.convert("RGB").split()[::-1]) if self.bgr else picture

    def oriented(self, pairs: Iterable[tuple[Any, Path | None]]) -> Form:
        """OpenCV reads blue first, which shows only beside the files that the images came from."""
        products = np.zeros((2, 2))
        for image, file in pairs:
            with suppress(UnreadableImage):
                if file:
                    both = np.array([_warmth(self.picture(image)), _warmth(as_picture(file))])
                    products += both @ both.T
        return replace(self, bgr=bool(products[0, 1] < -0.5 * np.sqrt(products[0, 0] * products[1, 1])))


def _warmth(picture: Image.Image) -> np.ndarray:
    """Red less blue, by region. Resizing and normalising keep the pattern."""
    values = np.asarray(picture.resize((4, 4), Image.Resampling.BOX)).reshape(-1, 3) @ (1, 0, -1)
    return values - values.mean()
