"""Some images with their content, for a worker that does not see the same files."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from conxp.vision.images import ImageSet


@dataclass(frozen=True)
class Parcel:
    rows: list[int]
    keys: tuple[bytes, ...]
    items: list[Any]
    """A file's bytes, or the image as a data set gives it."""

    @classmethod
    def of(cls, images: ImageSet, rows: Sequence[int], unreadable: dict[bytes, str]) -> Parcel:
        items = {}
        for row in rows:
            item = images.item(row)
            try:
                items[row] = item.read_bytes() if isinstance(item, Path) else item
            except OSError as error:
                unreadable[images.keys[row]] = error.strerror or str(error)
        return cls(list(items), tuple(images.keys[row] for row in items), list(items.values()))

    @contextmanager
    def opened(self) -> Iterator[ImageSet]:
        names = tuple(f"#{place}" for place in range(len(self.items)))
        with tempfile.TemporaryDirectory() as folder:
            dataset = []
            for name, item in zip(names, self.items, strict=True):
                if isinstance(item, bytes):
                    Path(folder, name).write_bytes(item)
                dataset.append((Path(folder, name) if isinstance(item, bytes) else item,))
            yield ImageSet(
                names, np.zeros(len(names), int), (), ("",) * len(names), self.keys, dataset=dataset
            )
