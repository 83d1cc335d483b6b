"""The values of a model's own tensors with which its last map computes another weight and bias.

Whatever follows a product scales each of its weights by some factor and adds something, as averaging,
a temperature and LoRA do. Two trials find both. The result is then checked by computing the map anew.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from conxp.errors import ConxpError
from conxp.models.cutting.graphs import Graph, constant, needed, replay
from conxp.models.cutting.last_map import LastMap

Values = dict[int, Tensor]
"""By their places in the graph."""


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
    if (
        count != last.count
    ):  # the map is solved for so many classes at a time, and all that they have is joined
        values = {leaf: replay(graph, leaf, {}) for leaf in _biases(last)}
        for place in set(last.last) - {group[0] for group in last.readers}:
            values |= {leaf: 0 * replay(graph, leaf, {}) for leaf in _leaves(graph, place)}
    parts = [
        _solved(last, values, weight[rows % count], bias[rows % count])
        for rows in torch.arange(-(-count // last.count) * last.count).split(last.count)
    ]
    values = (
        parts[0]
        if count == last.count
        else {p: _joined(last, [v[p] for v in parts], count) for p in parts[0]}
    )
    return {key: value for place, value in values.items() for key in graph[place].keys}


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

    def affine(trial: Mapping[int, Tensor]) -> tuple[Tensor, Tensor]:
        return last.affine({place: constant(value) for place, value in {**values, **trial}.items()})

    def solve(
        spread: Callable[[Tensor], Values], wanted: Tensor, part: Callable[[Tensor, Tensor], Tensor]
    ) -> bool:
        one, two = (part(*affine(spread(torch.full_like(wanted, level)))) for level in (1, 2))
        # What a mask rules out has no slope, and stays as it is.
        trial = spread((1 + (wanted - one) / (two - one)).nan_to_num(0, 0, 0))
        if found := _close(part(*affine(trial)), wanted):
            values.update(trial)
        return found

    for group, width in zip(last.readers, last.widths, strict=True):
        columns, start = slice(start, start + width), start + width
        ways = (way for place in group for way in _ways(graph, place, last.count, width))
        if not any(solve(way, weight[:, columns], lambda w, b, at=columns: w[:, at]) for way in ways):  # type: ignore[misc]
            raise ConxpError(
                "The model's last layer cannot take those weights: it normalises its own, as a cosine head "
                "does, or holds them as constants, as frozen TorchScript does. An ONNX export can take any."
            )
    now = affine({})[1]
    # Adding the same to every logit changes nothing.
    if _close(now, bias) or (last.count > 1 and _close(now - now[0], bias - bias[0]) and not _biases(last)):
        return values
    for leaf in _biases(last):
        if solve(lambda value, at=leaf: {at: value.reshape(graph[at].shape)}, bias, lambda w, b: b):  # type: ignore[misc]
            return values
    raise ConxpError("The model's last layer has no bias, so it cannot take one. Fit the head without.")


def _ways(graph: Graph, place: int, count: int, width: int) -> list[Callable[[Tensor], Values]]:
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
            if all(side in (1, own) for side, own in zip(shape, main.shape, strict=False)):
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
