"""An image encoder: a module, its preprocessing, and a fingerprint that changes whenever either does."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from conxp.models.precision import whole_float32

Preprocess = Callable[[Image.Image], Tensor]


@dataclass(frozen=True)
class Encoder:
    name: str
    fingerprint: str
    preprocessing: str
    """In words, for people."""
    load: Callable[[], tuple[nn.Module, Preprocess | None]]
    """Called only if an image is not cached. With no preprocessing, a data set's tensors go straight in."""
    at_hand: bool = False
    """The module is in memory, so the cache can be checked against it for next to nothing."""

    @classmethod
    def of(cls, module: nn.Module, preprocess: Preprocess | None, name: str, variant: str = "") -> Encoder:
        """`variant` is whatever else decides the output, such as the layer at which a hook reads it."""
        steps = getattr(preprocess, "transforms", [preprocess] if preprocess else [])
        described = ", ".join(" ".join(_without_addresses(step).split()) for step in steps)
        mark = fingerprint(module, preprocess, variant)
        return cls(name, mark, described, lambda: (module, preprocess), at_hand=True)


def fingerprint(module: nn.Module, preprocess: Preprocess | None = None, variant: str = "") -> str:
    """Covers the weights, each layer's settings and code, and what the preprocessing does to test cards."""
    state = hashlib.sha256(variant.encode())
    for name, layer in module.named_modules():
        plain = {k: v for k, v in vars(layer).items() if _is_plain(v) and k != "training" and k[0] != "_"}
        state.update(repr((name, type(layer).__name__, sorted(plain.items()))).encode())
        if code := getattr(layer.forward, "__code__", None):
            state.update(code.co_code + repr((code.co_names, [*filter(_is_plain, code.co_consts)])).encode())
        loose = [value for value in vars(layer).values() if isinstance(value, Tensor)]
        for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False), *loose):
            state.update(_bytes(tensor))
    if preprocess:
        for shape in (29, 41, 3), (701, 523, 3):
            card = np.random.RandomState(0).randint(0, 256, shape, dtype=np.uint8)
            state.update(_bytes(preprocess(Image.fromarray(card))))
    return state.hexdigest()[:32]


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data


def _without_addresses(thing: object) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(thing))


class _OneDnnLinear(TorchFunctionMode):
    """Sends float32 linear layers to oneDNN, which unlike torch's default BLAS is fast on AMD CPUs too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and len(args) == 3:
            batch, weight, bias = args
            tensors = args[: 2 if bias is None else 3]
            plain = all(type(t) in (Tensor, nn.Parameter) and t.dtype == torch.float32 for t in tensors)
            # oneDNN reads the bias's memory as it lies, with no regard for its strides or its shape.
            in_a_row = bias is None or (bias.is_contiguous() and bias.shape == weight.shape[:1])
            if plain and in_a_row and batch.dim() >= weight.dim() == 2:
                return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return func(*args, **(kwargs or {}))


_locks: WeakKeyDictionary[nn.Module, RLock] = WeakKeyDictionary()


@contextmanager
def evaluating(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Eval mode on the device with no gradients. Afterwards the module is as the caller had it.

    Threads that share a layer take turns, or one would restore its mode or hook it under the other.
    """
    one_dnn = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    one_dnn = one_dnn and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    with ExitStack() as undo:
        for layer in sorted(module.modules(), key=id):
            undo.enter_context(_locks.setdefault(layer, RLock()))
            undo.callback(setattr, layer, "training", layer.training)
        undo.callback(module.to, next((parameter.device for parameter in module.parameters()), device))
        module.eval().to(device)
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            whole_float32(device),
            _OneDnnLinear() if one_dnn else nullcontext(),
        ):
            yield
