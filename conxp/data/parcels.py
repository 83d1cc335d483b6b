"""Some images with their content, for a worker that does not see the same files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from conxp.data.datasets.forms import Form
from conxp.data.images import ImageSet


@dataclass(frozen=True)
class Parcel:
    rows: list[int]
    keys: tuple[bytes, ...]
    items: list[Any]
    """A file's bytes, or the image as a data set gives it."""
    white: float | None
    form: Form | None

    @classmethod
    def of(cls, images: ImageSet, rows: Sequence[int], unreadable: dict[bytes, str]) -> Parcel:
        items, unscaled = {}, replace(images, white=None)
        for row in rows:
            item = unscaled.item(row)
            try:
                items[row] = item.read_bytes() if isinstance(item, Path) else item
            except OSError as error:
                unreadable[images.keys[row]] = error.strerror or str(error)
        return cls(
            list(items),
            tuple(images.keys[row] for row in items),
            list(items.values()),
            images.white,
            images.form,
        )

    @contextmanager
    def opened(self) -> Iterator[ImageSet]:
        names = tuple(f"#{place}" for place in range(len(self.items)))
        labels, splits = np.zeros(len(names), int), ("",) * len(names)
        yield ImageSet(
            names, labels, (), splits, self.keys, None, self.items, white=self.white, form=self.form
        )
