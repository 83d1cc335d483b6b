"""A set of images with their labels, wherever they came from (`sources` reads them)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from conxp.data.datasets.forms import Form
from conxp.data.pictures import Scaled, as_picture
from conxp.errors import ConxpError

UNLABELLED = -1
MAX_IMAGES = 2_000_000
TRAINING_SPLITS = ("train", "training")
HELD_OUT_SPLITS = ("val", "valid", "validation", "test", "testing")
SPLITS = TRAINING_SPLITS + HELD_OUT_SPLITS


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    names: tuple[str, ...]
    """Paths relative to `root`, or `#index` in a data set."""
    labels: np.ndarray
    """int64[N], into `classes`, or UNLABELLED. With several to an image, int8[N, classes]: see `marks`."""
    classes: tuple[str, ...]
    """As the data spells them."""
    splits: tuple[str, ...]
    """Each image's split in lower case, or "" if it has none."""
    keys: tuple[bytes, ...]
    """The SHA-256 of each image's content, and of its scale if it has one."""
    root: Path | None = None
    dataset: Any = None
    """Gives an image for each index."""
    transform: Any = None
    """From a picture to what the data set would give for it, where its transform was found."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The files left out, each with the reason."""
    white: float | None = None
    """The value that is white in images of over 8 bits, if any. A run of format 1 has 0: unknown."""
    form: Form | None = None
    """Between pictures and the data set's images, where those are arrays of anything but bytes."""

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<{len(self):,} images in {len(self.classes)} classes>"

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def labelled(self) -> np.ndarray:
        """bool[N]."""
        known = self.labels != UNLABELLED
        return known.any(1) if self.multi_label else known

    @property
    def held_out(self) -> np.ndarray:
        """bool[N]: the validation and test images. All, if there are none or only the rest have labels."""
        held_out, labelled = np.isin(self.splits, HELD_OUT_SPLITS), self.labelled
        usable = held_out & labelled if labelled.any() else held_out
        return held_out if usable.any() else np.ones(len(self), bool)

    @property
    def notes(self) -> list[str]:
        if self.form and self.form.normalised:
            return ["The pictures are recovered from the data set's tensors, by each channel's range."]
        white = self.form.white if self.form and self.form.white > 255 else self.white
        return [f"Images of over 8 bits are read as {depth_of(white)}: {white:,} is white."] if white else []

    def item(self, row: int) -> Any:
        """The file's path, or the image as the data set gives it."""
        if not self.root and self.dataset is None:
            raise ConxpError("These images came from a data set that is no longer at hand.")
        name = self.names[row]
        item = self.root / name if self.root else self.dataset[int(name[1:])]
        return Scaled(item, self.white) if self.white else item

    def open(self, row: int, at_least: int | None = None) -> Image.Image:
        """Upright 8-bit RGB. Raises `UnreadableImage` if the file is damaged or gone."""
        return self.form.picture(self.item(row)) if self.form else as_picture(self.item(row), at_least)

    def check(self, row: int) -> None:
        if self.root:
            self.open(row)

    def take(self, rows: Sequence[int] | np.ndarray) -> ImageSet:
        names, splits = tuple(self.names[i] for i in rows), tuple(self.splits[i] for i in rows)
        keys = tuple(self.keys[i] for i in rows)
        return replace(self, names=names, labels=self.labels[np.asarray(rows, int)], splits=splits, keys=keys)

    def skipping(self, reasons: Mapping[int, str]) -> ImageSet:
        if not reasons:
            return self
        skipped = {**self.skipped, **{self.names[row]: reason for row, reason in reasons.items()}}
        if len(reasons) == len(self):
            name, reason = next(iter(skipped.items()))
            raise ConxpError(f"None of the {len(skipped):,} images can be read. {name}: {reason}.")
        return replace(self.take([row for row in range(len(self)) if row not in reasons]), skipped=skipped)

    def conflicts(self) -> list[tuple[str, ...]]:
        """Groups of identical files that carry different labels."""
        copies: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(self.labelled).tolist():
            copies.setdefault(self.keys[row], []).append(row)
        mixed = (rows for rows in copies.values() if len(rows) > 1 and np.ptp(self.labels[rows], 0).any())
        return [tuple(self.names[row] for row in rows) for rows in mixed]


def depth_of(white: float) -> str:
    return f"{int(white).bit_length()}-bit data" if white >= 255 else "plain numbers"


def require_few_enough(count: int) -> None:
    if count > MAX_IMAGES:
        raise ConxpError(
            f"There are over {MAX_IMAGES:,} images, the limit for one run. Give a sample of them."
        )
