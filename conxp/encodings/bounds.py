"""Decide a ReLU network's question by bounds: intervals first, then branch and bound on the concepts.

A node fixes some concepts and leaves the others free. Over a node, each ReLU lies between two parallel
lines, so a margin lies above one linear function of the free concepts (Weng et al., 2018), whose minimum
is read off its signs. With no concept free, the bound is the margin itself.
"""

import math
import time

import numpy as np

from conxp.encodings.network import Layer, Network
from conxp.engine.tested import Verdict

BATCH_WORK = 1 << 20
BATCH_OVERHEAD = 1 << 17
"""Work is counted in rough nanoseconds, and not timed, so that the same call gives the same answer."""

Lines = tuple[np.ndarray, np.ndarray]
"""For each node and unit, `slope * z <= relu(z) <= slope * z + gap`."""


def safe_by_intervals(network: Network, erasable: np.ndarray) -> np.ndarray:
    """bool[rivals]: no erasure within the set lets the rival tie."""
    low, high = np.zeros(network.n), erasable.astype(float)
    for weight, bias in _with_margins(network):
        low, high = np.maximum(low, 0), np.maximum(high, 0)
        middle, radius = weight @ (low + high) / 2 + bias, np.abs(weight) @ (high - low) / 2
        low, high = middle - radius, middle + radius
    return low > network.tolerance()


def node_work(network: Network) -> int:
    widths = [len(bias) for _, bias in network.layers[:-1]]
    between = sum(width * sum(widths[:depth]) for depth, width in enumerate(widths))
    return 30 * network.n + (sum(widths) + between // 4) * (25 + network.n // 3)


def decide(
    network: Network, erasable: np.ndarray, seconds: float = math.inf, work: float = math.inf
) -> tuple[Verdict, int]:
    """Whether some erasure within the set flips the prediction, and the work that it took.

    A flip may be a tie only up to rounding, so the caller replays it.
    """
    deadline, tolerance = time.monotonic() + seconds, network.tolerance()
    rivals = np.flatnonzero(~safe_by_intervals(network, erasable))
    (weight, bias), *rest = _with_margins(network)
    layers = [(weight[:, erasable], bias), *rest]
    free = np.ones((len(rivals), int(erasable.sum())), bool)
    stack, cost, spent = [(rivals, ~free, free)] if len(rivals) else [], node_work(network), 0
    size = max(1, BATCH_WORK // cost)
    while stack:
        nodes = stack.pop()
        if len(nodes[0]) > size:
            stack.append((nodes[0][size:], nodes[1][size:], nodes[2][size:]))
        rivals, erased, free = (part[:size] for part in nodes)
        spent += BATCH_OVERHEAD + cost * len(rivals)
        if spent > work or time.monotonic() >= deadline:
            return Verdict(), spent
        least, slopes, looseness = _bound(layers, rivals, erased, free)
        if not len(open_ := np.flatnonzero(~(least > tolerance))):
            continue
        rivals, erased, free, slopes = rivals[open_], erased[open_], free[open_], slopes[open_]
        worst = np.zeros((len(rivals), network.n), bool)
        worst[:, erasable] = erased | free & (slopes < 0)
        logits = network.logits(worst)
        margins = logits[:, network.own] - logits[np.arange(len(rivals)), network.rivals[rivals]]
        if margins.min() <= tolerance:
            return Verdict(flip=worst[margins.argmin()]), spent
        # Where the other value of a concept would lift the bound clear, only this one needs a look.
        settled = free & (least[open_, None] + np.abs(slopes) > tolerance)
        erased, free = erased | settled & (slopes < 0), free & ~settled
        if (going := free.any(1)).any():
            rivals, erased, free = rivals[going], erased[going], free[going]
            split = np.zeros_like(free)
            split[np.arange(len(free)), np.where(free, looseness[open_[going]], -1).argmax(1)] = True
            stack.append(
                (np.tile(rivals, 2), np.vstack([erased | split, erased]), np.tile(free ^ split, (2, 1)))
            )
    return Verdict(safe=True), spent


def _with_margins(network: Network) -> list[Layer]:
    *hidden, (weight, bias) = network.layers
    own, rivals = network.own, network.rivals
    return [*hidden, (weight[own] - weight[rivals], bias[own] - bias[rivals])]


def _bound(
    layers: list[Layer], rivals: np.ndarray, erased: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's least margin, the slopes of the function that gives it, and what each concept costs it."""
    radius = free / 2
    middle, (first, offset), (last, margins) = erased + radius, layers[0], layers[-1]
    lines: list[Lines] = []
    for weight, bias in layers[:-1]:
        if lines:
            slopes, constant, slack, _ = _substitute(layers, lines, weight[None], bias)
            center = (slopes @ middle[:, :, None])[..., 0] + constant
            spread = (np.abs(slopes) @ radius[:, :, None])[..., 0] + slack
        else:
            center, spread = middle @ first.T + offset, radius @ np.abs(first).T
        above, below = np.maximum(center + spread, 0), np.maximum(spread - center, 0)
        slope = above / np.maximum(above + below, 1e-300)
        lines.append((slope, slope * below))
    slopes, constant, slack, units = (
        part[:, 0] for part in _substitute(layers, lines, last[rivals, None], margins[rivals, None])
    )
    least = constant - slack + (slopes * middle - np.abs(slopes) * radius).sum(1)
    if not lines:
        return least, slopes, np.abs(slopes)
    slope = lines[0][0]
    return least, slopes, (np.abs(units) * slope * (1 - slope)) @ np.abs(first)


def _substitute(
    layers: list[Layer], lines: list[Lines], weights: np.ndarray, constant: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Functions [nodes, k, units] of the last ReLUs so far, as `slopes @ erased + constant ± slack`.

    Also returns their weights on the first ReLUs.
    """
    slack, units = np.zeros_like(constant), weights
    for (weight, bias), (slope, gap) in reversed(list(zip(layers, lines, strict=False))):
        units, half = weights, gap[:, :, None] / 2
        slack = slack + (np.abs(units) @ half)[..., 0]
        scaled = units * slope[:, None]
        flat = scaled.reshape(-1, scaled.shape[2])
        constant = constant + (units @ half)[..., 0] + (flat @ bias).reshape(scaled.shape[:2])
        weights = (flat @ weight).reshape(*scaled.shape[:2], weight.shape[1])
    return weights, constant, slack, units
