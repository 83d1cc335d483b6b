"""A linear or ReLU head over an affine eraser, as a small network from the erased concepts to the logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from conxp.engine.oracle import Oracle, Oracles, to_numpy
from conxp.errors import ConxpError
from conxp.oracles.logits import is_plain, layers_of

Layer = tuple[np.ndarray, np.ndarray]
"""A weight [outputs, inputs] and a bias."""
ROUNDING = 1e-11
"""Relative to the largest partial sum, far more than float64 can lose."""


@dataclass(frozen=True, eq=False)
class Network:
    """Affine layers with a ReLU between each two. Input j is 1 where concept j is erased."""

    layers: tuple[Layer, ...]
    own: int
    """The output that must stay above all others."""
    terms: float = 0.0
    """The size of what the head itself sums, before anything cancels. Its rounding is relative to that."""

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

    def tolerance(self) -> float:
        """A margin above this is positive for the head too, however either of them rounds."""
        return ROUNDING * max(self.magnitudes()[-1], self.terms)


class Networks:
    """A family's networks, which share all but their first layer."""

    def __init__(self, oracles: Any, steps: list[Layer | None]) -> None:
        """`steps` are the head's, with None for a ReLU. There are none if the eraser works on logits."""
        self.oracles, targets = oracles, to_numpy(oracles.targets).T
        self.first, *blocks = _multiplied_out(steps)
        self.effects = targets if self.first is None else self.first[0] @ targets
        self.rest: list[Layer] = []
        for block in blocks:
            width = len(self.rest[-1][1]) if self.rest else len(self.effects)
            self.rest.append(block or (np.eye(width), np.zeros(width)))
        self.target_sizes = np.abs(targets)
        self.step_sizes = [(np.abs(w), np.abs(np.nan_to_num(b, neginf=0))) for w, b in filter(None, steps)]

    def terms(self, row: int) -> np.ndarray:
        start, amounts = to_numpy(self.oracles.start[row]), to_numpy(self.oracles.amounts[row])
        sizes = np.abs(np.nan_to_num(start, neginf=0)) + self.target_sizes @ np.abs(amounts)
        for weight, bias in self.step_sizes:
            sizes = weight @ sizes + bias
        return sizes

    def __getitem__(self, row: int) -> Network:
        start, own = to_numpy(self.oracles.start[row]), int(self.oracles.predictions[row])
        if self.first is not None:
            start = self.first[0] @ start + self.first[1]
        *hidden, (weight, bias) = (-self.effects * to_numpy(self.oracles.amounts[row]), start), *self.rest
        bias = bias + to_numpy(self.oracles.rounding[row]) * np.where(np.arange(len(bias)) == own, -1, 1)
        # A class that its bias rules out never wins, and would swamp the others in the solvers' tolerances.
        reach = Network((*hidden, (weight, np.zeros(len(bias)))), own).magnitudes()[-1]
        possible = np.isfinite(bias) & (bias >= bias[own] - 1024 * reach)
        last = weight[possible], bias[possible]
        return Network((*hidden, last), int(possible[:own].sum()), float(self.terms(row)[possible].max()))


def networks_of(oracles: Oracles) -> Networks | None:
    """Recognised by type: `Linear`, `ReLU` and `BatchNorm1d` layers, and an eraser affine in the mask."""
    family: Any = oracles
    if not getattr(family, "affine_in_mask", False):
        return None
    if family.on_logits:
        return Networks(family, [])
    steps: list[Layer | None] = []
    for step in layers_of(family.running_head):
        if (layer := _as_layer(step)) is None and not is_plain(step, nn.ReLU):
            return None
        steps.append(layer)
    # Only the last bias may be infinite, to rule a class out.
    numbers = [part for layer in filter(None, steps) for part in layer][: -1 if steps and steps[-1] else None]
    return Networks(family, steps) if all(np.isfinite(part).all() for part in numbers) else None


def network_of(oracle: Oracle) -> Network:
    if (networks := networks_of(oracle.family)) is None:
        raise ConxpError(
            "Only a head of Linear and ReLU layers, over presence, Ortho or SpLiCE, can be encoded."
        )
    return networks[oracle.row]


def _multiplied_out(steps: list[Layer | None]) -> list[Layer | None]:
    """What lies between the ReLUs, each as one layer. None stands for no step at all."""
    blocks: list[Layer | None] = [None]
    for step in steps:
        if step is None:
            blocks.append(None)
        else:
            before = blocks[-1]
            blocks[-1] = step if before is None else (step[0] @ before[0], step[0] @ before[1] + step[1])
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
