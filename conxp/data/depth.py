"""One scale for all the deep images of a set: a dark picture alone does not show its depth."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from conxp import progress
from conxp.data.cache import VectorCache
from conxp.data.images import ImageSet
from conxp.data.pictures import TYPES_WHITES, UnreadableImage, deep_values, peak_of, scaled_key, white_for
from conxp.errors import ConxpError


def on_one_scale(images: ImageSet, deep: Collection[bytes], white: int | None) -> ImageSet:
    """`deep` are the keys of the deep images, and `white` is that of the run that they join, if any."""
    rows = {key: row for row, key in enumerate(images.keys) if key in deep}
    if not rows:
        return replace(images, white=None if images.form or images.transform else white)
    with VectorCache("peaks", "1", list(rows)) as cache, progress.bar("Judging depth", len(rows)) as advance:
        for key, row in rows.items():
            if key not in cache.vectors:
                with suppress(UnreadableImage):  # it is skipped when it is embedded
                    cache.add([key], np.array([[peak_of(deep_values(images.item(row)))]]))
            advance(1)
    own = white_for(max((float(peak[0]) for peak in cache.vectors.values()), default=0.0))
    if (white and own > white) or (white == 0 and own not in TYPES_WHITES):
        raise ConxpError(
            f"These images hold {own.bit_length()}-bit data, and the run was made at another scale. Make a "
            "new run with them among its images."
        )
    white = white or own
    keys = tuple(scaled_key(key, white) if key in deep else key for key in images.keys)
    images = replace(images, keys=keys, white=white)
    progress.note(*images.notes)
    return images
