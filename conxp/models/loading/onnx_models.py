"""ONNX models. onnxruntime runs them, and the steps that a head may have are put in torch's terms."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from conxp.errors import ConxpError
from conxp.models.cutting.graphs import Graph, Step, constant
from conxp.models.loading.exported import Exported

MAX_BYTES = 2**31 - 2**20
NAMES = {"Concat": "cat", "Conv": "convolution", "Clip": "hardtanh", "LeakyRelu": "leaky_relu"}
NAMES |= {"Identity": "clone", "Dropout": "clone", "Cast": "to_copy", "BatchNormalization": "batch_norm"}


def onnx_library() -> Any:
    try:
        import onnx
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise ConxpError("ONNX models need two more packages: pip install onnx onnxruntime.") from error
    return onnx


class OnnxModel(Exported):
    suffixes = (".onnx",)

    def __init__(self, proto: Any) -> None:
        onnx = onnx_library()
        if proto.ByteSize() > MAX_BYTES:
            raise ConxpError("The ONNX model is over 2 GiB, the limit for one with its weights.")
        super().__init__(proto.SerializeToString())
        fixed = {tensor.name for tensor in proto.graph.initializer}
        inputs = [each for each in proto.graph.input if each.name not in fixed]
        if len(inputs) != 1:
            raise ConxpError(f"The ONNX model has {len(inputs)} inputs. Export it with the images alone.")
        self.input, kind = inputs[0].name, inputs[0].type.tensor_type
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [side.dim_value for side in kind.shape.dim] or [0]
        self.channels_last = len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)  # as in Keras
        self._declare([shape[i] for i in (0, 3, 1, 2)] if self.channels_last else shape)
        self.outputs = tuple(each.name for each in proto.graph.output)
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}
        self.graph: Graph = ()
        self.traced_shape: tuple[int, ...] = ()
        self.types: dict[str, int] = {}
        """These three are as last traced. The graph has only the names and shapes of its steps."""
        self.watched: dict[int, Tensor | None] = {}

    @property
    def proto(self) -> Any:
        return onnx_library().load_from_string(self.content)

    def weights(self) -> dict[str, Tensor]:
        return initializers(self.proto)

    def once(self, batch: Tensor) -> dict[str, Tensor]:
        outputs = self._run(batch, self.outputs)
        return {name: outputs[name] for name in self.outputs if name in outputs}

    def values(self, batch: Tensor, places: Sequence[int]) -> dict[int, Tensor]:
        outputs = self._run(batch, [self.graph[place].keys[0] for place in places])
        return {place: outputs[self.graph[place].keys[0]] for place in places}

    @contextmanager
    def watching(self, places: Sequence[int]) -> Iterator[dict[int, Any]]:
        """Each run within also gives these tensors."""
        self.watched = dict.fromkeys(places)
        try:
            yield self.watched
        finally:
            self.watched = {}

    def _run(self, batch: Tensor, names: Sequence[str], keep: bool = True) -> dict[str, Tensor]:
        watched = {place: self.graph[place].keys[0] for place in self.watched}
        names = tuple(dict.fromkeys([*names, *watched.values()]))
        pixels = (batch.movedim(1, -1) if self.channels_last else batch).cpu()
        pixels = pixels.round() if self.dtype.kind in "iu" else pixels
        try:
            session = self.loaded.get(key := (batch.is_cuda, names)) or self._session(*key)
            arrays = session.run(names, {self.input: np.ascontiguousarray(pixels.numpy(), self.dtype)})
        except Exception as error:  # onnxruntime's share no base
            raise RuntimeError(" ".join(str(error).split())) from error
        self.loaded |= {key: session} if keep else {}
        pairs = zip(names, arrays, strict=True)
        numbers = {n: a for n, a in pairs if isinstance(a, np.ndarray) and a.dtype.kind in "fiub"}
        outputs = {name: torch.from_numpy(array).to(batch.device) for name, array in numbers.items()}
        self.watched.update({place: outputs[name] for place, name in watched.items()})
        return outputs

    def _session(self, on_gpu: bool, names: Sequence[str]) -> Any:
        import onnxruntime

        proto, options = self.proto, onnxruntime.SessionOptions()
        proto.graph.output.extend(
            onnx_library().ValueInfoProto(name=n) for n in names if n not in self.outputs
        )
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # images are being decoded
        on_gpu = on_gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        providers = [("CUDAExecutionProvider", {"use_tf32": 0})] * on_gpu + [("CPUExecutionProvider", {})]
        return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers)

    def traced(self, batch: Tensor) -> tuple[Graph, dict[str, int]]:
        """With the place of each tensor, by its name."""
        proto = self.proto
        values = self._run(batch, [name for node in proto.graph.node for name in node.output if name], False)
        shape = tuple((batch.movedim(1, -1) if self.channels_last else batch).shape)
        graph, places = [Step("input", shape, varies=True, keys=(self.input,))], {self.input: 0}
        for name, tensor in initializers(proto).items():
            places[name] = len(graph)
            graph.append(constant(tensor, (name,)))
        for node in proto.graph.node:
            inputs = tuple(places[name] for name in names_read(node) if name in places)
            sources = tuple(place for place in inputs if graph[place].varies)
            for name in filter(None, node.output):
                places[name], value = len(graph), values.get(name, torch.zeros(0))
                if sources and node.op_type not in ("Shape", "Size"):
                    graph.append(_step(node, name, value, inputs, sources))
                else:
                    graph.append(replace(constant(value, (name,)), name="derived"))
        self.graph = [replace(step, compute=None) for step in graph]
        self.traced_shape = tuple(batch.shape)
        kinds = {name: value.numpy().dtype for name, value in values.items()}
        self.types = {name: onnx_library().helper.np_dtype_to_tensor_dtype(k) for name, k in kinds.items()}
        return graph, places


def initializers(proto: Any) -> dict[str, Tensor]:
    arrays = {each.name: onnx_library().numpy_helper.to_array(each) for each in proto.graph.initializer}
    return {name: torch.tensor(array) for name, array in arrays.items() if array.dtype.kind in "fiub"}


def names_read(node: Any) -> list[str]:
    """The branches of an If read tensors that the node does not list."""
    inner = [name for attribute in node.attribute for each in attribute.g.node for name in names_read(each)]
    return [*filter(None, node.input), *inner]


def _step(node: Any, name: str, value: Tensor, inputs: tuple[int, ...], sources: tuple[int, ...]) -> Step:
    kind, shape = node.op_type, tuple(value.shape)
    options = {each.name: onnx_library().helper.get_attribute_value(each) for each in node.attribute}
    function = AFFINE.get(kind) if value.is_floating_point() else None
    only = inputs.index(sources[0]) if len(sources) == 1 else -1
    affine = kind in ("Add", "Sub", "Sum", "Concat") or only == 0 or (only > 0 and kind in ("Mul", "Where"))
    axis = {"Conv": 1, "Gemm": -1, "MatMul": -1}.get(kind) if affine and not options.get("transA") else None
    compute = function and partial(function, {**options, "shape": shape})
    affine = affine and function is not None
    return Step(NAMES.get(kind, kind.lower()), shape, inputs, compute, sources, True, affine, axis, (name,))


def _gemm(options: Any, left: Tensor, right: Tensor, bias: Any = 0) -> Tensor:
    left, right = (m.T if options.get(flag) else m for m, flag in ((left, "transA"), (right, "transB")))
    return options.get("alpha", 1) * left @ right + options.get("beta", 1) * bias


def _convolution(options: Any, source: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    stride, pads, dilation = (
        options.get("strides", 1),
        options.get("pads", [0, 0]),
        options.get("dilations", 1),
    )
    return functional.conv2d(source, weight, bias, stride, pads[:2], dilation, options.get("group", 1))


def _average(options: Any, source: Tensor) -> Tensor:
    return functional.avg_pool2d(source, options["kernel_shape"], options.get("strides", 1))


def _reduced(how: Any, options: Any, source: Tensor, axes: Tensor | None = None) -> Tensor:
    return how(source, options["axes"] if axes is None else axes.tolist()).reshape(options["shape"])


def _normalised(
    options: Any, source: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    return functional.batch_norm(source, mean, variance, scale, shift, eps=options.get("epsilon", 1e-5))


def _gather(options: Any, source: Tensor, indices: Tensor) -> Tensor:
    axis = options.get("axis", 0)
    return source.index_select(axis, indices.flatten() % source.shape[axis]).reshape(options["shape"])


def _slice(options: Any, source: Tensor, starts: Tensor, ends: Tensor, *rest: Tensor) -> Tensor:
    axes, steps = [*rest, *(torch.arange(len(starts)), torch.ones_like(starts))[len(rest) :]]
    for axis, *span in torch.stack([axes, starts, ends, steps], 1).tolist():
        source = source.index_select(axis, torch.tensor(range(source.shape[axis])[slice(*span)]))
    return source


AFFINE: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(
        ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Cast"),
        lambda options, source, *rest: source.reshape(options["shape"]),
    ),
    "Add": lambda options, a, b: a + b,
    "Sub": lambda options, a, b: a - b,
    "Mul": lambda options, a, b: a * b,
    "Div": lambda options, a, b: a / b,
    "Neg": lambda options, a: -a,
    "Sum": lambda options, first, *rest: sum(rest, first),
    "Where": lambda options, mask, a, b: torch.where(mask, a, b),
    "Concat": lambda options, *parts: torch.cat(parts, options["axis"]),
    "Transpose": lambda options, source: source.permute(options["perm"]),
    "MatMul": lambda options, a, b: a @ b,
    "GlobalAveragePool": lambda options, source: source.flatten(2).mean(2).reshape(options["shape"]),
    "ReduceMean": partial(_reduced, torch.mean),
    "ReduceSum": partial(_reduced, torch.sum),
    "Gemm": _gemm,
    "Conv": _convolution,
    "AveragePool": _average,
    "BatchNormalization": _normalised,
    "Gather": _gather,
    "Slice": _slice,
}
