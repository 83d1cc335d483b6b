"""Choosing where to cut a model, and checking that the halves still give its logits."""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, fx, nn

from conxp.errors import ConxpError
from conxp.models.cutting.graphs import Graph, needed, origin
from conxp.models.cutting.halves import FirstHalf, UpToLastMap, UpToLayer
from conxp.models.cutting.last_map import LastMap, affine_between, last_map, last_maps
from conxp.models.cutting.layers import last_linear, later_calls, later_layers, named_layer
from conxp.models.cutting.observing import Call, Observed, Value, observe
from conxp.models.encoders import Encoder, Preprocess, evaluating
from conxp.models.heads import last_steps, linear_head, plain_head, two_sided
from conxp.models.loading.checkpoints import COUNTS
from conxp.models.loading.exported import Exported

MAX_FEATURES = 8192
MOST_TRIED = 4
CPU = torch.device("cpu")
ENDING = re.compile("softmax|sigmoid|exp|log|reciprocal|div|amax|reducemax|^max$")
"""The steps of a softmax or a sigmoid, however it is written."""
UNFIT = (RuntimeError, TypeError, ValueError, IndexError, AttributeError)
"""What a head raises that is not the model's."""


@dataclass(frozen=True)
class Halves:
    encoder: Encoder
    head: nn.Module | None
    """A float64 copy, from [B, d] to logits. None for a backbone."""
    width: int
    """d, the number of features."""
    ending: str = ""
    """The model's last step over several outputs, which the head lacks: a sigmoid, say, or a softmax."""
    last: LastMap | None = None
    """The part of the model that the head's last linear layer, or a probe, stands for."""
    notes: tuple[str, ...] = ()


class _Cut(NamedTuple):
    first: FirstHalf
    where: str
    width: int
    head: nn.Module | None = None
    ending: str | None = None
    last: LastMap | None = None
    call: Call | None = None


def split(
    model: nn.Module,
    sample: Tensor,
    preprocess: Preprocess | None,
    name: str,
    layer: str | None = None,
    *,
    needs_head: bool = True,
    classes: int = 0,
) -> Halves:
    """Cut before the last affine map, or after `layer`. The cut is checked on the batch `sample`.

    `classes` is the number in the data, which helps to tell the scores of classes from other outputs.
    """
    with evaluating(model, CPU):
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), sample.dtype)
        seen = observe(model, sample := sample.to(dtype, copy=True), name)
        key = seen.answer(classes) if needs_head else seen.main
        output = seen.outputs[key]
        if not output.tensor.isfinite().logical_or(output.tensor.isneginf()).all():
            raise ConxpError(f"{name} gives NaN or infinite outputs. Check its weights and preprocessing.")
        cut: _Cut | None
        if layer:
            cut = _after(model, seen, named_layer(seen, layer, name), key, needs_head)
        elif needs_head:
            cut = _before_last_linear(model, seen, output) or _at_last_map(model, seen, output, sample)
        else:
            cut = _before_last_linear(model, seen, output) or _for_probe(model, seen, output, classes, name)
    if cut is None or (needs_head and cut.head is None):
        where = f"after {layer!r}" if layer else "at its last affine map"
        raise ConxpError(
            f"{name} cannot be cut {where}: the two halves do not reproduce its logits. "
            + _remedy(seen, "a layer that everything passes through")
            + " Or explain a new head on its features with --probe."
        )
    if cut.width > MAX_FEATURES:
        raise ConxpError(
            f"{name} has {cut.width:,} features there, and the limit is {MAX_FEATURES:,}. "
            + _remedy(seen, "a layer after the pooling")
        )
    encoder = _encoder(model, seen, cut, preprocess, name)
    ending = (cut.ending or "") * (output.tensor.shape[1] > 1)
    notes = (f"Of the model's outputs, conxp explains {key!r}.",) * (needs_head and len(seen.outputs) > 1)
    return Halves(encoder, two_sided(cut.head) if needs_head else None, cut.width, ending, cut.last, notes)


def _remedy(seen: Observed, layer: str) -> str:
    if seen.calls:
        return f"With --layer, name {layer} (the last are {seen.last_names})."
    return "Give the model as a torch module, or export it in floating point and ending in its logits."


def _encoder(
    model: nn.Module, seen: Observed, cut: _Cut, preprocess: Preprocess | None, name: str
) -> Encoder:
    """The fingerprint leaves out the head's layers, so a new head on the same backbone embeds nothing."""
    where = cut.where
    if isinstance(model, Exported):
        digest = model.digest(seen.graph)
        model, where = nn.Identity(), where + digest
    elif cut.call:
        index = seen.index(cut.call)
        later = {call.name for call in seen.calls if call.began > index}
        later |= {cut.call.name} if where.startswith("before") else set()
        model = _without(model, later - {call.name for call in seen.calls[:index]})
    return replace(Encoder.of(model, preprocess, name, where), load=lambda: (cut.first, preprocess))


def _before_last_linear(model: nn.Module, seen: Observed, output: Value) -> _Cut | None:
    call = last_linear(seen)
    if not call or not (found := _fitting([nn.Sequential(call.module)], call.input.tensor, output.tensor)):
        return None
    head, ending = found
    last = _reading(seen.graph, call.output.place, call.input.place)
    if type(head) is not nn.Linear:  # pruned, say, or of a class of the user's own
        head, ending = _affine(seen.graph, call.input, call.output.place, output) or found
    first, width = UpToLayer(model, call.name, at_input=True), call.input.tensor[0].numel()
    return _Cut(first, f"before {call.name}", width, head, ending, last, call)


def _after(model: nn.Module, seen: Observed, call: Call, key: str, needs_head: bool) -> _Cut:
    graph, features, output = seen.graph, call.output, seen.outputs[key]
    cut = _Cut(UpToLayer(model, call.name, at_input=False), f"after {call.name}", features.tensor[0].numel())
    targets = [found.target for found in islice(last_maps(graph, output.place), MOST_TRIED)] if graph else []
    if not needs_head:
        return cut._replace(call=call, last=_reading(graph, targets[0], features.place) if targets else None)
    found = _fitting(later_layers(model, seen, call, key), features.tensor, output.tensor)
    if cut.width <= MAX_FEATURES and not (found and type(last_steps(found[0])[1]) is nn.Linear):
        for target in targets:
            if affine := _affine(graph, features, target, output):
                return _Cut(*cut[:3], *affine, _reading(graph, target, features.place), call)
    linear = [each for each in later_calls(seen, call, key) if type(each.module) is nn.Linear]
    ends_linear = found and linear and isinstance(last_steps(found[0])[1], nn.Linear | fx.GraphModule)
    last = _reading(graph, linear[-1].output.place, linear[-1].input.place) if ends_linear else None
    head, ending = found or (None, None)
    return cut._replace(head=head, ending=ending, last=last, call=call)


def _at_last_map(model: nn.Module, seen: Observed, output: Value, sample: Tensor) -> _Cut | None:
    for found in _last_maps(seen, output):
        # A step that the sample does not show, such as a clamp, would be missing from the proofs.
        after = (seen.graph[place] for place in needed(seen.graph, output.place) if place > found.target)
        if any(step.varies and not step.affine and not ENDING.search(step.name) for step in after):
            continue
        with suppress(*UNFIT):
            cut = _tapped(model, found)
            if cut.width > MAX_FEATURES:
                return cut._replace(head=nn.Identity())
            # In the layout that gave the logits, since another rounds differently.
            features = cut.first(sample) if isinstance(model, Exported) else cut.first.features(sample)
            if ending := _ending(head := linear_head(*found.affine()), features, output.tensor):
                return cut._replace(head=head, ending=ending)
    return None


def _last_maps(seen: Observed, output: Value) -> Iterator[LastMap]:
    return islice(last_maps(seen.graph, output.place), MOST_TRIED if seen.graph else 0)


def _tapped(model: nn.Module, found: LastMap, clipped: bool = True) -> _Cut:
    taps = [replace(tap, clipped=tap.clipped and clipped) for tap in found.taps()]
    where = repr([(tap.signature, tap.from_end, tap.clipped) for tap in taps])
    width = sum(found.widths) - (not clipped) * sum(found.graph[place].shape[1] for place in found.clips)
    return _Cut(UpToLastMap(model, taps), f"at {where}", width, last=found)


def _for_probe(model: nn.Module, seen: Observed, output: Value, classes: int, name: str) -> _Cut:
    """A backbone's output. Where that is a score for each class, what the map that gives them reads."""
    scores, found = output.tensor, next(_last_maps(seen, output), None)
    width = scores.shape[1]
    declared = [vars(part).get(count) for part in model.modules() for count in COUNTS]
    sums_to_one = any(((p >= 0).all() and (p.sum(1) - 1).abs().max() < 0.01) for p in (scores, scores.exp()))
    surely = width in (1, classes, 1000, *declared) or sums_to_one
    # CLIP's tower ends in a projection too. But an embedding's width is chosen, and so is a round number.
    if found and (surely or (width % 32 and width < sum(found.widths) <= MAX_FEATURES)):
        with suppress(*UNFIT):
            return _tapped(model, found, clipped=False)
    if surely:
        raise ConxpError(
            f"The {width:,} outputs of {name} seem to be scores for classes, and a probe needs features. "
            + _remedy(seen, "the layer that gives those")
        )
    return _Cut(FirstHalf(model), "", width)


def _reading(graph: Graph, target: int, features: int) -> LastMap | None:
    """The last map before `target`, if it reads just these features."""
    found = last_map(graph, target) if graph else None
    if found is None or found.widths != [graph[features].size // found.rows]:
        return None
    return found if origin(graph, graph[found.readers[0][0]].sources[0]) == origin(graph, features) else None


def _affine(graph: Graph, features: Value, target: int, output: Value) -> tuple[nn.Module, str] | None:
    with suppress(*UNFIT):
        if graph and (affine := affine_between(graph, features.place, target)):
            return _fitting([linear_head(*affine)], features.tensor, output.tensor)
    return None


def _fitting(heads: Iterable[nn.Module], features: Tensor, expected: Tensor) -> tuple[nn.Module, str] | None:
    """A copy of the first that gives the model's output, with its ending."""
    for head in heads:
        with suppress(*UNFIT):
            head = plain_head(copy.deepcopy(head).double().requires_grad_(False))
            if ending := _ending(head, features, expected):
                return head, ending
    return None


def _ending(head: nn.Module, features: Tensor, expected: Tensor) -> str | None:
    """The last step that turns the head's output into the model's and changes no prediction, if any does."""
    if len(features) != len(expected):
        return None
    logits = head(features.double().flatten(1).clone()).reshape(expected.shape)
    precision = max(1e-4, 8 * torch.finfo(expected.dtype).eps)
    # For each class, or one that a huge negative bias rules out would excuse any error in the others.
    scale = logits.abs().amax(0).clamp_min(logits.amax(1).abs().max())
    if ((logits == expected) | ((logits - expected).abs() <= precision * scale.nan_to_num())).all():
        return "identity"
    # Probabilities are compared by their logarithms, or a confident model would agree with any head.
    floor = max(1e-30, torch.finfo(expected.dtype).tiny / precision)
    pairs = {"log softmax": (logits.log_softmax(1), expected)}
    if (expected >= 0).all():
        for step, form in ("softmax", logits.softmax(1)), ("sigmoid", logits.sigmoid()):
            pairs[step] = form.clamp_min(floor).log(), expected.double().clamp_min(floor).log()
    tolerance = 2 * precision * scale.clamp_min(1)
    return next((step for step, (a, b) in pairs.items() if ((a - b).abs() <= tolerance).all()), None)


def _without(module: nn.Module, names: set[str], path: str = "") -> nn.Module:
    """A shallow copy that lacks those layers, and any record of how many classes they had."""
    if not any(name.startswith(path) for name in names):
        return module
    trimmed = copy.copy(module)
    children = ((key, child) for key, child in module.named_children() if path + key not in names)
    trimmed._modules = {key: _without(child, names, f"{path}{key}.") for key, child in children}
    for count in COUNTS:
        vars(trimmed).pop(count, None)
    return trimmed
