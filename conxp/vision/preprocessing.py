"""How a model turns a picture into a tensor: its own way, with whatever the user overrides."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from PIL import Image
from torch import Tensor

from conxp.errors import ConxpError, require_choice
from conxp.vision.encoders import Preprocess

MAX_SIDE = 4096
EXAMPLE = "size=64,crop=1,mean=0.5,std=0.25/0.25/0.3,interpolation=bilinear"
# The settings are those of timm's `create_transform`.
PLAIN: dict[str, Any] = {"mean": (0.0,) * 3, "std": (1.0,) * 3, "crop_pct": 1.0, "interpolation": "bilinear"}


@dataclass(frozen=True)
class Preprocessing:
    """A function that says in words what it does."""

    function: Preprocess
    settings: Mapping[str, Any]

    def __call__(self, picture: Image.Image) -> Tensor:
        return self.function(picture)

    def __repr__(self) -> str:
        settings = self.settings
        size, crop = "×".join(map(str, settings["input_size"][1:])), settings["crop_pct"]
        mean, std = ("/".join(f"{value:.3g}" for value in settings[key]) for key in ("mean", "std"))
        squashed = settings.get("crop_mode") == "squash"
        shape = (
            "the whole picture" if squashed and crop == 1 else f"the central {crop:.1%}".replace(".0%", "%")
        )
        return f"{shape} at {size} ({settings['interpolation']}), mean {mean}, std {std}"


def from_settings(settings: Mapping[str, Any]) -> Preprocessing:
    from timm.data import create_transform

    function = create_transform(**settings)
    if settings["input_size"][0] == 1:
        return Preprocessing(lambda picture: function(picture.convert("L")), settings)
    return Preprocessing(function, settings)


def from_torchvision(preset: Any) -> Preprocessing:
    side = preset.crop_size[0]
    settings = {"input_size": (3, side, side), "crop_pct": side / preset.resize_size[0]}
    colours = {"mean": preset.mean, "std": preset.std, "interpolation": preset.interpolation.value}
    return Preprocessing(preset, settings | colours)


def from_hugging_face(processor: Any) -> Preprocess:
    def function(picture: Image.Image) -> Tensor:
        return processor(images=picture, return_tensors="pt")["pixel_values"][0]

    size = dict(processor.size or {})
    shape = tuple(function(Image.new("RGB", (64, 48))).shape)
    resized = size.get("shortest_edge") or size.get("height") or shape[1]
    settings = PLAIN | {
        "input_size": shape,
        "crop_pct": getattr(processor, "crop_pct", None) or min(1.0, shape[1] / resized),
        "crop_mode": "center" if size.get("shortest_edge") else "squash",
        "interpolation": Image.Resampling(processor.resample or 0).name.lower(),
    }
    if processor.do_normalize:
        settings |= {"mean": processor.image_mean, "std": processor.image_std}
    return Preprocessing(function, settings)


def overridden(own: Preprocess | None, text: str) -> Preprocessing:
    """`own` with the settings in `text` changed. With no `own`, pixels start from 0 to 1."""
    text = "".join(text.lower().split())
    settings = dict(own.settings if isinstance(own, Preprocessing) else PLAIN)
    if own is not None and not isinstance(own, Preprocessing) and not ("mean" in text and "std" in text):
        raise ConxpError(
            "The model's own preprocessing is code, so it cannot be changed in part. Give all of it, as in "
            f"{EXAMPLE}."
        )
    for part in filter(None, text.split(",")):
        key, _, value = part.partition("=")
        try:
            settings |= _setting(key, value)
        except ConxpError:
            raise
        except ValueError as error:
            raise ConxpError(
                f"Cannot use {part!r} in the preprocessing. Write it as in {EXAMPLE}."
            ) from error
    if "input_size" not in settings:
        raise ConxpError(f"The preprocessing needs a size, as in {EXAMPLE}.")
    if settings["input_size"][0] == 1:
        settings |= {key: settings[key][:1] for key in ("mean", "std")}
    return from_settings(settings)


def _setting(key: str, value: str) -> dict[str, Any]:
    if key == "interpolation":
        require_choice(key, value, ("bilinear", "bicubic", "nearest", "lanczos"))
        return {key: value}
    if key == "size":  # SIDE, HEIGHTxWIDTH or CHANNELSxHEIGHTxWIDTH
        sides = [int(side) for side in value.split("x")]
        shape = (3, *sides, *sides)[:3] if len(sides) < 3 else tuple(sides)
        if len(shape) == 3 and shape[0] in (1, 3) and all(0 < side <= MAX_SIDE for side in shape):
            return {"input_size": shape}
    elif key == "crop" and value == "none":
        return {"crop_pct": 1.0, "crop_mode": "squash"}
    elif key == "crop" and 0.1 <= float(value) <= 1:
        return {"crop_pct": float(value), "crop_mode": "center"}
    elif key in ("mean", "std"):
        numbers = tuple(map(float, value.split("/")))
        if (
            len(numbers) in (1, 3)
            and all(map(math.isfinite, numbers))
            and (key == "mean" or min(numbers) > 0)
        ):
            return {key: (numbers * 3)[:3]}
    raise ValueError(value)
