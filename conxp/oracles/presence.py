"""Erasing what an image has, by the difference that it makes among images of one class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conxp.engine.oracle import MAX_TABLE
from conxp.oracles.erasers import AffineEraser


@dataclass(frozen=True, eq=False)
class Trait:
    """A concept that an image has or lacks."""

    reader: np.ndarray
    offset: float
    """`features @ reader + offset` is about 0 in an image that lacks it, and 1 in one that has it."""
    threshold: float
    pattern: np.ndarray
    """The difference that it makes to the features."""
    sharpness: float = 0.0
    """How clearly the images fall into two groups, up to 1. It is 0 for a matter of degree."""
    tied: bool = False
    """It nearly coincides with one class. Its reading then holds some of the class, and is capped at 1."""
    usual: tuple[int, ...] = ()
    """The classes in whose images its absence is news."""
    words: tuple[str, ...] = ()
    """Its names, best first."""
    vector: np.ndarray | None = None
    """Its direction in CLIP's space."""

    def read(self, features: np.ndarray) -> np.ndarray:
        return features @ self.reader + self.offset

    def has(self, features: np.ndarray) -> np.ndarray:
        return self.read(features) > self.threshold


class Presence(AffineEraser):
    """Erasing a concept subtracts its pattern from an image that has it, and does nothing to the others.

    Each pattern stands alone, so no concept's direction depends on the rest. Where two overlap, the later
    one erases only what the earlier leaves of it. At most 16 take part in one image, the first ones.

    `mistaken` gives the true class of wrongly classified images, by the bytes of their float32 features.
    There, erasing the absence of what that class usually has puts it in.
    """

    name = "presence"

    def __init__(
        self, traits: Sequence[Trait], width: int, mistaken: Mapping[bytes, int] | None = None
    ) -> None:
        def column(name: str) -> Tensor:
            return torch.tensor(np.array([getattr(trait, name) for trait in traits], np.float64))

        self.readers, self.directions = (column(name).reshape(-1, width) for name in ("reader", "pattern"))
        self.offsets, self.thresholds = column("offset"), column("threshold")
        self.ceilings = torch.where(column("tied") > 0, 1.0, torch.inf).double()
        self.overlaps = (self.directions @ self.readers.T).clamp_min(0)
        self.usual = [trait.usual for trait in traits]
        self.mistaken = mistaken if any(self.usual) else None

    def amounts(self, embeddings: Tensor) -> Tensor:
        readings = embeddings @ self.readers.T + self.offsets
        has, left = readings > self.thresholds, readings.minimum(self.ceilings)
        amounts = torch.zeros_like(readings)
        for j in range(len(self.readers)):
            amounts[:, j] = (left[:, j] - amounts[:, :j] @ self.overlaps[:j, j]).clamp_min(0) * has[:, j]
        if self.mistaken:
            rows = embeddings.detach().float().cpu().numpy()
            classes = np.array([self.mistaken.get(row.tobytes(), -1) for row in rows])
            expected = torch.tensor(np.array([np.isin(classes, usual) for usual in self.usual]).T)
            amounts[expected.to(has.device) & ~has] = -1
        return amounts * ((amounts != 0).cumsum(1) <= MAX_TABLE)
