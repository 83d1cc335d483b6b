"""A linear or ReLU head over Ortho or SpLiCE, as a small network from the erased concepts to the logits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from conxp.engine.oracle import Oracle, Oracles, to_numpy
from conxp.errors import ConxpError
from conxp.oracles.logits import is_plain, layers_of

Layer = tuple[np.ndarray, np.ndarray]
"""A weight [outputs, inputs] and a bias."""


@dataclass(frozen=True, eq=False)
class Network:
    """Affine layers with a ReLU between each two. Input j is 1 where concept j is erased."""

    layers: tuple[Layer, ...]
    own: int
    """The output that must stay above all others."""

    @property
    def n(self) -> int:
        return self.layers[0][0].shape[1]

    @property
    def rivals(self) -> np.ndarray:
        return np.delete(np.arange(len(self.layers[-1][1])), self.own)

    def logits(self, erased: np.ndarray) -> np.ndarray:
        values = erased.astype(float)
        for depth, (weight, bias) in enumerate(self.layers):
            values = (np.maximum(values, 0) if depth else values) @ weight.T + bias
        return values

    def flips(self, erased: np.ndarray) -> bool:
        logits = self.logits(erased)
        return bool((logits[self.rivals] >= logits[self.own]).any())

    def magnitudes(self) -> list[float]:
        """For each layer, a size that none of its values or partial sums exceeds."""
        sizes = [1.0]
        for weight, bias in self.layers:
            sizes.append(float((np.abs(weight).sum(1) * sizes[-1] + np.abs(bias)).max()) or 1.0)
        return sizes[1:]


class Networks:
    """A family's networks, which share all but their first layer."""

    def __init__(self, oracles: Any, first: Layer | None, rest: list[Layer]) -> None:
        self.oracles, self.first, self.rest = oracles, first, rest
        targets = to_numpy(oracles.targets).T
        self.effects = targets if first is None else first[0] @ targets

    def __getitem__(self, row: int) -> Network:
        start, own = to_numpy(self.oracles.start[row]), int(self.oracles.predictions[row])
        if self.first is not None:
            start = self.first[0] @ start + self.first[1]
        *hidden, (weight, bias) = (-self.effects * to_numpy(self.oracles.amounts[row]), start), *self.rest
        bias = bias - float(self.oracles.rounding[row]) * (np.arange(len(bias)) == own)  # so close is a tie
        possible = np.isfinite(bias)  # a class at minus infinity never wins
        return Network((*hidden, (weight[possible], bias[possible])), int(possible[:own].sum()))


def networks_of(oracles: Oracles) -> Networks | None:
    """Recognised by type: `Linear`, `ReLU` and `BatchNorm1d` layers, and an eraser affine in the mask."""
    family: Any = oracles
    if not getattr(family, "affine_in_mask", False):
        return None
    if family.on_logits:
        return Networks(family, None, [])
    blocks = _affine_blocks(layers_of(family.head))
    if blocks is None:
        return None
    layers, width = [], family.embeddings.shape[1]
    for index, block in enumerate(blocks):
        width = width if block is None else len(block[1])
        if index:
            layers.append(block or (np.eye(width), np.zeros(width)))
    networks = Networks(family, blocks[0], layers)
    return networks if _is_current(networks) else None


def network_of(oracle: Oracle) -> Network:
    if (networks := networks_of(oracle.family)) is None:
        raise ConxpError("Only a head of Linear and ReLU layers, over Ortho or SpLiCE, can be encoded.")
    return networks[oracle.row]


def _affine_blocks(steps: list[Any]) -> list[Layer | None] | None:
    """What lies between the ReLUs, each multiplied out. None stands for no step at all."""
    blocks: list[Layer | None] = [None]
    for step in steps:
        if is_plain(step, nn.ReLU):
            blocks.append(None)
            continue
        if (layer := _as_layer(step)) is None:
            return None
        before = blocks[-1]
        blocks[-1] = layer if before is None else (layer[0] @ before[0], layer[0] @ before[1] + layer[1])
    return blocks


def _as_layer(step: Any) -> Layer | None:
    def values(tensor: Any, default: float = 0.0) -> Any:
        return default if tensor is None else np.array(to_numpy(tensor.double()))

    if is_plain(step, nn.Linear):
        return values(step.weight), np.zeros(step.out_features) + values(step.bias)
    if is_plain(step, nn.BatchNorm1d) and step.running_var is not None:
        scale = values(step.weight, 1.0) / np.sqrt(values(step.running_var) + step.eps)
        return np.diag(scale), values(step.bias) - scale * values(step.running_mean)
    return None


def _is_current(networks: Networks) -> bool:
    """The oracles run a copy of the head, and its owner may have trained the original since."""
    oracles = networks.oracles
    erased = np.arange(oracles.n) % 3 < np.arange(4)[:, None]
    expected, found = oracles.logits(np.zeros(4, int), ~erased), networks[0].logits(erased)
    expected = expected[:, np.isfinite(expected[0])]
    return found.shape == expected.shape and np.abs(found - expected).max() <= 1e-9 * np.abs(expected).max()
