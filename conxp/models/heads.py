"""Heads in their plainest form, since the oracles and a saved run know a head by its layers' types."""

from typing import Any

import torch
from torch import Tensor, nn

from conxp.oracles.logits import is_plain, layers_of


def last_steps(head: Any) -> list[Any]:
    """The last two, or None for each that is lacking."""
    return [None, None, *(layers_of(head, flat=False) if isinstance(head, nn.Module) else ())][-2:]


def plain_head(head: nn.Module) -> nn.Module:
    """The same predictions from as few layers as can be, so that a linear head is known by its type."""
    steps = layers_of(head, flat=False)
    while steps and is_plain(steps[-1], nn.Softmax, nn.LogSoftmax, nn.Sigmoid):
        steps.pop()
    if all(isinstance(step, nn.Unflatten | nn.Flatten) for step in steps[:2]):
        steps = steps[2:] if len(steps) > 2 and isinstance(steps[1], nn.Flatten) else steps
    if not any(isinstance(step, nn.Unflatten) for step in steps):
        steps = [step for step in steps if not isinstance(step, nn.Flatten)]
    steps = [*map(_true_to_type, steps)]
    return (steps[0] if len(steps) == 1 else nn.Sequential(*steps)).eval()


def _true_to_type(layer: Any) -> nn.Module:
    if _is_linear(layer):
        return linear_head(layer.weight, layer.bias)
    return layer if is_plain(layer, type(layer)) and not isinstance(layer, nn.Linear) else _Opaque(layer)


class _Opaque(nn.Module):
    """Hides a subclass or a hooked layer, which would be proved about and saved as the layer it resembles."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        return self.layer(features)


def _is_linear(layer: nn.Module) -> bool:
    """timm's own subclass only casts its weights. Any other might do anything, as might a hook."""
    return is_plain(layer, type(layer) if type(layer).__module__ == "timm.layers.linear" else nn.Linear)


def two_sided(head: Any) -> Any:
    """A single logit, as trained with binary cross-entropy, becomes the second of two; the first is zero."""
    if is_plain(head, nn.Sequential) and len(head):
        return nn.Sequential(*head[:-1], two_sided(head[-1])).eval()
    if not _is_linear(head) or head.out_features > 1:
        return head
    return linear_head(*(torch.cat([torch.zeros_like(t), t]) for t in (head.weight, head.bias)))


def linear_head(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    head = nn.Linear(weight.shape[1], len(weight), device="meta")
    head.weight, head.bias = (nn.Parameter(t.detach().double(), requires_grad=False) for t in (weight, bias))
    return head
