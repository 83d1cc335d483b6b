"""How a model turns a picture into a tensor: its own way, with whatever the user overrides."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from conxp.errors import ConxpError, require_choice
from conxp.models.encoders import Preprocess

MAX_SIDE = 4096
EXAMPLE = "size=64,crop=1,mean=0.5,std=0.25/0.25/0.3,interpolation=bilinear"
# The settings are those of timm's `create_transform`, and `bgr` for channels in reverse.
PLAIN: dict[str, Any] = {"mean": (0.0,) * 3, "std": (1.0,) * 3, "crop_pct": 1.0, "interpolation": "bilinear"}
RECORDED = dict.fromkeys(("val_crop_size", "img_size", "input_size"), "size")
RECORDED |= {name: name for name in ("mean", "std", "interpolation")}
TRAINERS_OWN = {"crop_pct", "train_interpolation", "val_crop_size"}


@dataclass(frozen=True)
class Preprocessing:
    """A function that says in words what it does."""

    function: Preprocess
    settings: Mapping[str, Any]

    def __call__(self, picture: Image.Image) -> Tensor:
        return self.function(picture)

    def changed(self, changes: Mapping[str, Any]) -> Preprocessing:
        return from_settings({**self.settings, **changes})

    def __repr__(self) -> str:
        settings = self.settings
        size, crop = "×".join(map(str, settings["input_size"][1:])), settings["crop_pct"]
        mean, std = ("/".join(f"{value:.3g}" for value in settings[key]) for key in ("mean", "std"))
        squashed = settings.get("crop_mode") == "squash"
        shape = (
            "the whole picture" if squashed and crop == 1 else f"the central {crop:.1%}".replace(".0%", "%")
        )
        shape += " of each side" * (squashed and crop != 1)
        order = ", as BGR" * settings.get("bgr", False)
        return f"{shape} at {size} ({settings['interpolation']}){order}, mean {mean}, std {std}"


def from_settings(settings: Mapping[str, Any]) -> Preprocessing:
    from timm.data import create_transform

    if grey := settings["input_size"][0] == 1:
        settings = {**settings, "mean": settings["mean"][:1], "std": settings["std"][:1]}
    function = create_transform(**{key: value for key, value in settings.items() if key != "bgr"})
    if grey:
        return Preprocessing(lambda picture: function(picture.convert("L")), settings)
    if settings.get("bgr"):
        return Preprocessing(lambda picture: function(Image.merge("RGB", picture.split()[::-1])), settings)
    return Preprocessing(function, settings)


def from_torchvision(preset: Any) -> Preprocessing:
    side = preset.crop_size[0]
    settings = {"input_size": (3, side, side), "crop_pct": side / preset.resize_size[0]}
    colours = {"mean": preset.mean, "std": preset.std, "interpolation": preset.interpolation.value}
    return Preprocessing(preset, settings | colours)


def from_open_clip(function: Preprocess, config: Mapping[str, Any]) -> Preprocessing:
    modes = {"shortest": "center", "squash": "squash", "longest": "border"}
    settings = {key: config[key] for key in ("mean", "std", "interpolation")}
    settings |= {"input_size": _shape(config["size"]), "crop_mode": modes[config["resize_mode"]]}
    return Preprocessing(function, PLAIN | settings)


def recorded(arguments: Mapping[str, Any], by_timm: bool) -> dict[str, Any]:
    """The settings among the arguments of a training script: timm's, its many forks', or torchvision's.

    Another script may mean anything by `std` or `input_size`, unless it has both colours for each channel.
    """
    colours = {k: v for k in ("mean", "std") if isinstance(v := arguments.get(k), list | tuple | np.ndarray)}
    for_each_channel = [np.size(values) for values in colours.values()] == [3, 3]
    if not (by_timm or for_each_channel or arguments.keys() & TRAINERS_OWN):
        return {}
    arguments = {**arguments, "mean": "", "std": "", **colours}  # a bare number is some noise's
    settings: dict[str, Any] = {}
    for name, key in RECORDED.items():
        with suppress(ValueError):  # unset, or the script means something else by it
            values = map(str, np.ravel(arguments.get(name, "")))
            settings |= _setting(key, ("x" if key == "size" else "/").join(values))
    if "input_size" in settings and arguments.get("in_chans") == 1:
        settings["input_size"] = (1, *settings["input_size"][1:])
    if min(settings.get("std", [0])) > 2:  # for pixels from 0 to 255
        settings |= {key: tuple(x / 255 for x in settings[key]) for key in {"mean", "std"} & {*settings}}
    if all(isinstance(arguments.get(name), int) for name in ("val_crop_size", "val_resize_size")):
        settings["crop_pct"] = arguments["val_crop_size"] / arguments["val_resize_size"]
    kinds = {"crop_pct": float, "crop_mode": str}
    return settings | {k: arguments[k] for k, kind in kinds.items() if isinstance(arguments.get(k), kind)}


def _shape(size: Any) -> tuple[int, ...]:
    """From SIDE, (HEIGHT, WIDTH) or (CHANNELS, HEIGHT, WIDTH)."""
    sides = [int(side) for side in np.ravel(size)]
    return (3, *sides, *sides)[:3] if len(sides) < 3 else tuple(sides)


def overridden(own: Preprocess | None, text: str) -> Preprocessing:
    """`own` with the settings in `text` changed. With no `own`, pixels start from 0 to 1."""
    text = "".join(text.lower().split())
    changes: dict[str, Any] = {}
    if own is not None and not isinstance(own, Preprocessing) and not ("mean" in text and "std" in text):
        raise ConxpError(
            "The model's own preprocessing is code, so it cannot be changed in part. Give all of it, as in "
            f"{EXAMPLE}."
        )
    for part in filter(None, text.split(",")):
        key, _, value = part.partition("=")
        try:
            changes |= _setting(key, value)
        except ConxpError:
            raise
        except ValueError as error:
            raise ConxpError(
                f"Cannot use {part!r} in the preprocessing. Write it as in {EXAMPLE}."
            ) from error
    if isinstance(own, Preprocessing):
        return own.changed(changes)
    if "input_size" not in changes:
        raise ConxpError(f"The preprocessing needs a size, as in {EXAMPLE}.")
    return from_settings(PLAIN | changes)


def _setting(key: str, value: str) -> dict[str, Any]:
    if key == "interpolation":
        require_choice(key, value, ("bilinear", "bicubic", "nearest", "lanczos"))
        return {key: value}
    if key == "size":  # SIDE, HEIGHTxWIDTH or CHANNELSxHEIGHTxWIDTH
        shape = _shape(value.split("x"))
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
