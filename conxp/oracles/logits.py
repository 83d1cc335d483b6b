"""A user's head as a function from float64 embeddings to logits, and what its type reveals."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from conxp.errors import ConxpError

Head = Callable[[Any], Any]


def layers_of(head: Any, flat: bool = True) -> list[Any]:
    """The steps of plain `Sequential`s, less those that do nothing in eval mode, to a [B, d] input if `flat`.

    A hook or a subclass makes a step opaque.
    """
    if is_plain(head, nn.Sequential):
        return [layer for child in head for layer in layers_of(child, flat)]
    return [] if is_plain(head, nn.Identity, nn.Dropout) or (flat and is_plain(head, nn.Flatten)) else [head]


def is_plain(layer: Any, *kinds: type[nn.Module]) -> bool:
    if type(layer) not in kinds:
        return False
    return not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))


def as_affine(head: Head, embeddings: Tensor) -> tuple[Tensor, Tensor] | None:
    """The weight and bias of a head that is linear by type. Probing could never prove that."""
    layers = layers_of(head)
    if not layers or not all(is_plain(layer, nn.Linear) for layer in layers):
        return None
    weight, bias = None, embeddings.new_zeros(embeddings.shape[1])
    for layer in layers:
        if layer.in_features != len(bias):
            raise ConxpError(
                f"A layer of the head takes {layer.in_features} dimensions, but gets {len(bias)}."
            )
        step = layer.weight.detach().to(embeddings, copy=True)
        weight = step if weight is None else step @ weight
        bias = step @ bias + (0 if layer.bias is None else layer.bias.detach().to(embeddings))
    assert weight is not None
    if not weight.isfinite().all() or bias.isnan().any() or bias.isposinf().any():
        raise ConxpError("The head's weights hold NaN or infinity.")
    return weight, bias


@dataclass(frozen=True, eq=False)
class Forward:
    """From float64 embeddings to float64 logits of the right shape."""

    head: Head
    """For a module, a copy: its owner may have changed the original since."""
    convert: Callable[[Tensor], Any]

    def __call__(self, embeddings: Tensor) -> Tensor:
        logits = self.head(self.convert(embeddings))
        shape = tuple(getattr(logits, "shape", ()))
        if len(shape) != 2 or shape[0] != len(embeddings) or shape[1] < 2:
            raise ConxpError(
                f"The head returned shape {shape} for {len(embeddings)} embeddings. It must return logits of "
                "shape (B, classes), with two classes or more. For a single logit z, return [0, z]."
            )
        return torch.as_tensor(logits).to(embeddings)


def in_float64(head: Head, sample: Tensor) -> Forward:
    """A module is copied, so the caller's keeps its mode, precision and device.

    A function cannot be converted. It is given the most precise input that it accepts.
    """
    conversions = [_as_is, _as_float32] if isinstance(head, nn.Module) else [_as_is, _as_float32, _as_array]
    if isinstance(head, nn.Module):
        head = _frozen_copy(head).to(sample.device)
    errors = []
    for convert in conversions:
        if isinstance(head, nn.Module):
            head.to(convert(sample).dtype)
        try:
            head(convert(sample.clone()))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, AttributeError, ValueError) as error:
            errors.append(error)
        else:
            return Forward(head, convert)
    cause = errors[0]
    raise ConxpError(f"The head fails on embeddings of shape {tuple(sample.shape)}: {cause}") from cause


def _frozen_copy(head: nn.Module) -> nn.Module:
    # Pruning and weight_norm keep a weight that is computed from others, which torch refuses to copy.
    values = [value for module in head.modules() for value in vars(module).values()]
    head = copy.deepcopy(head, {id(v): v.detach().clone() for v in values if isinstance(v, Tensor)}).eval()
    for parameter in head.parameters():  # TorchScript has no `requires_grad_`
        parameter.detach_()
    return head


def _as_is(embeddings: Tensor) -> Tensor:
    return embeddings


def _as_float32(embeddings: Tensor) -> Tensor:
    return embeddings.float()


def _as_array(embeddings: Tensor) -> Any:
    return embeddings.cpu().numpy()
