"""A model's first half, from images to features."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from conxp.errors import ConxpError
from conxp.models.cutting.graphs import Step
from conxp.models.cutting.last_map import Tap, signature
from conxp.models.cutting.recording import Recorder
from conxp.models.loading.exported import Exported
from conxp.models.loading.onnx_models import OnnxModel

CPU_ROWS = 8


class FirstHalf(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.channels_last = model, True

    def forward(self, batch: Tensor) -> Tensor:
        """On a CPU, convolutions run faster with channels last, and on batches that fit the cache."""
        if isinstance(self.model, Exported):
            return self.model.in_parts(lambda part: [self.features(part)], batch)[0]
        if self.channels_last and batch.is_cpu and batch.ndim == 4:
            try:
                parts = batch.contiguous(memory_format=torch.channels_last).split(CPU_ROWS)
                return torch.cat([self.features(part) for part in parts])
            except RuntimeError:  # the model takes a view that needs the usual layout
                self.channels_last = False
        return self.features(batch)

    def features(self, batch: Tensor) -> Tensor:
        """A backbone's are its output."""
        return main_tensor(self.model(batch))


class _Reached(Exception):
    """Carries the features out of the forward pass, which need go no further."""


class UpToLayer(FirstHalf):
    def __init__(self, model: nn.Module, layer: str, at_input: bool) -> None:
        super().__init__(model)
        self.layer, self.at_input = layer, at_input

    def features(self, batch: Tensor) -> Tensor:
        def stop(module: nn.Module, inputs: tuple[Any, ...], *output: Any) -> None:
            raise _Reached(main_tensor(output[0]) if output else inputs[0])

        layer = self.model.get_submodule(self.layer)
        with (layer.register_forward_pre_hook if self.at_input else layer.register_forward_hook)(stop):
            try:
                self.model(batch)
            except _Reached as reached:
                return reached.args[0]
        raise ConxpError(
            f"The model skips the layer {self.layer!r} for some images. Name another with --layer."
        )


class UpToLastMap(FirstHalf):
    def __init__(self, model: nn.Module, taps: Sequence[Tap]) -> None:
        super().__init__(model)
        self.taps = taps

    def features(self, batch: Tensor) -> Tensor:
        if isinstance(self.model, OnnxModel):
            return torch.cat(self._named(self.model, batch), 1)
        found: list[list[Tensor | None]] = [[] for _ in self.taps]

        def watch(place: int, step: Step, sources: Sequence[Tensor], output: Tensor) -> None:
            for tap, seen in zip(self.taps, found, strict=True):
                if step.axis and signature(recorder.graph, step) == tap.signature:
                    seen.append(_attempted(tap.features, sources[0], output, step.axis, len(batch)))
                    del seen[: -tap.from_end]

        with (recorder := Recorder(batch, watch)):
            self.model(batch)
        chosen = (seen[0] for tap, seen in zip(self.taps, found, strict=True) if len(seen) == tap.from_end)
        if len(parts := [part for part in chosen if part is not None]) < len(self.taps):
            raise ConxpError("The model computes its logits in another way for some images. Give --layer.")
        return torch.cat(parts, 1)

    def _named(self, model: OnnxModel, batch: Tensor) -> list[Tensor]:
        steps = [model.graph[tap.place] for tap in self.taps]
        pairs = zip(self.taps, steps, strict=True)
        values = model.values(batch, [*(step.sources[0] for step in steps), *(t.place for t in self.taps)])
        return [t.features(values[s.sources[0]], values[t.place], s.axis or 0, len(batch)) for t, s in pairs]


def _attempted(function: Callable[..., Tensor], *arguments: Any) -> Tensor | None:
    """An earlier product may share a tap's signature, but not its number of positions."""
    try:
        return function(*arguments)
    except RuntimeError:
        return None


def main_tensor(output: Any) -> Any:
    """Of an output, which Hugging Face and others wrap in a record or a tuple."""
    if isinstance(output, Mapping):
        keys = [key for key in ("logits", "pooler_output", *output) if key in output]
        return main_tensor(output[keys[0]]) if keys else None
    return main_tensor(output[0]) if isinstance(output, tuple | list) and output else output
