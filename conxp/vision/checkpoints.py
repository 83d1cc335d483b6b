"""Fine-tuned weights as people save them. Reading a checkpoint never runs code from it."""

from __future__ import annotations

import os
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from conxp.errors import ConxpError
from conxp.vision.files import user_path

CLASS_KEYS = ("class_to_idx", "idx_to_class", "id2label", "label2id", "classes", "class_names", "label_names")
# Training scripts save their scores and history beside the weights. These only hold data.
NUMPY: list[Any] = [
    np.dtype,
    np.ndarray,
    *(
        (function, f"numpy.{core}.multiarray.{function.__name__}")  # type: ignore[union-attr]
        for function in (np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0])
        for core in ("core", "_core")
    ),
    *{type(np.dtype(kind)) for kind in "?bBhHiIlLefdUO"},
]
# They save objects too: options, paths, a loss. This matches the name of a class, and never of a function.
OBJECT = re.compile(
    r".*\.([A-Z]\w*|defaultdict|deque)|datetime\.\w+|builtins\.(dict|list|int|float|str|bool)"
)
WHOLE_MODEL = (
    "holds more than weights (a whole pickled model, perhaps) or is not a checkpoint, and conxp runs no code "
    "from a file. Save the weights with torch.save(model.state_dict(), path)."
)


class Loaded(NamedTuple):
    classes: list[str]
    """The names of the outputs, if the file has them."""
    notes: list[str]
    """Whatever had to be chosen or left out, for the user to read."""


class _Weights(NamedTuple):
    """The tensors of one dictionary in the file whose names have one prefix."""

    place: str
    inside: dict[str, Tensor]
    outside: dict[str, Tensor]


class Checkpoint(NamedTuple):
    file: Path
    content: Any
    wanted: str | None
    """Which of several sets of weights the user asked for."""

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The options of the script that trained it, where it saved them."""
        saved = self.content.get("args") if isinstance(self.content, Mapping) else None
        return {**saved, **getattr(saved, "__dict__", {})} if isinstance(saved, Mapping) else {}

    @property
    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        for _, entries in _dictionaries(self.content):
            yield from ((str(key), value) for key, value in entries.items() if isinstance(value, Tensor))


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """`FILE#KEY` chooses among several sets of weights."""
    file, wanted = user_path(path), None
    if "#" in file.name and not file.is_file():
        stem, _, wanted = file.name.rpartition("#")
        file = file.parent / stem
    return Checkpoint(file, _read(file), wanted)


def load_weights(module: nn.Module, checkpoint: Checkpoint, name: str, needs_head: bool = True) -> Loaded:
    """Load a checkpoint into `module`, resizing its last layer to fit."""
    file, content, wanted = checkpoint
    state, notes = _choose(content, module.state_dict(), file, wanted)
    notes += _fit_head(module, state, needs_head)
    expected = module.state_dict()
    if type(module).__module__ == "torchvision.models.googlenet":  # pretrained, it has no auxiliary heads
        state |= {key: v for key, v in expected.items() if key.startswith("aux")}
    _require_fit(state, expected, f"The weights in {file} do not fit {name}")
    if broken := [key for key, tensor in state.items() if tensor.isnan().any()]:
        raise ConxpError(
            f"{file} holds NaN in {broken[0]}: its training diverged. Use an earlier checkpoint."
        )
    module.load_state_dict(state, strict=False)
    return Loaded(_class_names(content), notes)


class _Inert:
    """Stands in for any object in a checkpoint, whose class is thus neither imported nor called."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()  # torch's restricted unpickler will set both its items and its attributes


def _read(path: Path) -> Any:
    if not path.is_file():
        raise ConxpError(f"There is no checkpoint file at {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        zipped = zipfile.is_zipfile(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        objects = {"argparse.Namespace", *filter(OBJECT.fullmatch, named)}  # old files list none
        with (
            torch.serialization.safe_globals([*NUMPY, *((_Inert, name) for name in objects)]),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ConxpError(f"{path} {WHOLE_MODEL}") from error
    except Exception as error:  # each format, and each kind of damage, raises its own
        raise ConxpError(
            f"{path} is neither a state dict nor safetensors, or it is cut short: {str(error)[:200]}. Save "
            "the weights with torch.save(model.state_dict(), path)."
        ) from error


def _dictionaries(content: Any, place: str = "", depth: int = 4) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Every dictionary in the file, in the order saved, with the keys that lead to it."""
    if isinstance(content, Mapping) and depth:
        yield place, content
        for key, value in content.items():
            yield from _dictionaries(value, f"{place}{key}.", depth - 1)


def _candidates(content: Any, expected: Mapping[str, Tensor]) -> list[_Weights]:
    """Those that have the most expected names. Wrappers such as DataParallel and Lightning add prefixes."""
    found = []
    for place, entries in _dictionaries(content):
        state = {k: v for k, v in entries.items() if isinstance(k, str) and isinstance(v, Tensor)}
        prefixes = (
            "".join(f"{part}." for part in key.split(".")[:-1][:i]) for key in state for i in range(5)
        )
        found += [
            (sum(p + key in state for key in expected), place, p, state) for p in dict.fromkeys(prefixes)
        ]
    most = max((count for count, *_ in found), default=0)
    return [
        _Weights(
            (place + prefix).removesuffix("."),
            {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)},
            {key: v for key, v in state.items() if not key.startswith(prefix)},
        )
        for count, place, prefix, state in found
        if count == most and (most or not prefix)
    ]


def _choose(
    content: Any, expected: Mapping[str, Tensor], file: Path, wanted: str | None
) -> tuple[dict[str, Tensor], list[str]]:
    candidates = _candidates(content, expected)
    if not any(each.inside.keys() & expected.keys() for each in candidates):
        values = [content, *(v for _, entries in _dictionaries(content) for v in entries.values())]
        if any(hasattr(value, "_modules") for value in values):
            raise ConxpError(f"{file} {WHOLE_MODEL}")
    if not candidates:
        raise ConxpError(f"{file} holds no weights. Save them with torch.save(model.state_dict(), path).")
    chosen = next((each for each in candidates if wanted in (None, each.place)), None)
    if chosen is None:
        places = ", ".join(repr(each.place) for each in candidates)
        raise ConxpError(f"{file} has no weights under {wanted!r}, only under {places}.")

    notes = []
    others = [each for each in candidates if each is not chosen]
    if others and wanted is None:
        notes.append(
            f"Weights: those under {chosen.place!r}. The file has others too: for those, give "
            f"--weights '{file.name}#{others[0].place}'."
        )
    # What lies outside the prefix belongs to the wrapper. A layer there would change the predictions, though.
    copies = {id(tensor) for each in others for tensor in each.inside.values()}
    outside = {key: v for key, v in chosen.outside.items() if id(v) not in copies}
    layers = {key: v for key, v in outside.items() if v.ndim > 1}
    if small := [key for key in outside if key not in layers]:
        listed = ", ".join(small[:5]) + ", ..." * (len(small) > 5)
        notes.append(f"Left out of the checkpoint, as no part of the architecture: {listed}.")
    return chosen.inside | layers, notes


def _fit_head(module: nn.Module, state: dict[str, Tensor], needs_head: bool) -> list[str]:
    """Make the module's last layer and the checkpoint's agree, changing either in place."""
    linear = {key: layer for key, layer in module.named_modules() if isinstance(layer, nn.Linear)}
    if not linear:
        return []
    last, notes = [*linear][-1], []
    saved = [key for key in state if key.startswith(f"{last}.")]
    steps = {key.rpartition(".")[0] for key in saved}
    if not needs_head and f"{last}.weight" not in state:  # a backbone's own last layer must keep its weights
        for key in saved:
            del state[key]
        state |= linear[last].state_dict(prefix=f"{last}.")
    elif len(steps) == 1 and (step := steps.pop()).removeprefix(f"{last}.").isdigit():
        # As from `model.fc = Sequential(Dropout(), Linear(...))`. Layers with no weights leave no trace.
        state |= {last + key.removeprefix(step): state.pop(key) for key in saved}
        notes.append(
            f"Head: {step}, taking the rest of {last} to be dropout. If it is not, give --model "
            "package.module:function."
        )
    for key, layer in linear.items():
        weight, has_bias = state.get(f"{key}.weight"), f"{key}.bias" in state
        if weight is None or weight.shape[1:] != (layer.in_features,):
            continue
        resized = linear[last].out_features == layer.out_features != len(weight)
        if resized or (key == last and layer.bias is not None and not has_bias):
            module.set_submodule(key, nn.Linear(layer.in_features, len(weight), has_bias))
    return notes


def _require_fit(state: Mapping[str, Tensor], expected: Mapping[str, Tensor], failure: str) -> None:
    faults = {
        "missing": [key for key in expected if key not in state and not key.endswith("num_batches_tracked")],
        "not in the architecture": [key for key in state if key not in expected],
        "of another shape": [
            key for key in state if key in expected and state[key].shape != expected[key].shape
        ],
    }
    found = [f"{len(keys)} {fault}, such as {keys[0]}" for fault, keys in faults.items() if keys]
    if found:
        raise ConxpError(
            f"{failure}. Tensors: {'; '.join(found)}. Name the architecture that was trained. If you changed "
            "it, give --model package.module:function, with a function that builds it."
        )


def _class_names(content: Any) -> list[str]:
    for _, entries in _dictionaries(content, depth=2):
        for names in map(entries.get, CLASS_KEYS):
            if isinstance(names, Mapping):
                numbers = [str(i) for i in range(len(names))]
                ways = {str(v): k for k, v in names.items()}, {str(k): v for k, v in names.items()}
                lists = ([way.get(number) for number in numbers] for way in ways)
                names = next((each for each in lists if all(isinstance(n, str) for n in each)), None)
            names = names.tolist() if isinstance(names, np.ndarray) else names
            if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
                return list(names)
    return []
