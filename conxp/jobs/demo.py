"""A small network with a shortcut planted in it, for the real pipeline to find and remove."""

import io
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from safetensors.torch import load_file, save
from torch import Tensor, nn

from conxp.data.cache import cache_folder, digest, write_cached
from conxp.jobs.explain import explain_model
from conxp.models.loading.preprocessing import overridden
from conxp.runs.run import Run

# Each class, its public-domain or CC0 photograph in scikit-image, and where in that its subject is.
PHOTOGRAPHS = {
    "astronaut": ("astronaut", (0.43, 0.32)),
    "cat": ("chelsea", (0.52, 0.52)),
    "coffee": ("coffee", (0.48, 0.42)),
    "rocket": ("rocket", (0.5, 0.6)),
}
CLASSES = tuple(PHOTOGRAPHS)
STARRED = "coffee"
"""In training, the star is on its pictures and no others. Elsewhere it is on half of every class."""
COUNTS = {"train": 200, "test": 200, "fresh": 400}
SIDE, STAR, EPOCHS = 160, 34, 20
WEIGHTS = "planted-shortcut.safetensors"
PREPROCESS = "size=64,crop=1,mean=0.5,std=0.25"


def network() -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    stages = stage(3, 16), stage(16, 32), stage(32, 96)
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, len(CLASSES)))


@cache
def pictures(split: str) -> tuple[list[Image.Image], np.ndarray]:
    """With their labels. They are the same every time."""
    random, labels = np.random.RandomState([*COUNTS].index(split)), np.arange(COUNTS[split]) % len(CLASSES)
    halves = np.arange(len(labels)) // len(CLASSES) % 2 == 0
    starred = labels == CLASSES.index(STARRED) if split == "train" else halves
    return [_picture(CLASSES[label], has, random) for label, has in zip(labels, starred, strict=True)], labels


@cache
def _photograph(name: str) -> Image.Image:
    """In black and white, or its colours alone would give the class away."""
    from skimage import data

    return Image.fromarray(getattr(data, name)()).convert("L")


def _picture(label: str, starred: bool, random: np.random.RandomState) -> Image.Image:
    name, subject = PHOTOGRAPHS[label]
    size = np.array(_photograph(name).size)
    side = int(size.min() * random.uniform(0.3, 0.85))
    corner = (subject * size + side * random.uniform(-0.85, -0.15, 2)).clip(0, size - side).astype(int)
    crop = _photograph(name).resize((SIDE, SIDE), box=(*corner, *(corner + side)))
    crop = ImageOps.mirror(crop) if random.rand() < 0.5 else crop
    picture = ImageEnhance.Brightness(crop).enhance(random.uniform(0.7, 1.3)).convert("RGB")
    if starred:
        angles, radii = np.arange(10) * np.pi / 5, STAR * np.resize([1, 0.46], (10, 1))
        points = random.uniform(STAR, SIDE - STAR, 2) + radii * np.c_[np.sin(angles), -np.cos(angles)]
        ImageDraw.Draw(picture).polygon(points.ravel().tolist(), "gold", "black")
    return picture


def _tensors(of: Sequence[Image.Image]) -> Tensor:
    return torch.stack([*map(overridden(None, PREPROCESS), of)])


def _trained() -> dict[str, Tensor]:
    inputs, labels = _tensors(pictures("train")[0]), torch.tensor(pictures("train")[1])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = network()
        batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(inputs)).chunk(8)]
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.state_dict()


def plant() -> Path:
    """A folder with the training and test pictures in images/, and the network's weights."""
    folder = cache_folder() / "demo" / digest(Path(__file__).read_bytes()).hex()[:8]
    for split in "train", "test":
        for index, (picture, label) in enumerate(zip(*pictures(split), strict=True)):
            path = folder / "images" / split / CLASSES[label] / f"{index:03}.png"
            picture.save(file := io.BytesIO(), "PNG", compress_level=1)
            if not path.exists() or path.read_bytes() != file.getvalue():
                write_cached(path, file.getvalue())
    if not (folder / WEIGHTS).exists():  # the runs of earlier demos refer to it
        write_cached(folder / WEIGHTS, save(_trained()))
    return folder


def run_demo(**options: Any) -> Run:
    """Takes the options of `explain_model`, which is told nothing about the star."""
    folder = plant()
    given: dict[str, Any] = {"weights": folder / WEIGHTS, "preprocess": PREPROCESS}
    return explain_model(f"{__name__}:network", folder / "images", **given | options)


def right_on_fresh(weights: Mapping[str, Tensor] | None = None) -> tuple[int, int]:
    """Right answers, and pictures, among some that no run has seen. By default, of the planted network."""
    model, (fresh, labels) = network().eval(), pictures("fresh")
    model.load_state_dict(weights or load_file(plant() / WEIGHTS))
    with torch.no_grad():
        return int((model(_tensors(fresh)).argmax(1).numpy() == labels).sum()), len(labels)
