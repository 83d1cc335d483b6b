"""Where in a picture the model's own features show a concept."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from conxp.models.encoders import Preprocess

KEPT = 48, 400
"""How many patches with the concept, and without it, are kept to find it in other pictures."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of a picture's width and height."""


@dataclass(frozen=True, eq=False)
class Finder:
    """A patch shows the concept as far as it is closer to patches that do than to patches that do not."""

    center: np.ndarray
    showing: np.ndarray
    others: np.ndarray

    def __call__(self, patches: np.ndarray) -> np.ndarray:
        """[..., h, w, C] to [..., h, w]."""
        units = _units(patches - self.center)
        nearest = [
            np.sort(units @ of.T.astype(np.float32))[..., -3:].mean(-1) for of in (self.showing, self.others)
        ]
        return nearest[0] - nearest[1]


def _units(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def contrast(having: np.ndarray, lacking: np.ndarray) -> np.ndarray:
    """From the patches [pictures, h, w, C] of two groups, a score for each of the first's.

    A patch scores if most other pictures of its group hold one like it, and hardly any of the second does.
    Gradients would be simpler, but on DINOv2 they find a planted mark no more often than chance.
    """
    center, (count, height, width, channels) = lacking.mean((0, 1, 2)), having.shape
    ours, theirs = (_units(of - center).reshape(len(of), -1, channels) for of in (having, lacking))
    columns = np.ascontiguousarray(ours.reshape(-1, channels).T)
    inside, outside = (
        np.stack([(picture @ columns).max(0) for picture in of], 1).reshape(count, height * width, -1)
        for of in (ours, theirs)
    )
    inside = np.stack([np.median(np.delete(own, i, 1), 1) for i, own in enumerate(inside)])
    return (inside - np.quantile(outside, 0.85, 2)).reshape(count, height, width)


def fit_finder(having: np.ndarray, lacking: np.ndarray, scores: np.ndarray) -> Finder:
    center, random = lacking.mean((0, 1, 2)), np.random.default_rng(0)
    best = scores >= 0.7 * scores.max((1, 2), keepdims=True)
    showing, others = having[best], lacking.reshape(-1, lacking.shape[-1])
    kept = (
        _units(random.permutation(of)[:most] - center)
        for of, most in zip((showing, others), KEPT, strict=True)
    )
    return Finder(center, *(of.astype(np.float16) for of in kept))


def seen_part(prepare: Preprocess, size: tuple[int, int]) -> Box:
    """What the model gets of a picture of this size, found by sending ramps through its preprocessing."""

    def through(card: np.ndarray) -> np.ndarray:
        picture = Image.fromarray(np.broadcast_to(card, size[::-1]).round().astype(np.uint8)).convert("RGB")
        values = np.asarray(prepare(picture).float())
        return values.mean(int(np.argmin(values.shape))) if values.ndim == 3 else values

    black = through(np.zeros(1))
    span = through(np.full(1, 255)) - black
    if span.ndim != 2 or not span.any():  # it flattens the picture, or standardises each on its own
        return 0, 0, 1, 1
    ends = []
    for axis, length in enumerate(size):
        ramp = 255 * (np.arange(length) + 0.5) / length
        line = (slice(None), span.shape[1] // 2) if axis else (span.shape[0] // 2, slice(None))
        read, whole = (through(ramp[:, None] if axis else ramp) - black)[line], span[line]
        inside = np.flatnonzero(abs(whole) > 0.99 * abs(span).max())  # not padding
        if len(inside) < 2:
            return 0, 0, 1, 1
        slope, start = np.polyfit((inside + 0.5) / len(whole), read[inside] / whole[inside], 1)
        ends.append((float(start), float(start + slope)))
    return ends[0][0], ends[1][0], ends[0][1], ends[1][1]


def over_picture(grid: np.ndarray, part: Box, size: tuple[int, int]) -> np.ndarray:
    """float32[H, W] from 0 up: a map of the part that the model sees, laid over the whole picture."""
    # The margin keeps a peak in an edge cell at that cell's middle.
    padded = Image.fromarray(np.pad(grid.clip(0), 1).astype(np.float32))
    (height, width), (left, top, right, bottom) = grid.shape, part
    across, down = width / (right - left), height / (bottom - top)
    terms = across / size[0], 0, 1 - left * across, 0, down / size[1], 1 - top * down
    return np.asarray(padded.transform(size, Image.Transform.AFFINE, terms, Image.Resampling.BICUBIC)).clip(0)
