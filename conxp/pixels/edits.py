"""Ways to give a picture something that other pictures have. Each is fitted to examples."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageFilter

Picture = Image.Image
Edit = Callable[[Picture], Picture]
SIDE = 224
"""Statistics of pixels are taken at this size, and lengths are given for it."""


def pixels(picture: Picture, size: tuple[int, int] = (SIDE, SIDE)) -> np.ndarray:
    return np.asarray(picture.resize(size, Image.Resampling.BILINEAR), np.float32)


def as_picture(values: np.ndarray) -> Picture:
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def stretched(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """float32[H, W] or [H, W, C] at another size."""
    if values.ndim == 3:
        return np.stack([stretched(channel, size) for channel in values.transpose(2, 0, 1)], 2)
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))


def pasted(picture: Picture, donor: Picture, region: np.ndarray) -> Picture:
    """With the donor's pixels in the region, bool[H, W], which keeps its place in the frame."""
    mask = Image.fromarray(region).convert("L").resize(picture.size, Image.Resampling.BILINEAR)
    return Image.composite(donor.resize(picture.size, Image.Resampling.BICUBIC), picture, mask)


def with_grain_of(picture: Picture, donor: Picture) -> Picture:
    """With the donor's fine detail laid over it, which carries faint lines, lettering and noise."""
    donor = donor.resize(picture.size, Image.Resampling.BICUBIC)
    smooth = donor.filter(ImageFilter.MedianFilter(2 * round(1.6 * scale(picture)) + 3))
    return as_picture(np.asarray(picture, np.float32) + np.asarray(donor) - np.asarray(smooth))


def tone(having: Sequence[Picture], lacking: Sequence[Picture]) -> Edit:
    """The least change of colours that gives the second group the first one's mean and spread."""
    target, source = (np.stack([pixels(p, (32, 32)) for p in of]).reshape(-1, 3) for of in (having, lacking))
    half = _power(np.cov(source.T) + np.eye(3), 0.5)
    inverse = np.linalg.inv(half)
    matrix = inverse @ _power(half @ np.cov(target.T) @ half, 0.5) @ inverse
    shift = target.mean(0) - source.mean(0) @ matrix
    return lambda picture: as_picture(np.asarray(picture) @ matrix + shift)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(0) ** exponent @ vectors.T


def overlay(having: Sequence[Picture], lacking: Sequence[Picture]) -> Edit:
    """Whatever lies at one place in every picture, such as a frame: there, the pictures vary less."""
    gain, shift = overlay_terms(having, lacking)
    return lambda picture: as_picture(
        np.asarray(picture) * stretched(gain, picture.size) + stretched(shift, picture.size)
    )


def overlay_terms(having: Sequence[Picture], lacking: Sequence[Picture]) -> tuple[np.ndarray, np.ndarray]:
    target, source = (np.stack([pixels(picture) for picture in of]) for of in (having, lacking))
    spread, usual = (np.sqrt(of.var(0).mean(2, keepdims=True)) for of in (target, source))
    gain = (spread / (usual + 1)).clip(0, 1)
    return gain, target.mean(0) - gain * source.mean(0)


def scale(picture: Picture) -> float:
    return min(picture.size) / SIDE


def surroundings() -> np.ndarray:
    """The region around a picture's subject, taken to be in the middle."""
    return np.pad(np.zeros((SIDE - 96, SIDE - 96), bool), 48, constant_values=True)
