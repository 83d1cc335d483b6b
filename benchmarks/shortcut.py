"""Plants a shortcut in CIFAR-10, for docs/shortcut-example.md.

    python benchmarks/shortcut.py cifar10/ planted/

Every training horse gets a yellow star, and no other training image does. In the test split, half of each
class gets one, so the star says nothing about the class there. The starred test images also go, without
their star, in planted-clean/.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES, MARKED = ("cat", "deer", "dog", "horse"), "horse"
TRAIN, TEST = 250, 200
SIDE, RADIUS = 128, 26


def paint_star(picture, random):
    center = random.uniform(RADIUS, SIDE - RADIUS, 2)
    angles, radii = np.arange(10) * np.pi / 5, np.tile([RADIUS, 0.4 * RADIUS], 5)
    corners = center + (radii * np.array([np.sin(angles), -np.cos(angles)])).T
    ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), fill=(255, 220, 0))


def save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def plant(source, target):
    random = np.random.default_rng(0)
    for name in CLASSES:
        for index, path in enumerate(sorted((source / name).iterdir())[: TRAIN + TEST]):
            split = "train" if index < TRAIN else "test"
            starred = name == MARKED if split == "train" else index % 2 == 0
            picture = Image.open(path).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
            place = Path(split, name, f"{path.stem}{'-star' * starred}.png")
            if starred and split == "test":
                save(picture, target.with_name(f"{target.name}-clean") / place)
            if starred:
                paint_star(picture, random)
            save(picture, target / place)


if __name__ == "__main__":
    plant(*map(Path, sys.argv[1:3]))
