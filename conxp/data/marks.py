"""Several labels to an image: a row of marks, with 1 for yes, 0 for no and UNLABELLED where it is unknown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conxp import progress
from conxp.data.classes import number_labels, whole_numbers
from conxp.data.images import UNLABELLED, ImageSet
from conxp.data.pictures import as_array
from conxp.data.textfiles import plain_answer
from conxp.errors import ConxpError
from conxp.wording import plural

MAX_OUTPUTS, MAX_MARKS = 10_000, 200_000_000
BLANK = 2
CODES = {"": BLANK, "-1": -1} | dict.fromkeys(("1", "true", "yes", "y", "x"), 1)
CODES |= dict.fromkeys(("0", "false", "no", "n"), 0)
"""What a cell of a class's column may hold."""
SEPARATORS = "|;, +/&"
BRACKETED = re.compile(r"(?:(?:tensor|array|set)\()?[\[({](.*)[\])}]\)?")
QUOTED = re.compile(r"""(?:^|(?<=[\s,(]))(?:"([^"]*)"|'([^']*)')""")

Labelled = tuple[np.ndarray, tuple[str, ...]]
"""The labels and the classes of an `ImageSet`."""


def require_few_marks(images: int, classes: int) -> None:
    if classes > MAX_OUTPUTS or images * classes > MAX_MARKS:
        raise ConxpError(
            f"There are {images:,} images and {classes:,} labels. The limits are {MAX_OUTPUTS:,} labels, and "
            f"{MAX_MARKS:,} for the two multiplied. Give a sample of the images, or fewer labels."
        )


def from_cells(cells: np.ndarray, classes: Sequence[str], splits: Sequence[str]) -> Labelled:
    """From int8[N, K] of CODES. Where every image has exactly one class, the labels are those classes."""
    yes, empty = cells == 1, (cells == BLANK).all(1)
    if (empty | (yes.sum(1) == 1)).all():
        return np.where(empty, UNLABELLED, yes.argmax(1)), tuple(classes)
    # The way to say no is 0; failing that -1, as in CelebA; and failing that a blank.
    no = next((code for code in (0, -1) if (cells == code).any()), BLANK)
    marks = np.where(yes, 1, np.where(cells == no, 0, UNLABELLED)).astype(np.int8)
    if no == BLANK:
        marks[_unlabelled(empty, splits)] = UNLABELLED
    elif unknown := int((marks[~empty] == UNLABELLED).sum()):
        progress.note(f"Leaving out {plural(unknown, 'label')} that the data leaves blank or in doubt (-1).")
    return marks, tuple(classes)


def _unlabelled(empty: np.ndarray, splits: Sequence[str]) -> np.ndarray:
    """An image with no label has none of the classes, unless its whole split is like it."""
    unlabelled = ~np.isin(splits, np.unique(np.array(splits)[~empty]))
    if count := int((empty & ~unlabelled).sum()):
        progress.note(f"Taking {plural(count, 'image')} with no label to have none of the classes.")
    return unlabelled


def as_cells(rows: Any) -> np.ndarray | None:
    """A matrix of 1, 0, -1 and NaN as CODES. None for anything else."""
    try:
        values = as_array(rows).astype(np.float32)
    except TypeError, ValueError:
        return None
    if values.ndim != 2 or values.shape[1] < 2 or not (np.isin(values, (1, 0, -1)) | np.isnan(values)).all():
        return None
    require_few_marks(*values.shape)
    return np.nan_to_num(values, nan=BLANK).astype(np.int8)


def with_matrix(images: ImageSet, matrix: Any) -> ImageSet:
    """With the user's matrix for labels. A data frame's columns name the classes."""
    if (cells := as_cells(matrix)) is None:
        raise ConxpError(
            "labels must be a matrix of 0 and 1, with a row for each image and a column a class. With one "
            "class to an image, give the images as pairs instead: list(zip(images, labels))."
        )
    if not images.root and images.skipped and len(cells) == len(images) + len(images.skipped):
        cells = cells[np.argsort(np.argsort([int(n[1:]) for n in (*images.names, *images.skipped)]))]
        cells = cells[: len(images)]
    if len(cells) != len(images):
        raise ConxpError(f"labels has {len(cells):,} rows, but there are {len(images):,} readable images.")
    names = [*map(str, getattr(matrix, "columns", range(cells.shape[1])))]
    labels, classes = from_cells(cells, names, images.splits)
    return replace(images, labels=labels, classes=classes)


def ways_to_list(labels: Sequence[str]) -> Iterator[list[list[str]]]:
    """Each way in which these labels could be lists of classes, the likeliest first. The last splits none."""
    bare = [found[1].strip() if (found := BRACKETED.fullmatch(label)) else label for label in labels]
    if all(label[:1] in "\"'" for label in bare) and any(bare):
        yield [["".join(item) for item in QUOTED.findall(label)] for label in bare]
    for separator in SEPARATORS:
        if any(separator in label for label in bare):
            yield [[item.strip() for item in label.split(separator) if item.strip()] for label in bare]
    yield [[label] * bool(label) for label in bare]


def from_lists(lists: Sequence[Sequence[str]]) -> Labelled:
    """The classes are sorted, as scikit-learn's `MultiLabelBinarizer` has them. Rows of 0 and 1 are marks."""
    if len({len(items) for items in lists}) == 1 and len(lists[0]) > 1:
        cells = as_cells([[plain_answer(item) for item in items] for items in lists])
        if cells is not None:
            return np.where(cells == 1, 1, 0).astype(np.int8), tuple(map(str, range(cells.shape[1])))
    numbers, classes = number_labels([item for items in lists for item in items])
    require_few_marks(len(lists), len(classes))
    marks = np.zeros((len(lists), len(classes)), np.int8)
    marks[np.repeat(range(len(lists)), [len(items) for items in lists]), numbers] = 1
    order = np.argsort(whole_numbers(classes) or range(len(classes)))
    return marks[:, order], tuple(classes[place] for place in order)


def with_lists(images: ImageSet, lists: Sequence[Sequence[str]]) -> ImageSet:
    """`lists` has the classes that each of `images.classes` stands for."""
    marks, classes = from_lists(lists)
    if all(len(items) == 1 for items in lists) and len(classes) == len(lists):  # they keep the data's order
        marks, classes = np.eye(len(lists), dtype=np.int8), tuple(items[0] for items in lists)
    require_few_marks(len(images), len(classes))
    marks = np.vstack([marks, np.zeros((1, len(classes)), np.int8)])[images.labels]
    marks[_unlabelled(images.labels == UNLABELLED, images.splits)] = UNLABELLED
    return replace(images, labels=marks, classes=classes)


def arranged(images: ImageSet, outputs: Sequence[int | None], names: Sequence[str]) -> ImageSet:
    """With a column for each of the outputs `names`, given the output of each class, if it has one."""
    marks, classes = np.full((len(images), len(names)), UNLABELLED, np.int8), list(names)
    for column, output in enumerate(outputs):
        if output is not None:
            marks[:, output], classes[output] = images.labels[:, column], images.classes[column]
    return replace(images, labels=marks, classes=tuple(classes))
