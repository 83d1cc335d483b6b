"""What a model computed on one batch, step by step, whichever library ran it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

RESHAPES = {"view", "unsafe_view", "reshape", "flatten", "squeeze", "unsqueeze"}
RESHAPES |= {"clone", "to_copy", "detach", "alias"}
"""These keep the numbers and their order. A step of any library goes by torch's name for it."""


@dataclass(frozen=True, eq=False)
class Step:
    """One tensor, and how it came from earlier ones."""

    name: str
    shape: tuple[int, ...]
    inputs: tuple[int, ...] = ()
    compute: Callable[..., Tensor] | None = None
    """From the inputs' values, in float64."""
    sources: tuple[int, ...] = ()
    """The inputs that depend on the images."""
    varies: bool = False
    affine: bool = False
    """In its sources, by the kind of step that it is."""
    axis: int | None = None
    """For a product or a convolution with fixed weights, the axis of its one source that they sum over."""
    keys: tuple[str, ...] = ()
    """Its names among the model's weights, or in an ONNX graph."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Graph = Sequence[Step]
"""In the order of their computing. A tensor is known by its place."""


def constant(tensor: Tensor, keys: tuple[str, ...] = ()) -> Step:
    def value() -> Tensor:
        return tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else None, copy=True)

    return Step("constant", tuple(tensor.shape), compute=value, keys=keys)


def needed(graph: Graph, target: int, changed: Mapping[int, Step] | None = None) -> list[int]:
    """The target and all that it was computed from, in order."""
    found, changed = {target}, changed or {}
    for place in range(target, -1, -1):
        if place in found:
            found.update(changed.get(place, graph[place]).inputs)
    return sorted(found)


def replay(graph: Graph, target: int, changed: Mapping[int, Step]) -> Tensor:
    values: dict[int, Tensor] = {}
    for place in needed(graph, target, changed):
        step = changed.get(place, graph[place])
        if step.compute is None:
            raise RuntimeError(f"the step {step.name} cannot be repeated")
        values[place] = step.compute(*map(values.__getitem__, step.inputs))
    return values[target]


def behind(graph: Graph, target: int, passes: Callable[[int], bool]) -> list[int]:
    """The steps at which every way back from the target towards the images stops passing."""
    met = {target}
    for place in range(target, -1, -1):
        if place in met and graph[place].sources and passes(place):
            met.remove(place)
            met.update(graph[place].sources)
    return sorted(met)


def origin(graph: Graph, place: int) -> int:
    """The first tensor that held these numbers."""
    return behind(graph, place, lambda step: graph[step].name in RESHAPES)[0]


def is_affine_in(graph: Graph, target: int, given: Collection[int]) -> bool:
    return {*behind(graph, target, lambda step: graph[step].affine and step not in given)} <= {*given}
