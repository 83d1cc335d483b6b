"""The graph of a pass through torch. Modules, TorchScript and exported programs all end in the same calls."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from conxp.models.cutting.graphs import RESHAPES, Step, constant

SUMS = {"add", "sub", "rsub", "neg", "mean", "sum", "cat", "stack", "copy", "fill", "masked_fill", "where"}
SUMS |= {"avg_pool2d", "adaptive_avg_pool2d", "constant_pad_nd", "index_put", "index_fill", "as_strided"}
SUMS |= {"t", "transpose", "permute", "flip", "roll", "expand", "repeat", "select", "slice", "unbind"}
SUMS |= {"split", "split_with_sizes", "index", "index_select", "gather", *RESHAPES}
"""Affine in all of their floating-point inputs at once."""
PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "linear_pointwise": 0, "convolution": 0, "addmm": 1, "baddbmm": 1}
"""With the place of the first factor among their arguments."""

Watcher = Callable[[int, Step, Sequence[Tensor], Tensor], None]
"""Given each step that depends on the images, with its place, its sources' values and its own."""


class Recorder(TorchDispatchMode):
    """A tensor is known by its memory, since TorchScript and views make new objects for old numbers."""

    def __init__(
        self, batch: Tensor, watch: Watcher | None = None, weights: Mapping[str, Tensor] | None = None
    ) -> None:
        super().__init__()
        self.graph, self.watch = [Step("input", tuple(batch.shape), varies=True)], watch
        self.places = {_memory(batch): 0}
        self.writes: dict[Hashable, list[int]] = defaultdict(list)
        self.keys: dict[Hashable, tuple[str, ...]] = defaultdict(tuple)
        for key, tensor in (weights or {}).items():
            if isinstance(tensor, Tensor):
                self.keys[_memory(tensor)] += (key,)

    def place(self, tensor: Tensor) -> int:
        memory = _memory(tensor)
        if memory not in self.places:
            self._add(tensor, constant(tensor, self.keys[memory]))
        place = self.places[memory]
        if later := [write for write in self.writes.get(memory[0], ()) if write > place]:
            # Another view has changed it. A replay does the same, if it takes those steps first.
            sources = tuple(step for step in (place, *later) if self.graph[step].varies)
            shape, inputs = tuple(tensor.shape), (place, *later)
            return self._add(tensor, Step("written", shape, inputs, _first, sources, bool(sources), True))
        return place

    def _add(self, tensor: Tensor, step: Step) -> int:
        self.places[_memory(tensor)] = place = len(self.graph)
        self.graph.append(step)
        return place

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves, tree = tree_flatten((args, kwargs or {}))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        inputs = tuple(map(self.place, tensors))
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__.strip("_")
        varying = [self.graph[place].varies for place in inputs]
        sources = tuple(place for place in inputs if self.graph[place].varies)
        read = [tensor for tensor, varies in zip(tensors, varying, strict=True) if varies]
        affine, axis = _kind(name, varying, args, kwargs or {})
        blanks = [Tensor if isinstance(leaf, Tensor) else _in_float64(leaf) for leaf in leaves]
        for number, output in enumerate(tree_leaves(result)):
            if not isinstance(output, Tensor):
                continue
            if name.endswith("_like") or name.startswith("new_"):  # they read nothing but a shape
                self._add(output, constant(output.clone()))
                continue
            exact = affine and all(tensor.is_floating_point() for tensor in (*read, output))
            compute = _linear if name == "linear_pointwise" else _Call(func, blanks, tree, number)
            step = Step(name, tuple(output.shape), inputs, compute, sources, bool(sources), exact, axis)
            place = self._add(output, step)
            if func._schema.is_mutable and any(output is tensor for tensor in tensors):
                self.writes[_memory(output)[0]].append(place)
            if self.watch and sources:
                self.watch(place, step, read, output)
        return result


class _Call:
    def __init__(self, function: Any, blanks: list[Any], tree: Any, number: int) -> None:
        self.function, self.blanks, self.tree, self.number = function, blanks, tree, number

    def __call__(self, *tensors: Tensor) -> Tensor:
        given = iter(tensors)
        args, kwargs = tree_unflatten([next(given) if b is Tensor else b for b in self.blanks], self.tree)
        return tree_leaves(self.function(*args, **kwargs))[self.number]


def _kind(name: str, varying: list[bool], args: Any, kwargs: Any) -> tuple[bool, int | None]:
    """Whether it is affine in the inputs that vary, and its `Step.axis`."""
    only = varying.index(True) if sum(varying) == 1 else -1
    if name == "convolution":
        return only == 0, 1 if only == 0 else None
    if name in PRODUCTS:
        axis = {0: -1, 1: -2}.get(only - PRODUCTS[name])
        return axis is not None, axis
    if "batch_norm" in name:  # its one flag says whether it uses the batch's own statistics
        return only == 0 and not any(arg is True for arg in args), None
    if name == "div":
        return only == 0 and not kwargs.get("rounding_mode"), None
    return name in SUMS or (name == "mul" and only >= 0), None


def _memory(tensor: Tensor) -> tuple[Hashable, ...]:
    if tensor.layout != torch.strided:
        return (id(tensor), tensor.layout)
    storage = StorageWeakRef(tensor.untyped_storage())  # which keeps its address from being used again
    return storage, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _in_float64(argument: Any) -> Any:
    return torch.float64 if isinstance(argument, torch.dtype) and argument.is_floating_point else argument


def _linear(*tensors: Tensor) -> Tensor:
    """oneDNN's own takes no float64."""
    return torch.nn.functional.linear(*tensors)


def _first(tensor: Tensor, *others: Tensor) -> Tensor:
    return tensor
