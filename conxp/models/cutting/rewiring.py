"""The values of a model's own tensors with which its last map computes another weight and bias.

Whatever follows a product scales each of its weights by some factor and adds something, as averaging,
a temperature and LoRA do. Two trials find both. The result is then checked by computing the map anew.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import torch
from torch import Tensor

from conxp.errors import ConxpError
from conxp.models.cutting.graphs import Graph, constant, needed, replay
from conxp.models.cutting.last_map import LastMap

Values = dict[int, Tensor]
"""By their places in the graph."""
Spread = Callable[[Tensor], Values]
"""From what a layer is to compute with, to the values of the tensors that it makes that from."""


def rewired(last: LastMap, weight: Tensor, bias: Tensor, resize: bool) -> dict[str, Tensor]:
    """By their keys. With `resize`, the number of classes may change."""
    graph = last.graph
    if last.clips:
        raise ConxpError(
            "The model has a ReLU between its last weights and its logits, so no weights give it that head. "
            "An ONNX export of it can take any."
        )
    weight, bias = fitted_to(last, weight, bias, resize)
    count, values = len(weight), dict[int, Tensor]()
    # For another number of classes, the map is solved for some at a time, and their tensors are joined.
    if count != last.count:
        values = {leaf: replay(graph, leaf, {}) for leaf in _biases(last)}
        for place in set(last.last) - {group[0] for group in last.readers}:
            values |= {leaf: 0 * replay(graph, leaf, {}) for leaf in _leaves(graph, place)}
    parts = [
        _solved(last, values, weight[rows % count], bias[rows % count])
        for rows in torch.arange(-(-count // last.count) * last.count).split(last.count)
    ]
    joined = {place: _joined(last, [part[place] for part in parts], count) for place in parts[0]}
    return {key: value for place, value in joined.items() for key in graph[place].keys}


def fitted_to(last: LastMap, weight: Tensor, bias: Tensor, resize: bool) -> tuple[Tensor, Tensor]:
    """A single logit is the difference of the two that conxp makes of it."""
    width = sum(last.widths) - resize * sum(last.graph[place].shape[1] for place in last.clips)
    count = len(weight) if resize else max(2, last.count)
    if weight.shape != (count, width):
        raise ConxpError(f"The head's weight must have the shape {[count, width]}, not {[*weight.shape]}.")
    return (weight.diff(dim=0), bias.diff()) if last.count == 1 and not resize else (weight, bias)


def _joined(last: LastMap, parts: list[Tensor], count: int) -> Tensor:
    if last.count not in parts[0].shape:
        return parts[0]
    axis = parts[0].shape.index(last.count)
    return torch.cat(parts, axis).narrow(axis, 0, count)


def _leaves(graph: Graph, place: int) -> list[int]:
    """The model's own tensors that a step's fixed inputs come from."""
    fixed = (step for step in graph[place].inputs if not graph[step].varies)
    return sorted({leaf for step in fixed for leaf in needed(graph, step) if graph[leaf].keys})


def _solved(last: LastMap, values: Values, weight: Tensor, bias: Tensor) -> Values:
    graph, values, start = last.graph, dict(values), 0
    wanted = torch.column_stack([weight, bias])

    def affine(trial: Mapping[int, Tensor]) -> Tensor:
        return torch.column_stack(last.affine({p: constant(v) for p, v in {**values, **trial}.items()}))

    def solve(ways: Iterable[Spread], columns: slice | int) -> None:
        for spread in ways:
            goal = wanted[:, columns]
            one, two = (affine(spread(torch.full_like(goal, level)))[:, columns] for level in (1, 2))
            # What a mask rules out has no slope.
            trial = spread((1 + (goal - one) / (two - one)).nan_to_num(0, 0, 0))
            if _close(affine(trial)[:, columns], goal):
                return values.update(trial)

    for group, width in zip(last.readers, last.widths, strict=True):
        columns, start = slice(start, start + width), start + width
        solve((way for place in group for way in _ways(graph, place, last.count, width)), columns)
    if not _close(affine({})[:, -1], bias):
        solve((partial(_shaped, graph, leaf) for leaf in _biases(last)), -1)
    reached = affine({})
    if not _close(reached[:, :-1], weight):
        raise ConxpError(
            "No values of the model's own tensors give it that head: its last layer normalises its weights, "
            "shares them, or holds them as constants. An ONNX export of it can take any head."
        )
    # Adding the same to every logit changes nothing.
    if not _close(reached[:, -1] + (bias[0] - reached[0, -1]) * (last.count > 1), bias):
        raise ConxpError("The model's last layer has no bias, so it cannot take one. Fit the head without.")
    return values


def _shaped(graph: Graph, leaf: int, value: Tensor) -> Values:
    return {leaf: value.reshape(graph[leaf].shape)}


def _ways(graph: Graph, place: int, count: int, width: int) -> list[Spread]:
    """To make a product's weights a given matrix: plainly, under a mask, or as a direction and its length."""
    step = graph[place]
    operands = [p for p in step.inputs if not graph[p].varies and graph[p].size % (count * width) == 0]
    leaves = [p for operand in operands[-1:] for p in needed(graph, operand) if graph[p].keys]
    full = sorted(
        (p for p in leaves if graph[p].size == count * width), key=lambda p: "mask" in graph[p].keys[0]
    )

    def spread(matrix: Tensor) -> Values:
        main = matrix.reshape(graph[full[0]].shape)
        values = {leaf: torch.ones_like(main) for leaf in full} | {full[0]: main}
        for leaf in set(leaves) - set(full):
            shape = graph[leaf].shape
            if len(shape) in (0, main.ndim) and all(
                s in (1, o) for s, o in zip(shape, main.shape, strict=False)
            ):
                values[leaf] = main.square().sum_to_size(shape).sqrt()
                values[full[0]] = main.where(values[leaf] > 0, 1)  # a direction of zeros has no length
        return values

    if not full:
        return []
    ways = [spread, lambda matrix: spread(matrix.T)]
    return ways if graph[full[0]].shape[0] == count else ways[::-1]


def _biases(last: LastMap) -> list[int]:
    """The model's tensors that the map uses and that have a number for each class, those so named first."""
    graph = last.graph
    cut = {p: constant(torch.zeros(0)) for group in last.readers for r in group for p in graph[r].sources}
    found = [p for p in needed(graph, last.target, cut) if graph[p].keys and graph[p].size == last.count]
    return sorted(
        (p for p in found if graph[p].shape[-1:] != (1,) or last.count == 1),
        key=lambda p: "bias" not in graph[p].keys[0],
    )


def _close(ours: Tensor, wanted: Tensor) -> bool:
    size = wanted.nan_to_num(0, 0, 0).abs().median()
    return torch.allclose(ours, wanted, 1e-7, 1e-7 * max(float(size), 1e-3))
