"""The tensors and plain data in a file of torch's. Nothing that the file names is imported or called.

torch's own restricted reader refuses a whole file for one object that it does not know, for pickle's
protocol 4, and for being TorchScript.
"""

import io
import math
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor


def unpickled(path: Path) -> Any:
    """Of TorchScript, the state dict."""
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"PK"):
            return _unzipped(file)
        archive: Any = torch.PyTorchFileReader(file)
        if archive.has_record("byteorder") and archive.get_record("byteorder") != b"little":
            raise ValueError("it was saved on a big-endian machine")
        reader = _Reader(io.BytesIO(archive.get_record("data.pkl")))
        content = reader.load()
        for key in reader.storages:
            reader.fill(key, io.BytesIO(archive.get_record(f"data/{key}")))
        return dict(_state_dict(content)) if archive.has_record("constants.pkl") else content


def _unzipped(file: Any) -> Any:
    """A plain pickle, or torch's older format: three headers, the content, its storages' keys and bytes."""
    if (first := _Reader(file).load()) != torch.serialization.MAGIC_NUMBER:
        return first
    _Reader(file).load(), _Reader(file).load()
    content = (reader := _Reader(file)).load()
    for key in _Reader(file).load():
        file.read(8)  # its length
        reader.fill(key, file)
    return content


def _state_dict(module: Inert, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in module.attributes.items():
        if isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(value, Inert):
            yield from _state_dict(value, f"{prefix}{name}.")


class Inert(dict[Any, Any]):
    """Stands in for any class, function or object. It keeps an object's items and attributes."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *arguments: Any, **options: Any) -> Inert:
        self = super().__new__(cls)
        self.arguments, self.attributes = arguments, {}
        return self

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.arguments: tuple[Any, ...]
        self.attributes: dict[str, Any]

    def __call__(self, *arguments: Any) -> Inert:
        return Inert()

    append = extend = add = __call__

    def __setstate__(self, state: Any) -> None:
        self.attributes = state if isinstance(state, dict) else {}


class _Array(np.ndarray):
    """Of a dtype only the name is taken: its saved state could pass bytes off as Python's objects."""

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran, content = state
        with suppress(TypeError, ValueError, IndexError):
            if not isinstance(content, list) or len(content) == math.prod(shape):
                super().__setstate__((version, shape, np.dtype(dtype.arguments[0]), fortran, content))


def _numbers(content: bytes, dtype: Inert, *rest: Any) -> Any:
    with suppress(TypeError, ValueError, IndexError):
        return np.frombuffer(content, dtype.arguments[0]).tolist()
    return [None]


def _tensor(storage: Tensor, offset: int, size: Any, stride: Any, *rest: Any) -> Tensor:
    """Newer types have no storage class, and come after the gradient's flag and hooks."""
    dtype = next((each for each in rest if isinstance(each, torch.dtype)), storage.dtype)
    return storage.view(dtype).as_strided(size, stride, offset)


def _first(value: Any, *rest: Any) -> Any:
    return value


# By package and name, since both libraries move these between their modules.
BUILDERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),
    **{("torch", f"_rebuild_tensor{version}"): _tensor for version in ("", "_v2", "_v3")},
    ("torch", "_rebuild_parameter"): _first,
    ("torch", "_rebuild_parameter_with_state"): _first,
    ("torch", "_rebuild_device_tensor_from_cpu_tensor"): _first,
    ("torch", "_rebuild_device_tensor_from_numpy"): lambda array, *rest: torch.tensor(array),
    ("torch", "_rebuild_from_type_v2"): lambda build, kind, arguments, state: build(*arguments),
    ("torch", "_load_from_bytes"): lambda content: _unzipped(io.BytesIO(content)),
    ("torch", "Size"): tuple,
    ("numpy", "_reconstruct"): lambda *arguments: _Array(0),
    ("numpy", "_frombuffer"): _numbers,
    ("numpy", "scalar"): lambda dtype, content: _numbers(content, dtype)[0],
}
STORAGES = {name: dtype for dtype, name in torch.storage._dtype_to_storage_type_map().items()}


class _Reader(pickle.Unpickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "torch" and name.endswith("Storage"):
            return STORAGES.get(name, torch.uint8)
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        # A pickle can set attributes on whatever it is handed, so it gets a wrapper of its own.
        return partial(BUILDERS[package, name]) if (package, name) in BUILDERS else Inert

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":  # the source of a pickled model's class
            return Inert
        _, dtype, key, _, length, *view = saved
        if key not in self.storages:
            self.storages[key] = torch.empty(length, dtype=dtype)
        if any(view):
            raise ValueError("it dates from before torch 0.4")
        return self.storages[key]

    def fill(self, key: str, file: Any) -> None:
        memory = self.storages[key].view(torch.uint8).numpy()
        if file.readinto(memory) != len(memory):
            raise EOFError("a tensor lacks its numbers")
