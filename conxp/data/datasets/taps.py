"""Watching a data set at work: which picture it transforms, by what call, and whose label it passes on.

Nothing is assumed about how it holds or calls a transform. Every callable that a copy of it can reach is
tapped, and the first to be handed a picture is taken for the transform. `datasets` checks that on each item.
"""

import copy
import threading
import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number
from pathlib import Path
from typing import Any

from torch.utils._pytree import tree_flatten, tree_unflatten

from conxp.data.datasets.forms import is_picture
from conxp.data.datasets.items import as_image, image_and_label, label_column, plain_label
from conxp.errors import ConxpError

MAX_DEPTH = 12
"""Of wrappers and lists, which may also lead in a circle."""


@dataclass
class Watch:
    """What happened while one item was read."""

    instead: Any = None
    """To hand to the transform in place of the picture."""
    stop: bool = False
    """Only the picture is wanted."""
    file: Path | None = None
    """The image file that it read, if that was seen."""
    picture: Any = None
    call: Callable[[Any], Any] | None = None
    """The transform's call again, on another picture."""
    description: str = ""
    names: Mapping[int, str] = field(default_factory=dict)
    """The classes of the outermost data set that names any, with the `label` that it gave under `column`."""
    label: Any = None
    column: str | None = None
    item: Any = None


class _Seen(BaseException):
    """No data set's own handler should catch it."""


_watch: ContextVar[Watch] = ContextVar("watch")
_reading = threading.RLock()  # a data set may not be safe to read from two threads


def watch(dataset: Any, row: int, **options: Any) -> Watch:
    token = _watch.set(seen := Watch(**options))
    try:
        with _reading, suppress(_Seen):
            seen.item = dataset[row]
    finally:
        _watch.reset(token)
    return seen


class Tap:
    """Stands in for a callable, a data set, or a module that reads images."""

    def __init__(self, tapped: Any) -> None:
        self._tapped = tapped

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tapped)

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_tapped"), name)
        return Tap(found) if name == "imread" else found

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return Tap, (self._tapped,)

    def __iter__(self) -> Any:
        return iter(self._tapped)

    def __len__(self) -> int:
        return len(self._tapped)

    def __bool__(self) -> bool:
        return bool(self._tapped)

    def __call__(self, *given: Any, **named: Any) -> Any:
        seen, (leaves, tree) = _watch.get(None), tree_flatten((given, named))
        place = next((i for i, leaf in enumerate(leaves) if is_picture(leaf)), None)
        if seen and given and isinstance(file := as_image(given[0]), Path):
            seen.file = seen.file or file
        if seen is None or seen.picture is not None or place is None:
            return self._tapped(*given, **named)
        seen.picture, function = copy.deepcopy(leaves[place]), self._tapped

        def call(picture: Any) -> Any:
            given, named = tree_unflatten([*leaves[:place], picture, *leaves[place + 1 :]], tree)
            return function(*given, **named)

        seen.call, seen.description = call, repr(function)
        if seen.stop:
            raise _Seen
        return function(*given, **named) if seen.instead is None else call(seen.instead)

    def __getitem__(self, row: Any) -> Any:
        item, seen = self._tapped[row], _watch.get(None)
        if seen and not seen.stop and self._names[0]:
            seen.names, seen.column = self._names
            remapped = getattr(self, "target_transform", None) and hasattr(self, "targets")
            with suppress(ConxpError):  # a wrapper may ask for a column, or find the images itself
                label = self.targets[row] if remapped else image_and_label(item, seen.column)[1]
                seen.label = plain_label(label, "")
        return item

    @cached_property
    def _names(self) -> tuple[dict[int, str], str | None]:
        return _class_names(self._tapped)


def _class_names(dataset: Any) -> tuple[dict[int, str], str | None]:
    """By label, and for a Hugging Face data set the column that holds the labels."""
    features = getattr(dataset, "features", None)
    kinds: Any = features.items() if isinstance(features, dict) else ()
    kinds = [(column, getattr(kind, "feature", kind)) for column, kind in kinds]  # a list of classes has one
    listed = {column: kind.names for column, kind in kinds if type(getattr(kind, "names", 0)) is list}
    column = label_column(*listed)
    own = (getattr(dataset, name, None) for name in ("classes", "class_to_idx", "class_names"))
    names: Any = listed[column] if column else next((names for names in own if hasattr(names, "__len__")), ())
    numbered = getattr(dataset, "class_to_idx", None)
    if (
        isinstance(numbered, Mapping)
        and type(names) is list
        and sorted(numbered, key=str) == sorted(names, key=str)
    ):
        names = names if _files_follow(dataset, names) else numbered
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    named = ((b, a) if isinstance(a, str) else (a, ", ".join(b) if type(b) is tuple else b) for a, b in pairs)
    # Numbers are the labels themselves, in whatever order they were met.
    return {label: str(name) for label, name in named if not isinstance(name, Number)}, column


def _files_follow(dataset: Any, names: list[str]) -> bool:
    """An ImageFolder takes its labels from `class_to_idx`, unless that was set once it had them."""
    with suppress(AttributeError, TypeError, ValueError, IndexError):
        files = {label: file for file, label in dataset.samples}
        return all(names[label] in Path(file).parts for label, file in files.items())
    return False


def tapped(thing: Any, depth: int = 0) -> Any:
    """A shallow copy with a tap on each callable and each data set within. The user's own is left alone."""
    if isinstance(thing, type) or depth > MAX_DEPTH:
        return thing
    if callable(thing) or (isinstance(thing, types.ModuleType) and "imread" in vars(thing)):
        return Tap(thing)
    if type(thing) is dict and len(thing) < 100:
        return {key: tapped(value, depth + 1) for key, value in thing.items()}
    if type(thing) in (list, tuple) and thing and (callable(thing[0]) or _is_dataset(thing[0])):
        return type(thing)(tapped(part, depth + 1) for part in thing)
    if not _is_dataset(thing):
        return thing
    kind: Any = type(thing)
    read = kind.__getitem__
    # The copy must not close the files that it shares with the original.
    changes = {"__getitem__": _with_taps(read, depth), "__del__": lambda _: None}
    twin = object.__new__(type(kind)(kind.__name__, (kind,), changes))
    methods = {
        name: getattr(twin, name) for name in read.__code__.co_names if callable(getattr(kind, name, 0))
    }
    vars(twin).update({name: tapped(value, depth + 1) for name, value in (methods | vars(thing)).items()})
    return Tap(twin) if _class_names(thing)[0] else twin


def _is_dataset(thing: Any) -> bool:
    indexed = isinstance(getattr(type(thing), "__getitem__", None), types.FunctionType)
    array = isinstance(thing, Mapping) or hasattr(type(thing), "__array__")
    return indexed and hasattr(thing, "__dict__") and not array


def _with_taps(function: types.FunctionType, depth: int) -> types.FunctionType:
    """For a transform that is a global variable, or one of an enclosing function."""
    code, names = function.__code__, function.__globals__
    used = {name: tapped(names[name], depth + 1) for name in code.co_names if name in names}
    cells = tuple(
        types.CellType(tapped(cell.cell_contents, depth + 1)) for cell in function.__closure__ or ()
    )
    return types.FunctionType(code, names | used, None, function.__defaults__, cells)
