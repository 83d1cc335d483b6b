"""A model's first run: its outputs, the calls of its layers, and the graph of what it computed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from conxp.errors import ConxpError
from conxp.models.cutting.graphs import Graph, needed
from conxp.models.cutting.halves import main_tensor
from conxp.models.cutting.last_map import last_maps
from conxp.models.cutting.recording import Recorder
from conxp.models.loading.exported import Exported, named_outputs
from conxp.models.loading.onnx_models import OnnxModel


class Value(NamedTuple):
    tensor: Any
    place: int
    """In the graph, or 0 if there is none."""


class Call(NamedTuple):
    name: str
    module: nn.Module
    began: int
    """How many calls had ended by then."""
    input: Value
    """Kept only for linear layers."""
    output: Value


@dataclass(frozen=True)
class Observed:
    calls: list[Call]
    outputs: dict[str, Value]
    """Those that have a row of numbers for each image, each flattened."""
    main: str
    graph: Graph
    """Empty if the model cannot be recorded."""

    def index(self, wanted: Call) -> int:
        return next(i for i, call in enumerate(self.calls) if call is wanted)

    @property
    def last_names(self) -> str:
        return ", ".join(call.name for call in self.calls[-6:])

    def answer(self, classes: int) -> str:
        """The output that is likeliest to be the scores of that many classes."""

        def doubts(key: str) -> tuple[bool, ...]:
            (tensor, place), graph = self.outputs[key], self.graph
            found = next(last_maps(graph, place), None)
            sources = (
                graph[p].sources
                for o in self.outputs.values()
                for p in needed(graph, o.place)
                if graph[p].axis
            )
            return (
                key != "logits",
                found is None,
                "aux" in key.lower(),
                max(2, tensor.shape[1]) != classes,
                any(place in needed(graph, source) for (source,) in sources if source >= place),
            )

        return min(self.outputs, key=doubts) if self.graph and len(self.outputs) > 1 else self.main


@contextmanager
def taking(sample: Tensor, name: str) -> Iterator[None]:
    """Around a model's first run."""
    try:
        yield
    except ConxpError:
        raise
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        cause = str(error).strip().rpartition("\nRuntimeError: ")[2]  # TorchScript begins with its source
        raise ConxpError(
            f"{name} fails on images of shape {list(sample.shape[1:])}: {cause[:300]}. It must take one "
            "batch of images; if so, set their size with --preprocess."
        ) from error


def observe(model: nn.Module, sample: Tensor, name: str) -> Observed:
    if isinstance(model, Exported):
        with taking(sample, name):
            return _of_exported(model, sample, name)
    with suppress(Exception):  # the model may hold tensors or kernels of a kind that cannot be watched
        return _of_module(model, sample, name, Recorder(sample, weights=model.state_dict()))
    with taking(sample, name):
        return _of_module(model, sample, name, None)


def _of_module(model: nn.Module, sample: Tensor, name: str, recorder: Recorder | None) -> Observed:
    calls: list[Call] = []
    running: list[tuple[int, Value]] = []
    names = {
        m: path for path, m in model.named_modules() if path and not isinstance(m, torch.jit.ScriptModule)
    }

    def kept(value: Any) -> Value:  # later layers may work in place
        if not isinstance(value := main_tensor(value), Tensor):
            return Value(None, 0)
        return Value(value.clone(), recorder.place(value) if recorder else 0)

    def begin(module: nn.Module, inputs: Any) -> None:
        running.append((len(calls), kept(inputs if isinstance(module, nn.Linear) else None)))

    def end(module: nn.Module, inputs: Any, output: Any) -> None:
        calls.append(Call(names[module], module, *running.pop(), kept(output)))

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(begin))
            hooks.enter_context(module.register_forward_hook(end))
        if recorder:
            hooks.enter_context(recorder)
        output = model(sample)
        values = {key: kept(value) for key, value in named_outputs(output).items()}
    main = next((key for key, value in named_outputs(output).items() if value is main_tensor(output)), "")
    return _checked(calls, values, main, recorder.graph if recorder else (), len(sample), name)


def _of_exported(model: Exported, sample: Tensor, name: str) -> Observed:
    """The graph is that of one batch of the size that the model takes."""
    outputs = model.tried(sample, name)
    part = model.filled(sample[: model.rows or 2])
    if isinstance(model, OnnxModel):
        graph, places = model.traced(part)
    else:
        with (recorder := Recorder(part, weights=model.weights())):
            places = {key: recorder.place(value) for key, value in model.once(part).items()}
        graph = recorder.graph
    values = {key: Value(tensor, places[key]) for key, tensor in outputs.items()}
    main = next((key for key, value in outputs.items() if value is main_tensor(outputs)), "")
    return _checked([], values, main, graph, len(sample), name)


def _checked(
    calls: list[Call], values: dict[str, Value], main: str, graph: Graph, rows: int, name: str
) -> Observed:
    outputs = {
        key: Value(tensor.reshape(rows, -1), place)
        for key, (tensor, place) in values.items()
        if tensor is not None and tensor.shape[:1] == (rows,) and tensor.is_floating_point()
        if key == main or sum(side > 1 for side in tensor.shape[1:]) < 2
    }
    if not outputs:
        raise ConxpError(f"{name} does not return a row of scores for each image.")
    return Observed(calls, outputs, main if main in outputs else next(iter(outputs)), graph)
