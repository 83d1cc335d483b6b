"""Where the causes are in the pictures, as outlines that a page lays over them."""

import io
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from PIL import Image
from skimage.measure import approximate_polygon, find_contours

from conxp.data.cache import digest
from conxp.errors import ConxpError
from conxp.pixels.edits import stretched
from conxp.pixels.experiments import MAP_SIDE
from conxp.runs.cause import Cause
from conxp.runs.run import Run

MOST_NEW = 24
"""Maps of new images, each of which takes the model."""

Places = dict[int, dict[str, str]]
"""By row and by cause, an SVG path over a picture that is 100 wide and 100 high."""


def find_places(
    run: Run, pictured: Mapping[Cause, list[int]], saved: Mapping[bytes, bytes]
) -> tuple[Places, dict[bytes, bytes]]:
    """Also returns the maps of new images as JPEGs, to be kept with the thumbnails."""
    subject, places, new = run.subject, Places(), dict[bytes, bytes]()
    rows = {key: row for row, key in enumerate(subject.images.keys)}
    for cause in run.causes:
        found, name = cause.experiment, cause.words[0]
        if found and not found.has_place:
            continue
        kept = zip(found.donors, found.maps, strict=True) if found else ()
        maps = {rows[key]: heat for key, heat in kept if key in rows}
        for row in pictured[cause] if subject.outside_reference else ():
            key = digest(subject.images.keys[row], name)
            if row not in maps and len(new) < MOST_NEW and (jpeg := saved.get(key) or _new_map(cause, row)):
                new[key], maps[row] = jpeg, np.asarray(Image.open(io.BytesIO(jpeg)), np.float32)
        for row, heat in maps.items():
            if heat.max() > 0:
                places.setdefault(row, {})[name] = outline(heat)
    return places, new


def _new_map(cause: Cause, row: int) -> bytes | None:
    """A page never loads a model: it must be at hand already."""
    with suppress(ConxpError):  # the image has gone
        if cause.subject and cause.subject.classifier.encoder and (heat := cause.where(row)) is not None:
            grey = (255 * stretched(heat, (MAP_SIDE, MAP_SIDE))).round().astype(np.uint8)
            Image.fromarray(grey).save(file := io.BytesIO(), "JPEG", quality=95)
            return file.getvalue()
    return None


def outline(heat: np.ndarray) -> str:
    """Around where the map is above half its peak, which is the region that the experiments paste."""
    loops = find_contours(np.pad(heat / heat.max(), 1), 0.5)
    paths = ((approximate_polygon(loop, 0.15) - 0.5) / heat.shape * 100 for loop in loops)
    return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for y, x in path) + "Z" for path in paths)
