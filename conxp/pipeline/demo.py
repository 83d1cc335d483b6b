"""The real pipeline on images that need no download."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from conxp.pipeline.explain import explain_model
from conxp.pipeline.run import Run
from conxp.vision import progress
from conxp.vision.cache import cache_folder, write_cached
from conxp.vision.pictures import as_picture

# Each class, and the public-domain or CC0 photograph in scikit-image that its crops are cut from.
PHOTOGRAPHS = {
    "astronaut": "astronaut",
    "cat": "chelsea",
    "coffee": "coffee",
    "coins": "coins",
    "photographer": "camera",
    "rocket": "rocket",
}
CROPS = 40
DESCRIPTION = (
    f"The images are {CROPS} random crops from each of {len(PHOTOGRAPHS)} photographs that ship with "
    "scikit-image. A crop is labelled with its photograph's subject, even where it misses the subject."
)


def demo_images() -> Path:
    """The folder of crops, which are the same every time."""
    from skimage import data

    folder, random = cache_folder() / "demo-1", np.random.RandomState(0)
    for name, source in PHOTOGRAPHS.items():
        photograph = as_picture(getattr(data, source)())
        for index in range(CROPS):
            side = int(min(photograph.size) * random.uniform(0.3, 0.8))
            left, top = (random.randint(length - side) for length in photograph.size)
            if not (path := folder / name / f"{index:02}.png").exists():
                write_cached(path, _png(photograph.crop((left, top, left + side, top + side))))
    return folder


def _png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def run_demo(**options: Any) -> Run:
    """Takes the options of `explain_model`."""
    with progress.showing(options.get("progress", False)):
        progress.note(DESCRIPTION)
    return explain_model(None, demo_images(), **({"confusions": 2, "top": 3} | options))
