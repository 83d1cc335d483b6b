"""Images from a data set or a loader. The model gets just what the data set gives, and CLIP the pictures.

The pictures are those that go into its transform, if that call alone gives every item again. Otherwise they
are recovered from the items themselves.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from conxp import progress
from conxp.data.classes import number_labels
from conxp.data.datasets.forms import Form, extremes, is_scaled
from conxp.data.datasets.items import RANDOM, Plain, image_and_label, image_key, plain_label
from conxp.data.datasets.loaders import indexed
from conxp.data.datasets.taps import Tap, Watch, tapped, watch
from conxp.data.depth import on_one_scale
from conxp.data.images import UNLABELLED, ImageSet, require_few_enough
from conxp.data.marks import Labelled, as_cells, from_cells, from_lists
from conxp.data.pictures import UnreadableImage, as_array, is_deep, scaled_key
from conxp.errors import ConxpError

UNREADABLE = (OSError, UnreadableImage, Image.DecompressionBombError)
REPEATS, READ_TWICE = 16, 64
"""To notice a random data set, one item is read so often, and so many are read twice."""

Label = tuple[Plain, Mapping[int, str]]
"""With the class names of the data set that it came from unchanged, if there is one."""


class _Unaccounted(Exception):
    """Some item is not what the transform makes of its picture."""


def from_dataset(source: Any, white: float | None = None) -> ImageSet:
    dataset, rows, splits = indexed(source)
    if not len(rows):
        raise ConxpError("The data set is empty.")
    require_few_enough(len(rows))
    watched, transform = _watched(dataset, rows)
    try:
        images = _read(watched, rows, transform, white)
    except _Unaccounted:
        images = _read(watched, rows, None, white)
    return replace(images, splits=tuple(splits[int(name[1:])] if splits else "" for name in images.names))


@dataclass(frozen=True)
class _Transform:
    """From an RGB picture to what the data set would give for it."""

    call: Callable[[Any], Any]
    form: Form
    description: str
    random: bool = False

    def __call__(self, picture: Image.Image) -> torch.Tensor:
        if self.random:
            raise ConxpError(RANDOM)
        return torch.as_tensor(image_and_label(self.call(self.form(picture)))[0])

    def gives(self, seen: Watch) -> bool:
        with suppress(Exception):  # the user's code raises its own
            ours, theirs = as_array(self(self.form.picture(seen.picture))), as_array(_image(seen))
            return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, 1e-6 * np.abs(theirs).max())
        return False

    def __repr__(self) -> str:
        return self.description


def _image(seen: Watch) -> Any:
    return image_and_label(seen.item, seen.column)[0]


def _varies(dataset: Any, row: int) -> bool:
    return len({image_key(_image(watch(dataset, row))) for _ in range(REPEATS)}) > 1


def _few(dataset: Any, rows: Sequence[int]) -> Iterator[Watch]:
    for row in rows[:: len(rows) // REPEATS + 1]:
        with suppress(*UNREADABLE):
            yield watch(dataset, row)


def _replayed(dataset: Any, row: int, picture: Any) -> Any:
    return watch(dataset, row, instead=picture).item


def _watched(dataset: Any, rows: Sequence[int]) -> tuple[Any, _Transform | None]:
    """The data set with its taps, unless they disturb it, and its transform if one is seen."""
    for row in rows[:100]:
        with suppress(*UNREADABLE):
            image, random = _image(watch(dataset, row)), _varies(dataset, row)
            break
    else:
        return Tap(dataset), None
    try:
        watched = Tap(tapped(dataset))
        watch(watched, row)  # one that keeps what it has made shows its picture only once
        seen = watch(watched, row)
        if not random and image_key(_image(seen)) != image_key(image):
            return Tap(dataset), None
    except Exception:
        return Tap(dataset), None
    if seen.call is None or not (torch.is_tensor(image) or is_scaled(image)):
        return watched, None
    form = Form.of(seen.picture).oriented((s.picture, s.file) for s in _few(watched, rows) if s.call)
    # The call alone needs none of the data set's files. The whole item takes in the steps after it too.
    for call in seen.call, partial(_replayed, watched, row):
        transform = _Transform(call, form, seen.description, random)
        with suppress(Exception):
            if random or (transform.gives(seen) and transform(Image.new("RGB", (41, 29))) is not None):
                return watched, transform
    return watched, None


@dataclass(frozen=True)
class _Images:
    """The pictures that go into the transform, given their form, or else the items' images."""

    dataset: Any
    form: Form | None

    def __getitem__(self, row: int) -> Any:
        return self.of(watch(self.dataset, row, stop=bool(self.form)))

    def of(self, seen: Watch) -> Any:
        return self.form.picture(seen.picture) if self.form else _image(seen)


def _read(dataset: Any, rows: Sequence[int], transform: _Transform | None, white: float | None) -> ImageSet:
    view = _Images(dataset, transform.form if transform else None)
    keys, unreadable, deep, spans = [], {}, set(), {}
    labels: list[Label] = [(None, {})] * len(rows)
    with progress.bar("Reading the data set", len(rows)) as advance:
        for place, row in enumerate(rows):
            try:
                seen = watch(dataset, row)
                image, label = image_and_label(seen.item, seen.column)
                if transform:
                    transform, image = _checked(transform, seen, dataset, row), view.of(seen)
                key = image_key(image)
                if place < READ_TWICE and key != image_key(view[row]):
                    raise ConxpError(RANDOM)
                if is_scaled(image):
                    spans[row] = extremes(image)
                elif is_deep(image):
                    deep.add(key)
                label = plain_label(label, f"Item {row} of the data set")
                labels[place] = label, seen.names if seen.label == label else {}
            except UNREADABLE as error:
                key, unreadable[place] = b"", str(error)
            keys.append(key)
            advance(1)
    form = None
    if spans:
        if len({span.shape for span in spans.values()}) > 1:
            raise ConxpError("The data set's images differ in their number of channels.")
        form = Form.of(view[next(iter(spans))], np.concatenate(list(spans.values())))
        form = form.oriented((_image(seen), seen.file) for seen in _few(dataset, rows))
        scale = np.array([form.black, form.white]).tolist(), form.bgr
        keys = [scaled_key(key, scale) for key in keys]
    names, splits = tuple(f"#{row}" for row in rows), ("",) * len(rows)
    images = ImageSet(names, *classes_of(labels), splits, tuple(keys), None, view, transform, form=form)
    return on_one_scale(images.skipping(unreadable), deep, white)


def _checked(transform: _Transform, seen: Watch, dataset: Any, row: int) -> _Transform:
    if seen.picture is not None and (transform.random or transform.gives(seen)):
        return transform
    if seen.picture is not None and (transform.gives(seen) or _varies(dataset, row)):
        return replace(transform, random=True)
    raise _Unaccounted


def _from_rows(labels: Sequence[Label]) -> Labelled:
    """Rows of marks, or else lists of classes."""
    rows = [label if isinstance(label, tuple) else (label,) for label, _ in labels if label is not None]
    given, names = np.array([label is not None for label, _ in labels]), max((n for _, n in labels), key=len)
    if (cells := as_cells(rows)) is not None:
        found, classes = from_cells(cells, [*map(str, range(cells.shape[1]))], [""] * len(cells))
        if found.ndim == 1:
            places = iter(found.tolist())
            return classes_of([(label and next(places), own) for label, own in labels])
        if sorted(names) == list(range(len(classes))):
            classes = tuple(names[place] for place in sorted(names))
    elif (kinds := {type(item) for row in rows for item in row}) - {str} and (
        kinds != {int} or len({*map(len, rows)}) == 1
    ):
        raise ConxpError(
            f"An image has several labels, {max(rows, key=len)!r:.40}. Give one class, or for a multi-label "
            "model, a row of 0 and 1."
        )
    else:
        found, classes = from_lists([[str(item) for item in row] for row in rows])
        if names and {*classes} <= {*map(str, names)}:
            whole = np.zeros((len(rows), max(names) + 1), np.int8)
            whole[:, [*map(int, classes)]] = found
            found, classes = whole, tuple(names.get(place, str(place)) for place in range(whole.shape[1]))
    marks = np.full((len(labels), len(classes)), UNLABELLED, np.int8)
    marks[given] = found
    return marks, classes


def classes_of(labels: Sequence[Label]) -> Labelled:
    if any(isinstance(label, tuple) for label, _ in labels):
        return _from_rows(labels)
    if any(isinstance(label, str) for label, _ in labels):
        return number_labels(["" if label is None else str(label) for label, _ in labels])
    numbers = np.array([UNLABELLED if label is None else label for label, _ in labels], np.int64)
    given = np.array([label is not None for label, _ in labels])
    lists = list({id(names): names for _, names in labels if names}.values())
    if numbers.min() == -numbers.max() < 0 and not lists and (numbers[given] < 0).any():
        signed, numbers[given] = np.unique(numbers[given], return_inverse=True)  # as -1 and 1 are
        return numbers, tuple(map(str, signed))
    numbers = numbers.clip(UNLABELLED)
    named = [names.get(label) for label, (_, names) in zip(numbers.tolist(), labels, strict=True)]
    if not lists or any(name is None and label >= 0 for label, name in zip(numbers, named, strict=True)):
        return numbers, tuple(map(str, range(numbers.max() + 1)))
    if all(names == lists[0] for names in lists):
        return numbers, tuple(lists[0].get(label, str(label)) for label in range(max(lists[0]) + 1))
    # Joined data sets each number their own classes.
    classes = tuple(dict.fromkeys(names[label] for names in lists for label in sorted(names)))
    places = {name: place for place, name in enumerate(classes)}
    return np.array([places.get(name or "", UNLABELLED) for name in named]), classes
