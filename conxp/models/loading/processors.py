"""Hugging Face's image processors. Each reads its options in its own way, so conxp looks at what it does."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from conxp.models.encoders import Preprocess
from conxp.models.loading.preprocessing import PLAIN, Preprocessing, from_settings


def from_hugging_face(processor: Any) -> Preprocess:
    """With the settings that reproduce it. One that none do, as when it pads, counts as code."""
    if hasattr(processor, "data_config"):  # it wraps timm's
        return from_settings(processor.data_config)
    function = _Call(processor)
    cards = _ramps(), _ramps().transpose(Image.Transpose.TRANSPOSE)
    expected = torch.cat([function(card).flatten() for card in cards])
    for find in _declared, _measured:
        with suppress(ValueError, LookupError, ArithmeticError, RuntimeError):  # they may make no sense
            ours = from_settings(settings := find(processor, function(cards[0])))
            rounding = (1 / settings["input_size"][1] + 2 / 255) / min(settings["std"])
            if (torch.cat([ours(card).flatten() for card in cards]) - expected).abs().max() <= rounding:
                return _Processing(function, settings, processor, peculiar=find is _measured)
    return function


@dataclass(frozen=True)
class _Call:
    processor: Any

    def __call__(self, picture: Image.Image) -> Tensor:
        return self.processor(images=picture, return_tensors="pt")["pixel_values"][0]

    def __repr__(self) -> str:
        return f"the model's {type(self.processor).__name__}"


@dataclass(frozen=True, repr=False)
class _Processing(Preprocessing):
    processor: Any
    peculiar: bool
    """It does something other than its options say."""

    def changed(self, changes: Mapping[str, Any]) -> Preprocessing:
        """The processor still places the picture unless it is told how. ConvNeXt's, say, warps from 384."""
        wanted, processor = {**self.settings, **changes}, copy.copy(self.processor)
        processor.resample = Image.Resampling[wanted["interpolation"].upper()]
        ratio = wanted["input_size"][1] / self.settings["input_size"][1]
        for name in "size", "crop_size":
            if sides := getattr(processor, name, None):
                setattr(processor, name, {k: round(ratio * side) for k, side in dict(sides).items() if side})
        own = from_hugging_face(processor) if "crop_pct" not in changes else None
        if not (isinstance(own, _Processing) and (own.peculiar or self.peculiar)):
            return from_settings(wanted)
        settings = {**own.settings, **changes}
        if settings["input_size"] != own.settings["input_size"]:
            return from_settings(settings)
        (old_mean, old_std), (mean, std) = _colours(own.settings), _colours(settings)
        return Preprocessing(lambda picture: (own(picture) * old_std + old_mean - mean) / std, settings)


def _colours(settings: Mapping[str, Any]) -> Tensor:
    return torch.tensor([settings["mean"], settings["std"]])[..., None, None]


def _ramps() -> Image.Image:
    """Twice as wide as high. Red tells each pixel's column, and green its row."""
    rows, columns = np.mgrid[:512, :1024]
    return Image.fromarray(np.dstack([columns // 4, rows // 2, 0 * rows]).astype(np.uint8))


def _declared(processor: Any, ramps: Tensor) -> dict[str, Any]:
    size, side = dict(processor.size or {}), ramps.shape[1]
    resized = size.get("shortest_edge") or size.get("height") or side
    settings = PLAIN | {
        "input_size": tuple(ramps.shape),
        "crop_pct": getattr(processor, "crop_pct", None) or min(1.0, side / resized),
        "crop_mode": "center" if size.get("shortest_edge") else "squash",
        "interpolation": Image.Resampling(processor.resample or 0).name.lower(),
    }
    if getattr(processor, "do_normalize", False):
        settings |= {"mean": processor.image_mean, "std": processor.image_std}
    return settings


def _measured(processor: Any, ramps: Tensor) -> dict[str, Any]:
    _, height, width = ramps.shape
    black, white, red = (
        _Call(processor)(Image.new("RGB", (128, 64), colour))[:, height // 2, width // 2].numpy()
        for colour in ("black", "white", "red")
    )
    std, bgr = 1 / (white - black), bool(red[0] == black[0])
    pixels = (ramps.numpy().transpose(1, 2, 0) - black) * std
    across, down = _span(pixels[height // 2, :, 2 * bgr]), _span(pixels[:, width // 2, 1])
    return _declared(processor, ramps) | {
        "crop_pct": height / round(height / down),
        "crop_mode": "squash" if across / down > 0.75 else "center",
        "mean": (0 - black * std).tolist(),
        "std": std.tolist(),
        "bgr": bgr,
    }


def _span(ramp: np.ndarray) -> float:
    """The share of the picture's side that this row or column covers. Its ends may be padding."""
    places = np.arange(len(ramp) // 8, len(ramp) * 7 // 8)
    return np.polyfit(places, ramp[places], 1)[0] * len(ramp) * 255 / 256
