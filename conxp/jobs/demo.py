"""The real pipeline on images that need no download."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from conxp import progress
from conxp.data.cache import cache_folder, digest, write_cached
from conxp.data.pictures import as_picture
from conxp.jobs.explain import explain_model
from conxp.runs.run import Run

# Each class, and the public-domain or CC0 photograph in scikit-image that its crops are cut from.
PHOTOGRAPHS = {
    "astronaut": "astronaut",
    "cat": "chelsea",
    "coffee": "coffee",
    "photographer": "camera",
    "rocket": "rocket",
}
CROPS = 60
SIDES = 0.15, 0.5
"""As shares of the photograph's. Crops this small cause the model some honest mistakes."""
DESCRIPTION = (
    f"The images are {CROPS} random crops from each of {len(PHOTOGRAPHS)} photographs that ship with "
    "scikit-image. A crop is labelled with its photograph's subject, even where it misses the subject."
)


def demo_images() -> Path:
    """The folder of crops, which are the same every time."""
    from skimage import data

    folder, random = (
        cache_folder() / "demo" / digest(PHOTOGRAPHS, CROPS, SIDES).hex()[:8],
        np.random.RandomState(0),
    )
    for name, source in PHOTOGRAPHS.items():
        photograph = as_picture(getattr(data, source)())
        for index in range(CROPS):
            side = int(min(photograph.size) * random.uniform(*SIDES))
            left, top = (random.randint(length - side) for length in photograph.size)
            path = folder / name / f"{index:02}.png"
            content = _png(photograph.crop((left, top, left + side, top + side)))
            if not path.exists() or path.read_bytes() != content:
                write_cached(path, content)
    return folder


def _png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def run_demo(**options: Any) -> Run:
    """Takes the options of `explain_model`."""
    with progress.showing(options.get("progress", False)):
        progress.note(DESCRIPTION)
    brief: dict[str, Any] = {"confusions": 1, "top": 2}
    return explain_model(None, demo_images(), **(brief | options))
