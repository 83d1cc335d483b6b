"""Fine-tuned weights as people save them. Reading a checkpoint never runs code from it."""

import copy
import functools
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.models.loading.unpickling import Inert, unpickled

COUNTS = ("num_classes", "num_labels")
WEIGHTED = (nn.Linear, nn.Conv2d)
CLASS_KEYS = ("class_to_idx", "idx_to_class", "id2label", "label2id", "classes", "class_names", "label_names")
AUXILIARY = re.compile(r"(AuxLogits|aux\d)\.")
"""The heads that Inception and GoogLeNet run only in training."""
Keys = tuple[Any, ...]
"""Those that lead from a file's content to something in it."""


class Loaded(NamedTuple):
    classes: list[str]
    """The names of the outputs, if the file has them."""
    notes: list[str]
    """Whatever had to be chosen or left out, for the user to read."""
    saved_as: dict[str, Keys]
    """Where each of the module's tensors was, if anywhere. Those that transformers cut from one share it."""


class _Saved(NamedTuple):
    keys: Keys
    tensor: Tensor


State = dict[str, _Saved]


class _Weights(NamedTuple):
    """The tensors of one dictionary in the file whose names have one prefix."""

    place: str
    inside: State
    outside: State


class Checkpoint(NamedTuple):
    file: Path
    content: Any
    wanted: str | None
    """Which of several sets of weights the user asked for."""

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The options of the script that trained it, where it saved them."""
        saved = self.content.get("args") if isinstance(self.content, Mapping) else None
        return {**saved, **getattr(saved, "attributes", {})} if isinstance(saved, Mapping) else {}

    @property
    def by_timm(self) -> bool:
        """timm's trainer also saves its `model` option as `arch`."""
        return "model" in self.arguments and str(self.arguments["model"]) == self.content.get("arch")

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
    if not file.is_file():
        raise ConxpError(f"There is no checkpoint file at {file}.")
    try:
        return Checkpoint(
            file, (load_file if file.suffix.lower() == ".safetensors" else unpickled)(file), wanted
        )
    except Exception as error:  # each format, and each kind of damage, raises its own
        raise ConxpError(
            f"{file} is not a state dict, safetensors or TorchScript, or it is cut short: "
            f"{str(error)[:200]}. Save the weights with torch.save(model.state_dict(), path)."
        ) from error


def load_weights(module: nn.Module, checkpoint: Checkpoint, name: str, needs_head: bool = True) -> Loaded:
    """Load a checkpoint into `module`, resizing its last layer to fit."""
    file, content, wanted = checkpoint
    state, notes = _choose(content, module.state_dict(), file, wanted)
    state = _respelled(_as_transformers_reads(state, module), module)
    notes += _fit_head(module, state, needs_head)
    _settle_unused(module, state)
    whole = module.state_dict()  # it carries the layers' versions, which some ask for
    tensors = {key: saved.tensor for key, saved in state.items()}
    _require_fit(tensors, whole, f"The weights in {file} do not fit {name}")
    saved_as = {key: saved.keys for key, saved in state.items() if saved.keys}
    if broken := [key for key in saved_as if tensors[key].isnan().any()]:
        raise ConxpError(
            f"{file} holds NaN in {broken[0]}: its training diverged. Use an earlier checkpoint."
        )
    whole.update(tensors)
    module.load_state_dict(whole, strict=False)
    return Loaded(_class_names(content), notes, saved_as)


def _dictionaries(content: Any, keys: Keys = (), depth: int = 4) -> Iterator[tuple[Keys, Mapping[Any, Any]]]:
    """Every dictionary in the file, in the order saved."""
    if isinstance(content, list | tuple) and not keys:
        content = dict(enumerate(content))
    if isinstance(content, Mapping) and depth:
        yield keys, content
        for key, value in content.items():
            yield from _dictionaries(value, (*keys, key), depth - 1)


def _candidates(content: Any, expected: Mapping[str, Tensor]) -> list[_Weights]:
    """Those that have the most expected names. Wrappers such as DataParallel and Lightning add prefixes."""
    found = []
    for keys, entries in _dictionaries(content):
        place = "".join(f"{key}." for key in keys)
        state = {
            key: _Saved((*keys, key), value)
            for key, value in entries.items()
            if isinstance(key, str) and isinstance(value, Tensor)
        }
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
) -> tuple[State, list[str]]:
    candidates = _candidates(content, expected)
    if not any(each.inside.keys() & expected.keys() for each in candidates):
        values = [content, *(v for _, entries in _dictionaries(content) for v in entries.values())]
        if any(isinstance(value, Inert) and "_modules" in value.attributes for value in values):
            raise ConxpError(
                f"{file} holds a whole pickled model, and conxp runs no code from a file. Save the weights "
                "with torch.save(model.state_dict(), path)."
            )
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
    copies = {saved.keys for each in others for saved in each.inside.values()}
    outside = {key: v for key, v in chosen.outside.items() if v.keys not in copies}
    layers = {key: v for key, v in outside.items() if v.tensor.ndim > 1}
    if small := [key for key in outside if key not in layers]:
        listed = ", ".join(small[:5]) + ", ..." * (len(small) > 5)
        notes.append(f"Left out of the checkpoint, as no part of the architecture: {listed}.")
    return chosen.inside | layers, notes


def _as_transformers_reads(state: State, module: Any) -> State:
    """transformers renames tensors as it loads them, and cuts some up. Its copy shows what became of each."""
    if not hasattr(module, "base_model_prefix") or state.keys() <= module.state_dict().keys():
        return state
    given = {key: saved.tensor.to(torch.float32, copy=True) for key, saved in state.items()}
    names = {tensor.untyped_storage().data_ptr(): key for key, tensor in given.items()}
    options = {
        "config": copy.deepcopy(module.config),
        "dtype": torch.float32,
        "ignore_mismatched_sizes": True,
    }
    with suppress(Exception), unlogged():  # a subclass may be built in a way of its own
        twin = type(module).from_pretrained(None, state_dict=dict(given), **options).state_dict()
        sources = {key: names.get(tensor.untyped_storage().data_ptr()) for key, tensor in twin.items()}
        left = {key: saved for key, saved in state.items() if key not in sources.values()}
        return left | {key: _Saved(state[old].keys, twin[key]) for key, old in sources.items() if old}
    return state


@contextmanager
def unlogged() -> Iterator[None]:
    """Libraries log what conxp checks for itself."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(disabled)


def _respelled(state: State, module: nn.Module) -> State:
    """A wrapper around a part, as in `features.module.0`, puts its name in the middle."""

    def bare(key: str) -> str:
        return re.sub(r"\b(module|_orig_mod|_checkpoint_wrapped_module)\.", "", key)

    expected = module.state_dict()
    lacking = {bare(key): key for key in expected if key not in state}
    return {key if key in expected else lacking.pop(bare(key), key): saved for key, saved in state.items()}


def _fit_head(module: nn.Module, state: State, needs_head: bool) -> list[str]:
    """Make the module's last layer and the checkpoint's agree, changing either in place."""
    layers: dict[str, Any] = {
        key: layer for key, layer in module.named_modules() if isinstance(layer, WEIGHTED)
    }
    linear = [key for key, layer in layers.items() if isinstance(layer, nn.Linear)]
    last, notes, expected = ["", *layers, *linear][-1], [], module.state_dict()
    if f"{last}.weight" in expected.keys() - state.keys():
        # The user may have replaced the layer, or the container in which it is the only one with weights.
        part = last.rpartition(".")[0]
        alone = all(key.startswith(f"{last}.") for key in expected if key.startswith(f"{part}."))
        part = part if part and linear and alone else last
        saved_head = [key for key in state if key.startswith(f"{part}.")]
        steps = {key.rpartition(".")[0] for key in saved_head}
        if linear and not needs_head:  # a backbone's own last layer must keep its weights
            for key in saved_head:
                del state[key]
            state |= {key: _Saved((), v) for key, v in layers[last].state_dict(prefix=f"{last}.").items()}
        elif len(steps) == 1 and re.fullmatch(
            rf"({re.escape(last)}|{re.escape(part)})(\.\d+)*", step := steps.pop()
        ):
            # As from `model.fc = Sequential(Dropout(), Linear(...))`. Layers with no weights leave no trace.
            state |= {last + key.removeprefix(step): state.pop(key) for key in saved_head}
            notes.append(
                f"Head: {step}, taking the rest of {part} to be dropout. If it is not, give --model "
                "package.module:function."
            )
    # Only a last layer can have another number of outputs, and leave the others fitting.
    for key, layer in layers.items():
        saved, has_bias = state.get(f"{key}.weight"), f"{key}.bias" in state
        if saved is None or saved.tensor.shape[1:] != layer.weight.shape[1:]:
            continue
        if len(saved.tensor) != len(layer.weight) or (key == last and has_bias != (layer.bias is not None)):
            _resize(module, layer, len(saved.tensor), has_bias)
    return notes


def _resize(module: nn.Module, layer: Any, count: int, has_bias: bool) -> None:
    vars(module).update({name: count for name in COUNTS if vars(module).get(name) == len(layer.weight)})
    vars(layer).pop("stddev", None)  # torchvision's, for initialising; saved runs' fingerprints lack it
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", count)
    layer.weight = nn.Parameter(layer.weight.new_empty(count, *layer.weight.shape[1:]))
    layer.bias = nn.Parameter(layer.weight.new_empty(count)) if has_bias else None


def _settle_unused(module: Any, state: State) -> None:
    """What plays no part in a prediction may be on one side only."""
    expected = module.state_dict()
    for key in state.keys() - expected.keys():
        # TorchScript, and older versions of a layer, also save what the layer works out for itself.
        own = functools.reduce(lambda owner, name: getattr(owner, name, None), key.split("."), module)
        if AUXILIARY.match(key) or (isinstance(own, Tensor) and own.equal(state[key].tensor.to(own))):
            del state[key]
    for key, tensor in expected.items():
        if AUXILIARY.match(key) and key not in state and tensor.is_floating_point():
            state[key] = _Saved((), torch.full_like(tensor, torch.nan))  # so that any use of it would show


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
    saved = (entries.get(key) for _, entries in _dictionaries(content, depth=2) for key in CLASS_KEYS)
    return next(filter(None, map(in_order, saved)), [])


def in_order(names: Any) -> list[str]:
    """From a list, or a mapping either way between names and outputs. Empty if it is neither."""
    if isinstance(names, Mapping):
        numbers = [str(i) for i in range(len(names))]
        ways = {str(v): k for k, v in names.items()}, {str(k): v for k, v in names.items()}
        lists = ([way.get(number) for number in numbers] for way in ways)
        names = next((each for each in lists if all(isinstance(n, str) for n in each)), None)
    names = names.tolist() if isinstance(names, np.ndarray) else names
    return list(names) if isinstance(names, list | tuple) and all(isinstance(n, str) for n in names) else []
