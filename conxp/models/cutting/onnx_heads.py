"""An ONNX model with a new head. Its graph can be edited, so the head need not fit the old one's form."""

from typing import Any

import numpy as np
from torch import Tensor

from conxp.errors import ConxpError
from conxp.models.cutting.last_map import LastMap, Tap
from conxp.models.cutting.rewiring import fitted_to
from conxp.models.loading.onnx_models import OnnxModel, names_read, onnx_library


class _Nodes:
    """New nodes for a graph. An input that is no name becomes an initializer."""

    def __init__(self, proto: Any) -> None:
        self.graph, self.made = proto.graph, list[Any]()
        taken = {name.partition("/")[0] for node in self.graph.node for name in node.output}
        self.prefix = next(name for n in range(len(taken) + 1) if (name := f"head{n or ''}") not in taken)

    def __call__(self, kind: str, *inputs: Any, output: str = "", **options: Any) -> str:
        onnx, own = onnx_library(), f"{self.prefix}/{len(self.made)}_{kind}"
        names = [given if isinstance(given, str) else f"{own}_{i}" for i, given in enumerate(inputs)]
        for name, given in zip(names, inputs, strict=True):
            if not isinstance(given, str):
                self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(given), name))
        self.made.append(onnx.helper.make_node(kind, names, [output or own], own, **options))
        return output or own


def with_onnx_head(model: OnnxModel, last: LastMap | None, weight: Tensor, bias: Tensor, probe: bool) -> Any:
    """A softmax after the head stays, as do other outputs. A probe's logits become the only output."""
    onnx, proto = onnx_library(), model.proto
    add = _Nodes(proto)
    if last is None:  # a backbone
        main = next((name for name in ("logits", "pooler_output") if name in model.outputs), model.outputs[0])
        parts = [add("Flatten", main)]
    else:
        weight, bias = fitted_to(last, weight, bias, probe)
        parts = [part for tap in last.taps() for part in _features(add, last, tap, not probe)]
    features = add("Cast", add("Concat", *parts, axis=1), to=onnx.TensorProto.FLOAT)
    logits = add("Gemm", features, weight.float().numpy(), bias.float().numpy(), transB=1)
    nodes, outputs = list(proto.graph.node), list(proto.graph.output)
    if probe or last is None:
        outputs = [onnx.helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, [None, len(weight)])]
        nodes += add.made
        del proto.metadata_props[:]  # it names the old classes
    else:
        target = last.graph[last.target]
        shaped = add("Reshape", logits, np.array([-1, *target.shape[1:]], np.int64))
        add("Cast", shaped, to=model.types[target.keys[0]], output=target.keys[0])
        at = next(i for i, node in enumerate(nodes) if target.keys[0] in node.output)
        nodes[at : at + 1] = add.made
    _keep(proto.graph, nodes, outputs)
    return proto


def _features(add: _Nodes, last: LastMap, tap: Tap, clipped: bool) -> list[str]:
    step = last.graph[tap.place]
    source = last.graph[step.sources[0]]
    if not tap.pooled:
        return [add("Flatten", source.keys[0])]
    if tap.shares is not None and step.axis == 1:
        raise ConxpError(
            "The model weighs the positions of its last map unequally, which conxp cannot write."
        )
    if step.axis == 1:
        added = [add("Relu", add("Neg", step.keys[0]))] if tap.clipped and clipped else []
        return [add("Flatten", add("GlobalAveragePool", name)) for name in (source.keys[0], *added)]
    positions = source.size // last.rows // source.shape[-1]
    if positions == 1:
        return [add("Reshape", source.keys[0], np.array([-1, source.shape[-1]], np.int64))]
    tokens = add("Reshape", source.keys[0], np.array([-1, positions, source.shape[-1]], np.int64))
    shares = np.full(positions, 1 / positions) if tap.shares is None else tap.shares.numpy()
    return [
        add("MatMul", shares.astype(np.float32), add("Cast", tokens, to=onnx_library().TensorProto.FLOAT))
    ]


def _keep(graph: Any, nodes: list[Any], outputs: list[Any]) -> None:
    """Only what the outputs need."""
    used, kept = {output.name for output in outputs}, []
    for node in reversed(nodes):
        if used & {*node.output}:
            used.update(names_read(node))
            kept.append(node)
    lists = {
        name: [e for e in getattr(graph, name) if e.name in used]
        for name in ("initializer", "input", "value_info")
    }
    for name, entries in (lists | {"node": kept[::-1], "output": outputs}).items():
        graph.ClearField(name)
        getattr(graph, name).extend(entries)
