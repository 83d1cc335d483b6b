"""Plain looks of a whole picture, measured from its pixels: how to apply each, and what to call it."""

import colorsys
import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageFilter

from conxp.pixels.edits import SIDE, Edit, Picture, as_picture, overlay_terms, pixels, scale, stretched

HUES = {
    0: "red",
    28: "orange",
    55: "yellow",
    120: "green",
    185: "blue",
    230: "blue",
    275: "purple",
    320: "pink",
}


def _blurred(radius: float) -> Edit:
    return lambda picture: picture.filter(ImageFilter.GaussianBlur(radius * scale(picture)))


def _noisy(spread: float) -> Edit:
    def edit(picture: Picture) -> Picture:
        side = min(*picture.size, 2 * SIDE)
        noise = np.random.default_rng(0).normal(0, spread, (side, side, 3))
        return as_picture(np.asarray(picture) + stretched(noise, picture.size))

    return edit


def _coarse(cells: int, enlarging: Image.Resampling = Image.Resampling.NEAREST) -> Edit:
    return lambda picture: picture.resize((cells, cells)).resize(picture.size, enlarging)


def _compressed(quality: int) -> Edit:
    def edit(picture: Picture) -> Picture:
        picture.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file).convert("RGB")

    return edit


saved_again = _compressed(90)


def _sharpened(picture: Picture) -> Picture:
    return picture.filter(ImageFilter.UnsharpMask(2 * scale(picture), 300, 0))


DEGRADATIONS: dict[str, list[Edit]] = {
    "blurry": [_blurred(radius) for radius in (1, 1.7, 2.6, 4, 6, 9)],
    "noisy image": [_noisy(spread) for spread in (5, 9, 15, 24, 38)],
    "pixelated": [_coarse(cells) for cells in (74, 56, 40, 28, 20, 14)],
    "JPEG artefacts": [_compressed(quality) for quality in (25, 12, 6, 3)],
    "oversharpened": [_sharpened],
}
"""Looks that no statistic of colour carries, each at a few strengths."""


def measures(pictures: Sequence[Picture]) -> np.ndarray:
    """[N, 10]: brightness, contrast, colourfulness, two casts, detail at three scales, flatness, blocks."""
    rows = []
    for picture in pictures:
        red, green, blue = map(pixels, picture.split())
        grey, casts = (red + green + blue) / 3, np.stack([red - green, (red + green) / 2 - blue])
        detail = [abs(grey[:, 2 * k :] - 2 * grey[:, k:-k] + grey[:, : -2 * k]).mean() for k in (1, 3, 8)]
        steps = abs(np.diff(np.asarray(picture.convert("L"), np.int16))).mean(0) + 0.01
        blocks = np.log(steps[7::8].mean() / steps.mean()) if len(steps) > 8 else 0
        flat = (abs(np.diff(grey, axis=1)) < 0.3).mean()
        logs = np.log(np.array([grey.std(), casts.std((1, 2)).mean(), *detail]) + 0.5)
        rows.append([grey.mean(), *logs[:2], *casts.mean((1, 2)), *logs[2:], flat, blocks])
    return np.array(rows)


def accounts_for(change: Callable[[], np.ndarray], having: np.ndarray, lacking: np.ndarray) -> float:
    """The share of the difference between two groups' measures that a change in them makes up."""
    spread = np.sqrt((having.var(0) + lacking.var(0)) / 2) + 1e-3
    wanted = (having.mean(0) - lacking.mean(0)) / spread
    if abs(wanted).max() < 0.8:  # they hardly differ
        return 0.0
    return float(1 - np.sum((wanted - change() / spread) ** 2) / np.sum(wanted**2))


def name_tone(having: np.ndarray, lacking: np.ndarray) -> tuple[str, ...]:
    """From the measures of two groups."""
    brighter, contrast, colour = (having.mean(0) - lacking.mean(0))[:3]
    exposure = having[:, 0].mean() / (lacking[:, 0].mean() + 1)
    # A darker or paler picture loses some of the cast that it had, which is no tint.
    own = having[:, 3:5].mean(0)
    cast = own - np.exp(min(colour, 0)) * lacking[:, 3:5].mean(0)
    if colour - contrast < -1 and np.hypot(*own) < 5:
        return "black and white", "greyscale"
    if np.hypot(*cast) > 14:
        tint = _hue(cast[0] / 2 + cast[1] / 3, -cast[0] / 2 + cast[1] / 3, -2 * cast[1] / 3)
        return ("sepia",) * bool(tint in ("orange", "yellow") and colour < -0.4) + (f"{tint} tint",)
    if exposure < 0.75:
        return "dark image", "underexposed"
    if contrast < -0.35:
        return ("low contrast", "haze") if brighter > 15 else ("low contrast",)
    if exposure > 1.25:
        return "overexposed", "bright image"
    if abs(colour) > 0.35:
        return ("oversaturated",) if colour > 0 else ("washed-out colours",)
    return ("high contrast",) * bool(contrast > 0.2)


def _hue(*colour: float) -> str:
    degrees = 360 * colorsys.rgb_to_hsv(*(np.array(colour) - min(colour)))[0]
    return HUES[min(HUES, key=lambda hue: abs((hue - degrees + 180) % 360 - 180))]


def name_frame(having: Sequence[Picture], lacking: Sequence[Picture]) -> tuple[str, ...]:
    """Where the edges of the pictures are all alike, and their middles are not."""
    gain, shift = overlay_terms(having, lacking)
    fixed, edge = gain[..., 0] < 0.2, SIDE // 40
    sides = [fixed[:edge], fixed[-edge:], fixed[:, :edge], fixed[:, -edge:]]
    covered = [bool(side.mean() > 0.9) for side in sides]
    corners = np.ix_(*[np.r_[:16, -16:0]] * 2)
    if gain[80:-80, 80:-80].mean() < 0.6:
        return ()
    if gain[corners].mean() < 0.5 and shift[corners].mean() < 30 and (abs(gain - 0.5) < 0.25).mean() > 0.2:
        return "vignette", "dark corners"
    if not any(covered):
        return ()
    colour = shift[fixed].mean(0)
    shade = _hue(*colour) if np.ptp(colour) > 50 else ("black", "grey", "white")[int(colour.mean() // 86)]
    bars = ("letterbox bars",) * (sum(covered) == 2 and covered[0] == covered[1])
    return (f"{shade} border", *bars) if sum(covered) > 1 else (f"{shade} bar",)
