"""Models that bring their own computation: TorchScript and torch.export here, and ONNX beside them.

Loading either of torch's formats can run code, so only a file that the user names as the model is loaded.
"""

import hashlib
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from conxp.errors import ConxpError
from conxp.models.cutting.graphs import Graph

ROWS = 8
"""Images at a time on a CPU."""
ULTRALYTICS = "config.txt"


def named_outputs(output: Any, name: str = "") -> dict[str, Any]:
    """Whatever tuples, dictionaries and records hold, by the keys that lead there."""
    output = vars(output) if is_dataclass(output) and not isinstance(output, Mapping) else output
    if isinstance(output, tuple | list):
        output = dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    if not isinstance(output, Mapping):
        return {name: output}
    parts = (named_outputs(value, f"{name}.{key}" if name else str(key)) for key, value in output.items())
    return {key: value for part in parts for key, value in part.items()}


class Exported(nn.Module):
    """Holds a file's content, so the user's own object is left alone and a worker can be sent a copy."""

    suffixes: tuple[str, ...] = ()

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.content = content
        self.loaded: dict[Any, Any] = {}
        self.rows: int | None = None
        """The only size of batch that it takes, if there is one."""
        self.input_size: tuple[int, ...] | None = None
        """Channels, height and width, if it says."""
        self.metadata: Mapping[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "loaded": {}}

    def _declare(self, shape: Sequence[Any]) -> None:
        rows, *size = (side if type(side) is int and side > 0 else None for side in shape)
        self.rows, self.input_size = (
            rows,
            tuple(map(int, shape[1:])) if len(size) == 3 and all(size) else None,
        )

    def load(self, device: torch.device) -> Any:
        raise NotImplementedError

    def on(self, device: torch.device) -> Any:
        if device not in self.loaded:
            with (
                warnings.catch_warnings(action="ignore"),
                torch.utils._python_dispatch._disable_current_modes(),
            ):
                self.loaded[device] = self.load(device)
        return self.loaded[device]

    def weights(self) -> dict[str, Tensor]:
        return self.on(torch.device("cpu")).state_dict()

    def once(self, batch: Tensor) -> dict[str, Tensor]:
        """The outputs, for a batch of a size that it takes."""
        module = self.on(batch.device)
        dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), batch.dtype)
        with torch.jit.optimized_execution(False):  # fused kernels would hide their steps
            outputs = named_outputs(module(batch.to(dtype).contiguous()))
        return {key: value for key, value in outputs.items() if isinstance(value, Tensor)}

    def filled(self, batch: Tensor) -> Tensor:
        lacking = (self.rows or 0) - len(batch)
        return torch.cat([batch, batch[-1:].expand(lacking, *batch.shape[1:])]) if lacking > 0 else batch

    def in_parts(self, function: Callable[[Tensor], Sequence[Tensor]], batch: Tensor) -> list[Tensor]:
        parts = batch.split(self.rows or (ROWS if batch.is_cpu else len(batch)))
        results = [[each[: len(part)] for each in function(self.filled(part))] for part in parts]
        return [torch.cat(pieces) for pieces in zip(*results, strict=True)]

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = {}

        def by_row(part: Tensor) -> list[Tensor]:
            given = {
                k: v[None] if len(part) == 1 and v.shape[:1] != (1,) else v
                for k, v in self.once(part).items()
            }
            outputs.update({key: value for key, value in given.items() if value.shape[:1] == (len(part),)})
            return [*outputs.values()]

        values = self.in_parts(by_row, batch)
        return dict(zip(outputs, values, strict=True))

    def tried(self, sample: Tensor, name: str) -> dict[str, Tensor]:
        """Its outputs, once it is seen to answer for each image alone."""
        try:
            outputs = self(sample)
        except RuntimeError:  # tracing may have fixed the size of its example
            self.rows = self.rows or 1
            outputs = self(sample)
        for key, alone in self(sample[:1]).items():
            if key in outputs and alone.is_floating_point() and alone.isfinite().all():
                allowed = max(1e-3, 8 * torch.finfo(alone.dtype).eps) * alone.abs().max()
                if (outputs[key][:1] - alone).abs().max() > allowed:
                    raise ConxpError(
                        f"{name} gives an image different scores each time, so it was exported in training "
                        "mode, or quantised by the batch. Call .eval() on the model, and export it again."
                    )
        return outputs

    def digest(self, graph: Graph) -> str:
        """Of its weights and its steps. The bytes differ each time that it is saved."""
        state = hashlib.sha256(
            repr([step.name for step in graph if step.varies and not step.affine]).encode()
        )
        for step in graph:
            if not step.inputs and step.compute and step.name == "constant" and step.size > 1:
                state.update(step.compute().contiguous().numpy().data)
        return state.hexdigest()

    def with_weights(self, state: Mapping[str, Tensor]) -> bytes:
        """The file, with these in place of its own."""
        raise NotImplementedError


class Script(Exported):
    suffixes = (".pt", ".pth", ".torchscript", ".ts", ".jit")

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.beside: dict[str, Any] = {ULTRALYTICS: ""}
        self.on(torch.device("cpu"))

    @classmethod
    def of(cls, module: Any) -> Script:
        return cls(module.save_to_buffer())

    def load(self, device: torch.device) -> Any:
        from torch.jit._serialization import load  # no longer public, though users still have such files

        return load(io.BytesIO(self.content), device, self.beside).eval()

    def with_weights(self, state: Mapping[str, Tensor]) -> bytes:
        with warnings.catch_warnings(action="ignore"):
            module = self.load(torch.device("cpu"))
        for key, tensor in module.state_dict(keep_vars=True).items():
            tensor.data = state[key]
        return module.save_to_buffer(_extra_files={name: text for name, text in self.beside.items() if text})


class Program(Exported):
    suffixes = (".pt2",)

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        inputs = self.on(torch.device("cpu")).graph.find_nodes(op="placeholder")
        self._declare(inputs[0].meta["val"].shape)
        # With a batch of one, such a model still answers alike each time, so trying it would not tell.
        if any(map(_trains_batch_norm, self.on(torch.device("cpu")).graph.nodes)):
            raise ConxpError(
                "The program was exported in training mode. Call .eval() on the model, and export it again."
            )

    @classmethod
    def of(cls, program: Any) -> Program:
        return cls(_saved(program))

    def load(self, device: torch.device) -> Any:
        from torch.export.passes import move_to_device_pass

        return move_to_device_pass(torch.export.load(io.BytesIO(self.content)), device).module()

    def with_weights(self, state: Mapping[str, Tensor]) -> bytes:
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.load(io.BytesIO(self.content))
        for key, tensor in program.state_dict.items():
            if tensor.shape != state.get(key, tensor).shape:
                raise ConxpError(
                    "An exported program's shapes are fixed. Write safetensors, and export anew."
                )
            tensor.data = state.get(key, tensor)
        return _saved(program)


def _trains_batch_norm(node: Any) -> bool:
    if node.op != "call_function" or "batch_norm" not in str(node.target):
        return False
    given = dict(zip((argument.name for argument in node.target._schema.arguments), node.args, strict=False))
    return bool(given.get("training")) and given.get("running_mean") is not None


def _saved(program: Any) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        torch.export.save(program, file := io.BytesIO())
    return file.getvalue()
