"""Fine-tuned weights as people save them. Reading a checkpoint never runs code from it."""

from __future__ import annotations

import argparse
import os
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from conxp.errors import ConxpError

CLASS_KEYS = ("class_to_idx", "classes", "class_names", "label_names")
# Training scripts save their options and best score beside the weights. These types only hold data.
PLAIN_TYPES: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(kind)) for kind in "fdil"),
]


def load_weights(
    module: nn.Module, path: str | os.PathLike[str], name: str, needs_head: bool = True
) -> list[str]:
    """Load a checkpoint into `module`, resizing its last layer to fit. Returns any class names in it."""
    content = _read(Path(path).expanduser())
    expected = module.state_dict()
    states = [_without_prefixes(state, expected) for state in _states(content)]
    if not states:
        raise ConxpError(f"{path} holds no weights. Save them with torch.save(model.state_dict(), path).")
    state = max(states, key=lambda state: len(state.keys() & expected.keys()))

    linear = {key: layer for key, layer in module.named_modules() if isinstance(layer, nn.Linear)}
    outputs = [*linear.values()][-1].out_features if linear else 0
    heads = {key: layer for key, layer in linear.items() if layer.out_features == outputs}
    for key, layer in heads.items():
        saved = state.get(f"{key}.weight")
        if saved is not None and saved.shape[1:] == (layer.in_features,) and len(saved) != outputs:
            module.set_submodule(key, nn.Linear(layer.in_features, len(saved), f"{key}.bias" in state))
    if not needs_head:
        last = tuple(f"{key}." for key in [*heads][-1:])
        state = {key: v for key, v in state.items() if not key.startswith(last)}
        state |= {key: v for key, v in module.state_dict().items() if key.startswith(last)}

    _require_fit(state, module.state_dict(), f"The weights in {path} do not fit {name}")
    if broken := [key for key, tensor in state.items() if tensor.isnan().any()]:
        raise ConxpError(
            f"{path} holds NaN in {broken[0]}: its training diverged. Use an earlier checkpoint."
        )
    module.load_state_dict(state, strict=False)
    return _class_names(content)


def _read(path: Path) -> Any:
    if not path.is_file():
        raise ConxpError(f"There is no checkpoint file at {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(PLAIN_TYPES):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ConxpError(
            f"{path} holds more than weights (a whole pickled model, perhaps) or is not a checkpoint, and "
            "conxp runs no code from a file. Save the weights with torch.save(model.state_dict(), path)."
        ) from error
    except Exception as error:  # each format, and each kind of damage, raises its own
        raise ConxpError(
            f"{path} is neither a state dict nor safetensors, or it is cut short: {str(error)[:200]}"
        ) from error


def _states(content: Any, depth: int = 4) -> Iterator[dict[str, Tensor]]:
    """Every dictionary of tensors in the file, in the order saved."""
    if isinstance(content, Mapping) and depth:
        if tensors := {k: v for k, v in content.items() if isinstance(k, str) and isinstance(v, Tensor)}:
            yield tensors
        for value in content.values():
            yield from _states(value, depth - 1)


def _without_prefixes(state: dict[str, Tensor], expected: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Wrappers such as DataParallel, torch.compile and Lightning put their own names in front."""
    prefixes = {"".join(f"{part}." for part in key.split(".")[:i]) for key in state for i in range(4)}
    prefix = max(sorted(prefixes, key=len), key=lambda prefix: sum(prefix + key in state for key in expected))
    # What lies outside the prefix belongs to the wrapper. A layer there would change the predictions, though.
    inside = {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}
    return inside | {key: v for key, v in state.items() if not key.startswith(prefix) and v.ndim > 1}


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
    for key in CLASS_KEYS:
        names = content.get(key)
        if isinstance(names, Mapping) and set(map(repr, names.values())) == set(map(repr, range(len(names)))):
            names = sorted(names, key=names.__getitem__)
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return list(names)
    return []
