"""Where in the picture: a model's own map of features, from about 70% of the way through it.

No layer is named. In the graph of the pass, a block's output is a sum or a join that everything goes through.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn

from conxp.models.cutting.graphs import RESHAPES, Graph, Step, needed
from conxp.models.cutting.halves import CPU_ROWS
from conxp.models.cutting.recording import Recorder
from conxp.models.encoders import evaluating
from conxp.models.loading.exported import Exported
from conxp.models.loading.onnx_models import OnnxModel

DEPTH = 0.7
LEEWAY = 0.25
"""How much further from that depth a block's output may be than some other tensor."""
SMALLEST, LARGEST = 7, 16
MOST_EXTRA_TOKENS = 9
JOINS = {"add", "cat"}
ACTIVATIONS = {"relu", "hardtanh", "leaky_relu", "prelu", "elu", "gelu", "silu", "mish", "hardswish", "tanh"}
KEPT = {*JOINS, *ACTIVATIONS, "convolution", "transformer_encoder_layer_fwd"}


class _Layout(NamedTuple):
    height: int
    width: int
    axes: tuple[int, ...]
    """The tensor's, in the order of images, positions and channels."""

    def patches(self, tensor: Tensor) -> Tensor:
        """Class and register tokens come first."""
        tokens = tensor.permute(self.axes).flatten(1, -2)[:, -self.height * self.width :]
        grid = tokens.unflatten(1, (self.height, self.width)).movedim(3, 1).float()
        size = min(self.height, LARGEST), min(self.width, LARGEST)
        pooled = grid.clone() if size == self[:2] else nn.functional.adaptive_avg_pool2d(grid, size)
        return pooled.movedim(1, 3)


def features_and_patches(module: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor | None]:
    """float32[B, d] and float32[B, h, w, C], from one pass on the batch's device. `module` is an encoder's.

    The patches are None if the model has no tensor with a place for each part of the picture.
    """
    exported = next((part for part in module.modules() if isinstance(part, Exported)), None)
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), batch.dtype)
    features, patches = [], []
    with evaluating(module, batch.device):
        # Every candidate is held until the pass ends, so the parts are small.
        for part in batch.to(dtype).split((exported and exported.rows) or CPU_ROWS):
            given = exported.filled(part) if exported else part
            own, grid = (
                _named(module, exported, given)
                if isinstance(exported, OnnxModel)
                else _recorded(module, given)
            )
            features.append(own[: len(part)].reshape(len(part), -1).float())
            patches += [] if grid is None else [grid[: len(part)]]
    alike = len(patches) == len(features) and len({grid.shape[1:] for grid in patches}) == 1
    return torch.cat(features), torch.cat(patches) if alike else None


def _recorded(module: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor | None]:
    layouts, grids = {}, {}

    def watch(place: int, step: Step, sources: Sequence[Tensor], output: Tensor) -> None:
        usable = step.name in KEPT and output.is_floating_point() and not output.is_mkldnn
        if usable and (layout := _layout(step.shape, batch.shape)):
            layouts[place], grids[place] = layout, layout.patches(output)

    with suppress(NotImplementedError):  # for tensors or kernels of a kind that cannot be watched
        with (recorder := Recorder(batch, watch)):
            features = module(batch)
        return features, grids.get(_chosen(recorder.graph, recorder.place(features), layouts))
    return module(batch), None


def _named(module: nn.Module, model: OnnxModel, batch: Tensor) -> tuple[Tensor, Tensor | None]:
    graph, traced = model.graph, model.traced_shape
    found = {p: _layout(step.shape, traced) for p, step in enumerate(graph) if step.name in KEPT}
    outputs = [place for place, step in enumerate(graph) if step.varies and step.keys[0] in model.outputs]
    end = max([graph[tap.place].sources[0] for tap in getattr(module, "taps", ())] or outputs)
    place = _chosen(graph, end, {place: layout for place, layout in found.items() if layout})
    with model.watching([place] if place else []) as watched:
        features = module(batch)
    layout = _layout(watched[place].shape, batch.shape) if place else None
    return features, layout.patches(watched[place]) if layout else None


def _layout(shape: Sequence[int], batch: Sequence[int]) -> _Layout | None:
    """A grid has the picture's proportions. Tokens that fill one have a few others at most."""
    if len(batch) < 3:
        return None
    rows, aspect = batch[0], batch[2] / batch[1] if batch[-1] <= 4 else batch[-1] / batch[-2]

    def fits(height: int, width: int) -> bool:
        return min(height, width) > 1 and abs(width - height * aspect) < max(1, aspect) + (aspect != 1)

    options = []
    if len(shape) == 4 and shape[0] == rows:
        options = [_Layout(shape[a[1]], shape[a[2]], a) for a in ((0, 2, 3, 1), (0, 1, 2, 3))]
    for axes in ((0, 1, 2), (1, 0, 2), (0, 2, 1)) if len(shape) == 3 else ():
        count = shape[axes[1]] if shape[axes[0]] == rows else 0
        near = math.isqrt(int(count / aspect))
        grids = [
            (h, w) for h in range(max(2, near - 1), near + 2) for w in range(count // h - 4, count // h + 1)
        ]
        grids = [(h, w) for h, w in grids if fits(h, w) and count - h * w <= MOST_EXTRA_TOKENS]
        grids.sort(key=lambda grid: (abs(grid[1] - grid[0] * aspect) >= 1, count - math.prod(grid)))
        options += [_Layout(*grid, axes) for grid in grids]
    return next((layout for layout in options if fits(*layout[:2])), None)


def _chosen(graph: Graph, end: int, layouts: Mapping[int, _Layout]) -> int:
    """The place of the tensor to take, or 0 if there is none."""
    steps = [place for place in needed(graph, end) if graph[place].varies]
    counts = [*accumulate(bool(graph[p].axis or re.search("conv|transformer", graph[p].name)) for p in steps)]
    depths = {place: count / counts[-1] for place, count in zip(steps, counts, strict=True) if count}
    sides = {place: min(layout[:2]) for place, layout in layouts.items() if place in depths}
    usable = [place for place, side in sides.items() if side >= SMALLEST] or [*sides]
    narrows = [*_narrows(graph, steps)]
    if not usable or _reorders_tokens(graph, narrows):
        return 0

    def distance(place: int) -> tuple[float, int]:
        return round(abs(depths[place] - DEPTH), 9), -place

    limit = min(map(distance, usable))[0] + LEEWAY
    kinds = (
        sorted({*kind} & {*usable}) for kind in (_blocks(graph, steps, narrows, depths), narrows, usable)
    )
    options = next(kind for kind in kinds if kind and min(map(distance, kind))[0] <= limit)
    nearest = min(options, key=distance)
    # In a model with stages, the end of that one, unless it is the last.
    last = max(place for place in options if sides[place] == sides[nearest])
    return (
        last if any(side < sides[last] and depths[p] > depths[last] for p, side in sides.items()) else nearest
    )


def _narrows(graph: Graph, steps: Sequence[int]) -> Iterator[int]:
    """The tensors that everything later depends on alone."""
    last_use = {source: place for place in steps for source in graph[place].sources}
    reach = 0
    for place in steps:
        if reach <= place:
            yield place
        reach = max(reach, last_use.get(place, 0))


def _reorders_tokens(graph: Graph, narrows: Sequence[int]) -> bool:
    """Hiera shuffles them by window, so that they have the shape of a grid's rows but not their order."""
    start, shuffled = graph[0], False
    for step in (graph[place] for place in narrows):
        if step.name not in (*RESHAPES, "permute", "transpose"):
            start, shuffled = step, False
        shuffled |= step.name not in RESHAPES and len(step.shape) > 4
        if shuffled and len(step.shape) == 3 and step.shape == start.shape:
            return True
    return False


def _blocks(
    graph: Graph, steps: Sequence[int], narrows: Sequence[int], depths: Mapping[int, float]
) -> list[int]:
    """Their outputs, after any activation. The sum that follows attention is only half way through one."""
    attending = [place for place in steps if re.search("softmax|attention", graph[place].name)]
    whole, halves = list[int](), list[int]()
    for before, place, after in zip(narrows, narrows[1:], [*narrows[2:], 0], strict=False):
        joins = graph[place].name in JOINS and len(graph[place].sources) > 1
        if joins and depths.get(place, 0) > depths.get(before, 0):
            kind = halves if any(before < step < place for step in attending) else whole
            kind.append(after if graph[after].name in ACTIVATIONS else place)
    return whole or halves
