"""Ways to give a picture something that other pictures have. Each is fitted to examples."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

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


def grain(donor: Picture) -> Edit:
    """Lays the donor's fine detail over a picture, which carries faint lines, lettering and noise."""
    small = donor.resize([round(side / max(scale(donor), 1)) for side in donor.size])  # a median is slow
    smooth = small.filter(ImageFilter.MedianFilter(2 * round(1.6 * scale(small)) + 3))

    def laid_over(picture: Picture) -> Picture:
        whole, coarse = (np.asarray(of.resize(picture.size), np.float32) for of in (donor, smooth))
        return as_picture(np.asarray(picture) + whole - coarse)

    return laid_over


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
    (target, spread), (source, usual) = map(_mean_and_spread, (having, lacking))
    gain = (spread / (usual + 1)).clip(0, 1)
    return gain, target - gain * source


def _mean_and_spread(pictures: Sequence[Picture]) -> tuple[np.ndarray, np.ndarray]:
    """At each place: float32[H, W, 3] and [H, W, 1]."""
    mean, square = np.zeros((2, SIDE, SIDE, 3), np.float32)
    for values in map(pixels, pictures):
        mean += values
        square += values * values
    mean /= len(pictures)
    return mean, np.sqrt((square / len(pictures) - mean * mean).clip(0).mean(2, keepdims=True))


def written(text: str) -> Picture:
    """In black on white."""
    picture, font = (
        Image.new("RGB", (SIDE, SIDE), "white"),
        ImageFont.load_default(min(40, 400 // len(text) + 1)),
    )
    ImageDraw.Draw(picture).text((SIDE / 2, SIDE / 2), text, "black", font, anchor="mm")
    return picture


def scale(picture: Picture) -> float:
    return min(picture.size) / SIDE


def surroundings() -> np.ndarray:
    """The region around a picture's subject, taken to be in the middle."""
    return np.pad(np.zeros((SIDE - 96, SIDE - 96), bool), 48, constant_values=True)
