"""A user's head as a function from float64 embeddings to logits, and what its type reveals."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from conxp.errors import ConxpError

Head = Callable[[Any], Any]
# In eval mode, these do nothing to a [B, d] input.
INERT = (nn.Identity, nn.Dropout, nn.Flatten)


def layers_of(head: Head) -> list[Head]:
    """The steps of plain `Sequential`s, without the inert ones. A hook or a subclass makes a step opaque."""
    if is_plain(head, nn.Sequential):
        return [layer for child in head for layer in layers_of(child)]  # type: ignore[attr-defined]
    return [] if any(is_plain(head, kind) for kind in INERT) else [head]


def is_plain(layer: Any, kind: type[nn.Module]) -> bool:
    if type(layer) is not kind:
        return False
    return not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))


def as_affine(head: Head, embeddings: Tensor) -> tuple[Tensor, Tensor] | None:
    """The weight and bias of a head that is linear by type. Probing could never prove that."""
    layers: list[Any] = layers_of(head)
    if not layers or not all(is_plain(layer, nn.Linear) for layer in layers):
        return None
    if layers[0].in_features != embeddings.shape[1]:
        raise ConxpError(
            f"The head takes {layers[0].in_features} dimensions; the embeddings have {embeddings.shape[1]}."
        )
    weight, bias = None, embeddings.new_zeros(embeddings.shape[1])
    for layer in layers:
        step = layer.weight.detach().to(embeddings, copy=True)
        weight = step if weight is None else step @ weight
        bias = step @ bias + (0 if layer.bias is None else layer.bias.detach().to(embeddings))
    assert weight is not None
    if not weight.isfinite().all():
        raise ConxpError("The head's weights hold NaN or infinity.")
    return weight, bias


def in_float64(head: Head, sample: Tensor) -> Callable[[Tensor], Tensor]:
    """A module is copied, so the caller's keeps its mode, precision and device.

    A function cannot be converted. It is given the most precise input that it accepts.
    """
    if isinstance(head, nn.Module):
        module = copy.deepcopy(head).to(sample.device).eval().requires_grad_(False)
        attempts: list[Head] = [lambda x: module.double()(x), lambda x: module.float()(x.float())]
        steady: list[Head] = [module, lambda x: module(x.float())]
    else:
        attempts = steady = [head, lambda x: head(x.float()), lambda x: head(x.cpu().numpy())]
    errors = []
    for attempt, call in zip(attempts, steady, strict=True):
        try:
            attempt(sample.clone())
        except (RuntimeError, TypeError, AttributeError, ValueError) as error:
            errors.append(error)
        else:
            return _checked(call)
    raise ConxpError(f"The head fails on embeddings of shape {tuple(sample.shape)}: {errors[0]}") from errors[
        0
    ]


def _checked(call: Head) -> Callable[[Tensor], Tensor]:
    def forward(embeddings: Tensor) -> Tensor:
        logits = call(embeddings)
        shape = tuple(getattr(logits, "shape", ()))
        if len(shape) != 2 or shape[0] != len(embeddings) or shape[1] < 2:
            raise ConxpError(
                f"The head returned shape {shape} for {len(embeddings)} embeddings. It must return logits of "
                "shape (B, classes), with two classes or more. For a single logit z, return [0, z]."
            )
        return torch.as_tensor(logits).to(embeddings)

    return forward
