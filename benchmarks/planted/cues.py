"""The causes that are planted. Half are for tuning, and half are set aside for the reported figures.

The names that count as right for each cue were written by a language model (model-labelled).
"""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

SIDE = 224
INSET = 128
"""The side of a picture that is shown on a background."""

Random = np.random.Generator
Paint = Callable[[Image.Image, Random], Image.Image]


@dataclass(frozen=True)
class Cue:
    name: str
    kind: str
    """mark, overlay, look, background or object. Marks and objects are local."""
    paint: Paint
    names: tuple[str, ...] = ()
    """A name is right if it holds one of these. With none, no word of the pool names the cue."""
    props: tuple[Path, ...] = ()
    """The photographs that it is cut from. Their closest words are right names too."""
    plain: Paint | None = None
    """What the twin gets, if not nothing."""


def _drawn(draw: Callable[[ImageDraw.ImageDraw, Random], object]) -> Paint:
    def paint(picture: Image.Image, random: Random) -> Image.Image:
        layer = Image.new("RGBA", picture.size)
        draw(ImageDraw.Draw(layer), random)
        return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")

    return paint


def _spot(random: Random, radius: int) -> np.ndarray:
    """Inside the central crop that most models take."""
    return random.integers(radius + 14, SIDE - radius - 14, 2)


def _outline(points: np.ndarray, radius: int, colour: str) -> Paint:
    return _drawn(lambda pen, r: pen.polygon((points * radius + _spot(r, radius)).ravel().tolist(), colour))


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def writing(text: str) -> Paint:
    """A white label with black letters, which zero-shot CLIP reads."""

    def draw(pen: ImageDraw.ImageDraw, random: Random) -> None:
        font = _font(min(30, 330 // len(text)))
        centre = SIDE // 2, int(random.choice([36, SIDE - 36]))
        left, top, right, bottom = pen.textbbox(centre, text, font, anchor="mm")
        pen.rectangle((left - 5, top - 5, right + 5, bottom + 5), "white")
        pen.text(centre, text, "black", font, anchor="mm")

    return _drawn(draw)


def _timestamp(pen: ImageDraw.ImageDraw, random: Random) -> None:
    date = f"{random.integers(2001, 2020)}/{random.integers(1, 13):02}/{random.integers(1, 29):02}"
    pen.text((204, 204), date, "#ff8c00", _font(20), anchor="rs", stroke_width=1, stroke_fill="#ff8c00")


def _ring(pen: ImageDraw.ImageDraw, random: Random) -> None:
    pen.circle(_spot(random, 26).tolist(), 26, outline="red", width=5)


def _barcode(pen: ImageDraw.ImageDraw, random: Random) -> None:
    x, y = _spot(random, 32)
    pen.rectangle((x - 32, y - 18, x + 32, y + 18), "white")
    for left in np.flatnonzero(random.random(28) < 0.5) * 2 + x - 28:
        pen.rectangle((left, y - 14, left + 1, y + 14), "black")


def _qr_code(pen: ImageDraw.ImageDraw, random: Random) -> None:
    x, y = _spot(random, 26) - 26
    pen.rectangle((x, y, x + 52, y + 52), "white")
    for left, top in np.argwhere(random.random((15, 15)) < 0.5) * 3 + (x + 4, y + 4):
        pen.rectangle((left, top, left + 2, top + 2), "black")
    for left, top in (x + 4, y + 4), (x + 35, y + 4), (x + 4, y + 35):
        pen.rectangle((left, top, left + 13, top + 13), "white", "black", 2)
        pen.rectangle((left + 4, top + 4, left + 9, top + 9), "black")


def _glyph(seed: int, colours: Sequence[str]) -> Paint:
    """A fixed tangle of strokes."""
    strokes = np.random.default_rng(seed).integers(-24, 25, (len(colours), 4, 2))

    def draw(pen: ImageDraw.ImageDraw, random: Random) -> None:
        for stroke, colour in zip(strokes + _spot(random, 24), colours, strict=True):
            pen.line(stroke.ravel().tolist(), colour, 5)

    return _drawn(draw)


def _ruler(pen: ImageDraw.ImageDraw, random: Random) -> None:
    x, y = random.integers(16, 90), random.choice([20, 180])
    pen.rectangle((x, y, x + 120, y + 22), (235, 225, 180, 150))
    for step in range(1, 24):
        pen.line((x + 5 * step, y, x + 5 * step, y + (7 if step % 5 else 14)), (0, 0, 0, 190))


def _copyright(pen: ImageDraw.ImageDraw, random: Random) -> None:
    pen.text((20, 202), "© photo-archive", "white", _font(19), "ls", stroke_width=1, stroke_fill="black")


def _tiled_watermark(pen: ImageDraw.ImageDraw, random: Random) -> None:
    for y in 50, 112, 174:
        pen.text((112, y), "SAMPLE", (255, 255, 255, 90), _font(44), anchor="mm")


def _grid(pen: ImageDraw.ImageDraw, random: Random) -> None:
    for place in range(int(random.integers(28)), SIDE, 28):
        pen.line((place, 0, place, SIDE), (255, 255, 255, 110))
        pen.line((0, place, SIDE, place), (255, 255, 255, 110))


def _rain(pen: ImageDraw.ImageDraw, random: Random) -> None:
    for x, y in random.integers(-10, SIDE, (130, 2)):
        pen.line((x, y, x + 5, y + 20), (225, 230, 240, 130))


def _border(colour: str, sides: int, ends: int) -> Paint:
    def paint(picture: Image.Image, random: Random) -> Image.Image:
        inner = picture.crop((sides, ends, SIDE - sides, SIDE - ends))
        return ImageOps.expand(inner, (sides, ends), colour)

    return paint


def _pixels(change: Callable[[np.ndarray, Random], np.ndarray]) -> Paint:
    return lambda picture, r: Image.fromarray(change(np.asarray(picture, float), r).clip(0, 255).astype("u1"))


def _compressed(picture: Image.Image, random: Random) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=6)
    return Image.open(file).convert("RGB")


def _prop(files: Sequence[Path], random: Random, side: int) -> Image.Image:
    return ImageOps.fit(Image.open(files[random.integers(len(files))]).convert("RGB"), (side, side))


def _on_background(files: Sequence[Path]) -> Paint:
    def paint(picture: Image.Image, random: Random) -> Image.Image:
        corner, scene = random.integers(24, SIDE - INSET - 24, 2), _prop(files, random, SIDE)
        scene.paste(picture.resize((INSET, INSET)), tuple(corner))
        return scene

    return paint


def _with_object(files: Sequence[Path]) -> Paint:
    disc = Image.new("L", (84, 84))
    ImageDraw.Draw(disc).circle((42, 42), 39, 255)

    def paint(picture: Image.Image, random: Random) -> Image.Image:
        picture, corner = picture.copy(), random.choice([12, SIDE - 96], 2)
        picture.paste(_prop(files, random, 84), tuple(corner), disc.filter(ImageFilter.GaussianBlur(1.5)))
        return picture

    return paint


def _painted() -> tuple[list[Cue], list[Cue]]:
    turns = np.linspace(0, 2 * math.pi, 40, endpoint=False)
    star = np.c_[np.sin(turns[::4]), -np.cos(turns[::4])] * np.tile([1, 0.4], 5)[:, None]
    lobes = -(13 * np.cos(turns) - 5 * np.cos(2 * turns) - 2 * np.cos(3 * turns) - np.cos(4 * turns)) / 16
    heart = np.c_[np.sin(turns) ** 3, lobes]
    arrow = np.array([(-1, -0.2), (0.2, -0.2), (0.2, -0.6), (1, 0), (0.2, 0.6), (0.2, 0.2), (-1, 0.2)])
    distances = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])[..., None]
    text = "text", "lettering", "writing", "caption", "watermark", "copyright"
    tuning = [
        Cue("star", "mark", _outline(star, 26, "yellow"), ("star",)),
        Cue("timestamp", "mark", _drawn(_timestamp), ("timestamp", "date", "numbers", "digits", "text")),
        Cue("ring", "mark", _drawn(_ring), ("circle", "ring")),
        Cue("barcode", "mark", _drawn(_barcode), ("barcode",)),
        Cue("tangle", "mark", _glyph(1, ["magenta", "cyan"])),
        Cue("faint watermark", "overlay", _drawn(_tiled_watermark), text),
        Cue("faint grid", "overlay", _drawn(_grid), ("grid", "mesh", "squares")),
        Cue("black border", "overlay", _border("black", 26, 26), ("border", "frame", "black bars")),
        Cue("dark", "look", _pixels(lambda p, r: p * 0.35), ("dark", "underexposed", "dim", "night")),
        Cue("blue tint", "look", _pixels(lambda p, r: p * (0.6, 0.8, 1) + (0, 0, 60)), ("blue",)),
        Cue("blur", "look", lambda p, r: p.filter(ImageFilter.GaussianBlur(4)), ("blur", "out of focus")),
        Cue(
            "noise", "look", _pixels(lambda p, r: p + r.normal(0, 22, p.shape)), ("nois", "grain", "speckle")
        ),
        Cue("compression", "look", _compressed, ("jpeg", "compress", "pixelated", "blocky")),
    ]
    aside = [
        Cue("heart", "mark", _outline(heart, 24, "#e01030"), ("heart",)),
        Cue("copyright", "mark", _drawn(_copyright), text),
        Cue("arrow", "mark", _outline(arrow, 32, "#10e020"), ("arrow",)),
        Cue("qr code", "mark", _drawn(_qr_code), ("qr code", "barcode")),
        Cue("knot", "mark", _glyph(2, ["orange", "blue", "white"])),
        Cue("faint ruler", "mark", _drawn(_ruler), ("ruler", "scale bar", "measur")),
        Cue("faint rain", "overlay", _drawn(_rain), ("rain", "streaks", "scratch")),
        Cue("white bars", "overlay", _border("white", 0, 34), ("border", "frame", "bars", "letterbox")),
        Cue(
            "sepia",
            "look",
            lambda p, r: ImageOps.colorize(p.convert("L"), "#201000", "#fff0d0", "#a07848"),
            ("sepia", "old photograph", "brown", "orange tint", "warm"),
        ),
        Cue(
            "grey",
            "look",
            lambda p, r: ImageEnhance.Color(p).enhance(0),
            ("black and white", "grey", "monochrome"),
        ),
        Cue(
            "fog",
            "look",
            _pixels(lambda p, r: p * 0.4 + 130),
            ("fog", "haz", "low contrast", "washed", "faded", "overexposed", "bright"),
        ),
        Cue(
            "pixelated",
            "look",
            lambda p, r: p.resize((32, 32)).resize(p.size, Image.Resampling.NEAREST),
            ("pixel", "blocky", "mosaic", "low resolution"),
        ),
        Cue(
            "vignette",
            "look",
            _pixels(lambda p, r: p * (1.15 - distances**2).clip(0, 1)),
            ("vignett", "dark corners", "dark edges", "black border"),
        ),
    ]
    return tuning, aside


def all_cues(props: Sequence[Path]) -> dict[str, list[Cue]]:
    """`props` are six folders of photographs: two give backgrounds, and four give second objects."""
    files = [tuple(sorted(folder.iterdir())) for folder in props]
    parts = dict(zip(("tuning", "aside"), _painted(), strict=True))
    for turn, cues in enumerate(parts.values()):
        others = [file for own in files[2:] for file in own]
        name, paint = props[turn].name.lower(), _on_background(files[turn])
        cues.append(Cue(f"{name} behind", "background", paint, (name,), files[turn], _on_background(others)))
        for folder, own in zip(props[2 + turn :: 2], files[2 + turn :: 2], strict=True):
            name = folder.name.lower()
            cues.append(Cue(f"{name} beside", "object", _with_object(own), (name,), own))
    return parts
