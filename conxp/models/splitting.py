"""Cutting a model into an encoder and a head, and checking that the halves still give its logits."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from conxp.errors import ConxpError
from conxp.models.encoders import Encoder, Preprocess, evaluating
from conxp.models.heads import plain_head, two_sided
from conxp.oracles.logits import layers_of

MAX_FEATURES = 8192
COUNTS = ("num_classes", "num_labels")
CPU = torch.device("cpu")
WEIGHTED = (nn.Linear, nn.Conv2d)


@dataclass(frozen=True)
class Halves:
    encoder: Encoder
    head: nn.Module | None
    """A float64 copy, from [B, d] to logits. None for a backbone."""
    width: int
    """d, the number of features."""
    sigmoid: bool = False
    """The model ends in a sigmoid over several outputs, which the head lacks."""


class _Call(NamedTuple):
    name: str
    module: nn.Module
    began: int
    """How many calls had ended by then."""
    input: Any
    output: Any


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
    """Cut before the last linear layer, or after `layer`. The cut is checked on the batch `sample`.

    `classes` is the number in the data, which helps to tell a backbone's features from a classifier's scores.
    """
    with evaluating(model, CPU):
        calls, logits = _trace(model, sample, name)
        cut, features = _cut(model, calls, layer, name)
        head, ending = None, None
        if cut and (needs_head or not layer):
            heads = _later_layers(model, calls, cut, features) if layer else [nn.Sequential(cut.module)]
            copies = (copy.deepcopy(head).double().requires_grad_(False) for head in heads)
            tried = ((head, _ending(head, features, logits)) for head in map(plain_head, copies))
            head, ending = next((pair for pair in tried if pair[1]), (None, None))
    if head is None and needs_head:
        where = f"after {layer!r}" if layer else "at its last linear layer"
        raise ConxpError(
            f"{name} cannot be cut {where}: the two halves do not reproduce its logits. With --layer, name a "
            f"layer that everything passes through (the last are {_last_names(calls)}), or explain a "
            "new head on its features with --probe."
        )
    if head is None and not layer:
        cut, features = _for_probe(model, calls, logits, classes, name)
    if features[0].numel() > MAX_FEATURES:
        raise ConxpError(
            f"{name} has {features[0].numel():,} features there, and the limit is {MAX_FEATURES:,}. With "
            f"--layer, name one after the pooling (the last are {_last_names(calls)})."
        )

    # The fingerprint leaves the head out, so a new head on the same backbone finds its features cached.
    later = [call.name for call in calls if cut and call.began > _index(calls, cut)]
    earlier = {call.name for call in calls[: _index(calls, cut)]} if cut else set()
    unused = {*later, *([cut.name] if cut and not layer else [])} - earlier
    where = f"{'after' if layer else 'before'} {cut.name}" if cut else ""
    encoder = Encoder.of(_without(model, unused), preprocess, name, where)
    first_half = _FirstHalf(model, cut.name if cut else "", at_input=not layer and cut is not None)
    encoder = replace(encoder, load=lambda: (first_half, preprocess))
    sigmoid = ending == "sigmoid" and logits.shape[1] > 1
    return Halves(encoder, two_sided(head) if needs_head else None, features[0].numel(), sigmoid)


class _Reached(Exception):
    """Carries the features out of the forward pass, which need go no further."""


class _FirstHalf(nn.Module):
    def __init__(self, model: nn.Module, layer: str, at_input: bool) -> None:
        super().__init__()
        self.model, self.layer, self.at_input = model, layer, at_input
        self.channels_last = True

    def forward(self, batch: Tensor) -> Tensor:
        """On a CPU, convolutions run faster with channels last, and on batches that fit the cache."""
        if self.channels_last and batch.is_cpu and batch.ndim == 4:
            try:
                parts = batch.contiguous(memory_format=torch.channels_last).split(8)
                return torch.cat([self._features(part) for part in parts])
            except RuntimeError:  # the model takes a view that needs the usual layout
                self.channels_last = False
        return self._features(batch)

    def _features(self, batch: Tensor) -> Tensor:
        def stop(module: nn.Module, inputs: tuple[Any, ...], *output: Any) -> None:
            raise _Reached(_tensor(output[0]) if output else _pooled(inputs[0], module))

        layer = self.model.get_submodule(self.layer)
        with (layer.register_forward_pre_hook if self.at_input else layer.register_forward_hook)(stop):
            try:
                self.model(batch)
            except _Reached as reached:
                return reached.args[0]
        raise ConxpError(
            f"The model skips the layer {self.layer!r} for some images. Name another with --layer."
        )


def _tensor(output: Any) -> Any:
    """The main tensor of an output, which Hugging Face and others wrap in a record or a tuple."""
    if isinstance(output, Mapping):
        keys = [key for key in ("logits", "pooler_output", *output) if key in output]
        return _tensor(output[keys[0]]) if keys else None
    return _tensor(output[0]) if isinstance(output, tuple | list) and output else output


@contextmanager
def taking(sample: Tensor, name: str) -> Iterator[None]:
    """Around a model's first run."""
    try:
        yield
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise ConxpError(
            f"{name} fails on images of shape {list(sample.shape[1:])}: {str(error)[:300]}. It must be a "
            "plain torch module; if so, set its input size with --preprocess."
        ) from error


def _trace(model: nn.Module, sample: Tensor, name: str) -> tuple[list[_Call], Tensor]:
    """Every call of a layer, in the order in which they end, and the model's output."""
    calls: list[_Call] = []
    running: list[tuple[int, Any]] = []
    names = {module: path for path, module in model.named_modules() if path}

    def kept(value: Any) -> Any:  # later layers may work in place
        return value.clone() if isinstance(value := _tensor(value), Tensor) else None

    def begin(module: nn.Module, inputs: Any) -> None:
        running.append((len(calls), _pooled(kept(inputs), module) if isinstance(module, WEIGHTED) else None))

    def end(module: nn.Module, inputs: Any, output: Any) -> None:
        calls.append(_Call(names[module], module, *running.pop(), kept(output)))

    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), sample.dtype)
    with taking(sample, name), ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(begin))
            hooks.enter_context(module.register_forward_hook(end))
        logits = _tensor(model(sample.to(dtype)))
    if not isinstance(logits, Tensor) or logits.shape[:1] != sample.shape[:1]:
        raise ConxpError(f"{name} does not return a row of scores for each image.")
    if not logits.isfinite().all():
        raise ConxpError(f"{name} gives NaN or infinite outputs. Check its weights and preprocessing.")
    return calls, logits.reshape(len(sample), -1)


def _cut(model: nn.Module, calls: list[_Call], layer: str | None, name: str) -> tuple[_Call | None, Any]:
    if not layer:
        cut = next((call for call in reversed(calls) if isinstance(call.module, nn.Linear)), None)
        runs_once = cut and sum(call.module is cut.module for call in calls) == 1
        return (cut, cut.input) if cut and runs_once else (None, None)
    found = [call for call in calls if call.name == layer]
    if not found:
        hint = "".join(f" Did you mean {m!r}?" for m in get_close_matches(layer, [c.name for c in calls], 1))
        raise ConxpError(f"{name} runs no layer {layer!r}.{hint} The last are {_last_names(calls)}.")
    if len(found) > 1 or found[0].output is None:
        raise ConxpError(f"{name} cannot be cut after {layer!r}, which must run once and give a tensor.")
    return found[0], found[0].output


def _for_probe(
    model: nn.Module, calls: list[_Call], output: Tensor, classes: int, name: str
) -> tuple[_Call | None, Tensor]:
    """A backbone's output. Where that is a score for each class, what the layer that gives them reads."""
    width = output.shape[1]
    declared = [vars(part).get(count) for part in model.modules() for count in COUNTS]
    sums_to_one = any(((p >= 0).all() and (p.sum(1) - 1).abs().max() < 0.01) for p in (output, output.exp()))
    if width not in (1, classes, 1000, *declared) and not sums_to_one:
        return None, output
    weighted: list[Any] = [call for call in reversed(calls) if isinstance(call.module, WEIGHTED)]
    scoring = [
        call
        for call in weighted
        if len(call.module.weight) == width
        and getattr(call.input, "shape", ())[:-1] == output.shape[:1]
        and sum(other.module is call.module for other in weighted) == 1
    ]
    if scoring and scoring[0] is weighted[0]:
        widest = max(scoring, key=lambda call: call.input.shape[1])  # LoRA's last layer reads only its rank
        return widest, widest.input
    raise ConxpError(
        f"The {width:,} outputs of {name} seem to be scores for classes, and a probe needs features. With "
        f"--layer, name the layer that gives those (the last are {_last_names(calls)})."
    )


def _pooled(features: Any, reader: nn.Module) -> Any:
    """A convolutional classifier reads a map of features."""
    return features.mean((-2, -1)) if isinstance(reader, nn.Conv2d) and features is not None else features


def _index(calls: list[_Call], cut: _Call) -> int:
    return next(i for i, call in enumerate(calls) if call is cut)


def _last_names(calls: list[_Call]) -> str:
    return ", ".join(call.name for call in calls[-6:])


def _later_layers(model: nn.Module, calls: list[_Call], cut: _Call, features: Tensor) -> Iterator[nn.Module]:
    """Candidates for the head: the later layers in a row, or else the rest of the model's graph."""
    reshape = [nn.Unflatten(1, features.shape[1:])] if features.ndim > 2 else []
    later = [call for call in calls if call.began > _index(calls, cut)]
    outermost = [c for c in later if not any(c.name.startswith(f"{other.name}.") for other in later)]
    layers: list[nn.Module] = [*reshape]
    for call in outermost:
        flat = call.output is not None and call.output.ndim == 2
        starts_linear = isinstance(next(iter(layers_of(call.module, flat=False)), None), nn.Linear)
        layers += [nn.Flatten(), call.module] if flat and starts_linear else [call.module]
    yield nn.Sequential(*layers)
    with suppress(Exception):  # tracing runs the user's code on stand-ins, and can fail in any way
        rest = _rest_of_graph(model, cut.name)
        yield nn.Sequential(*reshape, rest)


def _rest_of_graph(model: nn.Module, layer: str) -> nn.Module:
    """For heads with functions between their layers, such as `F.relu`."""

    class Tracer(fx.Tracer):
        def is_leaf_module(self, module: nn.Module, name: str) -> bool:
            return not layer.startswith(f"{name}.")

    graph = Tracer().trace(model)
    cut = next(node for node in graph.nodes if node.op == "call_module" and node.target == layer)
    with graph.inserting_before(next(iter(graph.nodes))):
        cut.replace_all_uses_with(features := graph.placeholder("features"))
    for node in reversed(graph.nodes):
        # In-place steps after the cut have no users, yet count.
        if not node.users and node.op != "output" and node is not features and not node > cut:
            graph.erase_node(node)
    return fx.GraphModule(model, graph)


def _ending(head: nn.Module, features: Tensor | None, expected: Tensor) -> str | None:
    """The last step that turns the head's output into the model's and changes no prediction, if any does."""
    if features is None or len(features) != len(expected):
        return None
    try:
        logits = head(features.double().flatten(1).clone()).reshape(expected.shape)
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
        return None
    precision = max(1e-4, 8 * torch.finfo(expected.dtype).eps)
    # For each class, or one that a huge negative bias rules out would excuse any error in the others.
    scale = logits.abs().amax(0).clamp_min(logits.amax(1).abs().max())
    if ((logits - expected).abs() <= precision * scale).all():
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
