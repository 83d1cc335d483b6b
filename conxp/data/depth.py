"""One scale for all the deep images of a set: a dark picture alone does not show its depth."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from conxp import progress
from conxp.data.cache import VectorCache
from conxp.data.images import ImageSet, depth_of
from conxp.data.pictures import TYPES_WHITES, UnreadableImage, deep_values, scaled_key, white_for
from conxp.errors import ConxpError


def on_one_scale(images: ImageSet, deep: Collection[bytes], white: float | None) -> ImageSet:
    """`deep` are the keys of the deep images, and `white` is that of the run that they join, if any."""
    rows = {key: row for row, key in enumerate(images.keys) if key in deep}
    if not rows:
        return replace(images, white=None if images.form or images.transform else white)
    with VectorCache("peaks", "2", list(rows)) as cache, progress.bar("Judging depth", len(rows)) as advance:
        for key, row in rows.items():
            if key not in cache.vectors:
                with suppress(UnreadableImage):  # it is skipped when it is embedded
                    cache.add([key], _peaks(deep_values(images.item(row)))[None])
            advance(1)
    own = _white(np.array([*cache.vectors.values()] or [np.zeros(2)]), by_type=white == 0)
    if (white and own > white) or (white == 0 and own not in TYPES_WHITES):
        raise ConxpError(
            f"These images hold {depth_of(own)}, and the run was made at another scale. Make a new "
            "run with them among its images."
        )
    white = white or own
    keys = tuple(scaled_key(key, white) if key in deep else key for key in images.keys)
    images = replace(images, keys=keys, white=white)
    progress.note(*images.notes)
    return images


def _peaks(values: np.ndarray) -> np.ndarray:
    """The brightest but for 5% of the pixels, and but for 0.1%. Burnt-in marks have the type's own white."""
    unmarked = values[values != TYPES_WHITES[2]]
    return np.quantile(unmarked if unmarked.size else values, [0.95, 0.999], method="higher")


def _white(peaks: np.ndarray, by_type: bool) -> float:
    """Something small and bright counts only if one image in ten has it."""
    peak = float(max(peaks[:, 0].max(), np.quantile(peaks[:, 1], 0.9, method="higher")))
    white = white_for(peak)
    # Floats may be on any scale, and must not come out black.
    return 2 ** math.ceil(math.log2(peak)) if 0 < 8 * peak < white < 256 and not by_type else white
