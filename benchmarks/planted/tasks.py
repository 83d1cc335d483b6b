"""Four classes of real images, each of which can be rendered with any cues or with none."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .cues import SIDE, Cue


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    classes: tuple[str, ...]
    files: tuple[Path, ...]
    labels: np.ndarray
    splits: np.ndarray
    """train, test, or fresh: images that conxp never sees, on which a fix is judged."""
    zoom: float
    """The share of a side that is kept. A pretrained model finds whole photographs too easy to need a cue."""

    def picture(self, row: int, cues: Sequence[Cue] = (), has: Sequence[bool] = ()) -> Image.Image:
        """An image and its twin differ in the cue alone: the crop and the cue's draws depend on the row."""
        picture = Image.open(self.files[row]).convert("RGB")
        side = round(min(picture.size) * self.zoom)
        left, top = (
            np.random.default_rng(row).uniform(0.2, 0.8, 2) * (np.array(picture.size) - side)
        ).round()
        picture = ImageOps.fit(picture.crop((left, top, left + side, top + side)), (SIDE, SIDE))
        for cue, present in zip(cues, has, strict=True):
            if paint := cue.paint if present else cue.plain:
                picture = paint(picture, np.random.default_rng([row, zlib.crc32(cue.name.encode())]))
        return picture


def read_task(folder: Path, classes: Sequence[str], sizes: Sequence[int], zoom: float) -> Task:
    """`sizes`: the train, test and fresh images of each class."""
    files = [sorted((folder / name).iterdir())[: sum(sizes)] for name in classes]
    if short := [name for name, own in zip(classes, files, strict=True) if len(own) < sum(sizes)]:
        raise SystemExit(f"{folder / short[0]} has fewer than {sum(sizes)} images. Give smaller --sizes.")
    splits = np.random.default_rng(0).permutation(np.repeat(["train", "test", "fresh"], sizes))
    labels = np.repeat(np.arange(len(classes)), sum(sizes))
    flat = tuple(file for own in files for file in own)
    return Task(
        f"{folder.name} {zoom} {sizes[0]}", tuple(classes), flat, labels, np.tile(splits, len(classes)), zoom
    )
