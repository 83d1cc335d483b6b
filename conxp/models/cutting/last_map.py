"""The last affine map in a graph: the features that it reads, and its weight and bias.

Going back from the logits through affine steps, every way must end at a product with fixed weights. What
those products read are the features. So two averaged heads are one map, as are a 1×1 convolution and the
pooling after it. The map is affine by the kinds of its steps, and its derivative is therefore its weight.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from conxp.models.cutting.graphs import Graph, Step, behind, is_affine_in, origin, replay

ROWS_PER_GRADIENT = 64


@dataclass(frozen=True, eq=False)
class Tap:
    """How to get features from what one product reads."""

    place: int
    signature: tuple[int, float]
    from_end: int
    """Among the products of that signature. Places differ with the device and the size of the batch."""
    pooled: bool
    """It treats every position alike, so the map needs only their mean."""
    clipped: bool
    """A ReLU comes before that mean, as in SqueezeNet. What it adds to each class is a feature too."""
    shares: Tensor | None = None
    """Of each position in the mean, if they differ."""

    def features(self, source: Tensor, output: Tensor, axis: int, rows: int) -> Tensor:
        if not self.pooled:
            return source.reshape(rows, -1).clone()
        parts = [
            _by_position(t, axis, rows) for t in (source, *((-output).relu() for _ in range(self.clipped)))
        ]
        if self.shares is None:
            return torch.cat([part.mean(1) for part in parts], 1)
        return torch.cat([self.shares.to(part) @ part for part in parts], 1)


def signature(graph: Graph, step: Step) -> tuple[int, float] | None:
    if step.axis is None:
        return None
    source = graph[step.sources[0]]
    return source.shape[step.axis], step.size / max(1, source.size)


def _by_position(tensor: Tensor, axis: int, rows: int) -> Tensor:
    return tensor.movedim(axis, -1).reshape(rows, -1, tensor.shape[axis])


@dataclass(frozen=True, eq=False)
class LastMap:
    graph: Graph
    target: int
    readers: tuple[tuple[int, ...], ...]
    """The products, in groups that read the same numbers."""
    last: tuple[int, ...]
    """The products that no other follows. LoRA's first one is a reader, and its second is last."""
    clips: Mapping[int, int]
    """The ReLU after each product that has one."""

    @property
    def rows(self) -> int:
        return self.graph[0].shape[0]

    @property
    def count(self) -> int:
        return self.graph[self.target].size // self.rows

    @cached_property
    def widths(self) -> list[int]:
        """For each group, the number of its features."""
        return [sum(self._widths(first)) for first, *_ in self.readers]

    def _widths(self, place: int) -> tuple[int, int]:
        step = self.graph[place]
        source = self.graph[step.sources[0]]
        read = source.shape[step.axis or 0] if _is_pointwise(self.graph, step) else source.size // self.rows
        return read, step.shape[1] if place in self.clips else 0

    def taps(self) -> list[Tap]:
        outputs: dict[int, Tensor] = {}
        firsts = [first for first, *_ in self.readers]
        with torch.enable_grad():
            logits = self.logits(
                torch.zeros(self.rows, sum(self.widths)).double().requires_grad_(), {}, outputs
            )
            mixture = torch.randn(
                logits.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
            )
            slopes = torch.autograd.grad(logits, [outputs[first] for first in firsts], mixture)
        return list(map(self._tap, firsts, slopes, strict=False))

    def _tap(self, place: int, slope: Tensor) -> Tap:
        graph, step = self.graph, self.graph[place]
        own, pooled = signature(graph, step), _is_pointwise(graph, step)
        assert own and step.axis
        tap = Tap(
            place, own, sum(signature(graph, s) == own for s in graph[place:]), pooled, place in self.clips
        )
        if not pooled or slope.ndim < 2:
            return tap
        slope = _by_position(slope, step.axis, self.rows)[0]
        shares = slope @ slope.sum(0)
        return tap if shares.allclose(shares[0], 1e-9, 0) else replace(tap, shares=shares / shares.sum())

    def logits(
        self, features: Tensor, changed: Mapping[int, Step], outputs: dict[int, Tensor] | None = None
    ) -> Tensor:
        """Each position gets the same features. `outputs` is given those of the products."""
        changed, outputs = dict(changed), {} if outputs is None else outputs
        for group, part in zip(self.readers, features.split(self.widths, 1), strict=True):
            read, added = part.split(self._widths(group[0]), 1)
            changed |= {place: self._reading(place, read, outputs) for place in group}
            if group[0] in self.clips:
                relu = self.clips[group[0]]
                changed[relu] = replace(self.graph[relu], compute=added[..., None, None].add)
        return replay(self.graph, self.target, changed).reshape(self.rows, -1)

    def _reading(self, place: int, features: Tensor, outputs: dict[int, Tensor]) -> Step:
        step = self.graph[place]
        (source,), at, axis = step.sources, step.inputs.index(step.sources[0]), step.axis or 0
        shape = self.graph[source].shape

        def compute(*fixed: Tensor) -> Tensor:
            assert step.compute
            if features.numel() == math.prod(shape):
                given = (
                    features.reshape(shape) if axis != -2 else features.reshape(*shape[:-2], -1, shape[-2]).mT
                )
                output = step.compute(*fixed[:at], given, *fixed[at:])
            else:  # one position is enough to compute
                given = features.reshape(self.rows, *[1] * (len(shape) - 2), -1).movedim(-1, axis)
                output = step.compute(*fixed[:at], given, *fixed[at:])
                spread = (
                    output.repeat_interleave(step.size // output.numel(), 0) if len(shape) == 2 else output
                )
                output = spread.expand(step.shape)
            outputs[place] = output
            return output.clone(memory_format=torch.contiguous_format)

        return replace(step, inputs=tuple(i for i in step.inputs if i != source), compute=compute)

    def affine(self, changed: Mapping[int, Step] | None = None) -> tuple[Tensor, Tensor]:
        return _weight_and_bias(
            lambda features: self.logits(features, changed or {}), self.rows, sum(self.widths)
        )


def last_map(graph: Graph, target: int) -> LastMap | None:
    def is_clip(place: int) -> bool:
        before = graph[graph[place].sources[0]] if graph[place].name == "relu" else graph[place]
        return before is not graph[place] and before.axis == 1 and _is_pointwise(graph, before)

    def products(place: int) -> list[int]:
        return behind(graph, place, lambda step: graph[step].affine and graph[step].axis is None)

    def read(place: int) -> int | None:
        return None if graph[place].axis is None else origin(graph, graph[place].sources[0])

    ends = products(target)
    clips = {
        graph[end].sources[0]: end for end in ends if is_clip(end) and graph[end].size > graph[target].size
    }
    last = sorted({*ends, *clips} - {*clips.values()})
    if None in map(read, last):
        return None
    groups: dict[object, list[int]] = {}
    for place in last:
        earlier, others = products(graph[place].sources[0]), {read(p) for p in last if p != place}
        for reader in earlier if {*map(read, earlier)} <= others else [place]:
            groups.setdefault((read(reader), reader if reader in clips else None), []).append(reader)
    return LastMap(graph, target, tuple(map(tuple, groups.values())), tuple(last), clips)


def last_maps(graph: Graph, output: int) -> Iterator[LastMap]:
    """That which gives the output, or else those that a softmax or the like may follow, latest first."""
    met = {output}
    for place in range(output, -1, -1):
        if place in met and graph[place].size == graph[output].size:
            if found := last_map(graph, place):
                yield found
            if graph[place].axis is None:
                met.update(graph[place].sources)


def affine_between(graph: Graph, start: int, target: int) -> tuple[Tensor, Tensor] | None:
    """The weight and bias that take one tensor, flattened, to another, if only affine steps lead there."""
    if not is_affine_in(graph, target, [start]):
        return None
    rows, step = graph[0].shape[0], graph[start]

    def logits(features: Tensor) -> Tensor:
        given = Step("features", step.shape, compute=features.reshape(step.shape).clone)
        return replay(graph, target, {start: given}).reshape(rows, -1)

    return _weight_and_bias(logits, rows, step.size // rows)


def _is_pointwise(graph: Graph, step: Step) -> bool:
    if step.axis != 1:
        return True
    source, kernel = (graph[place].shape[2:] for place in step.inputs[:2])
    return math.prod(kernel) == 1 and source == step.shape[2:]


def _weight_and_bias(logits: Callable[[Tensor], Tensor], rows: int, width: int) -> tuple[Tensor, Tensor]:
    """Differences would lose the weights of a class whose bias is huge."""
    with torch.enable_grad():
        features = torch.zeros(width, dtype=torch.float64, requires_grad=True)
        bias = logits(features.expand(rows, -1))[0]
        weight = [
            torch.autograd.grad(bias, features, units, retain_graph=True, is_grads_batched=True)[0]
            for classes in torch.arange(len(bias)).split(ROWS_PER_GRADIENT)
            for units in [torch.nn.functional.one_hot(classes, len(bias)).double()]
        ]
    return torch.cat(weight), bias.detach()
