"""SpLiCE (Bhalla et al., 2024): erase a concept's term in a sparse, non-negative decomposition."""

from __future__ import annotations

import torch
from torch import Tensor

from conxp.errors import ConxpError
from conxp.oracles.erasers import AffineEraser
from conxp.oracles.lasso import nonnegative_lasso


class Splice(AffineEraser):
    """Writes the unit embedding z as `w @ concepts` plus a residual, and subtracts the erased terms.

    The weights minimise ‖w @ concepts − z‖² + penalty · ‖w‖₁ over w ≥ 0, so the concepts may be dependent,
    and outnumber the dimensions. Keeping the residual leaves the model untouched when nothing is erased;
    `residual=False` drops it, as the paper does.

    To erase from features that are not in the concepts' space, give the linear map `to_concepts` [D, d]
    into that space, and the `directions` [n, d] that stand for the concepts among the features.
    """

    name = "splice"

    def __init__(
        self,
        concepts: Tensor,
        center: Tensor | None = None,
        *,
        penalty: float = 0.01,
        residual: bool = True,
        to_concepts: Tensor | None = None,
        directions: Tensor | None = None,
    ) -> None:
        if not penalty > 0:
            raise ConxpError(f"SpLiCE's penalty must be positive, not {penalty}.")
        self.concepts = torch.as_tensor(concepts, dtype=torch.float64)
        self.directions = (
            self.concepts if directions is None else torch.as_tensor(directions).to(self.concepts)
        )
        self.to_concepts = None if to_concepts is None else torch.as_tensor(to_concepts).to(self.concepts)
        self.center = self.concepts.new_zeros(self.directions.shape[1])
        if center is not None:
            self.center = torch.as_tensor(center).to(self.concepts)
        self.penalty, self.residual = penalty, residual

    def amounts(self, embeddings: Tensor) -> Tensor:
        # A batch often repeats one image under many masks: decompose it once.
        new = embeddings.new_ones(len(embeddings), dtype=torch.bool)
        new[1:] = (embeddings[1:] != embeddings[:-1]).any(1)
        points = embeddings[new] - self.center
        if self.to_concepts is not None:
            points = points @ self.to_concepts.T
        lengths = points.norm(dim=1, keepdim=True)
        units = points / lengths.clamp_min(torch.finfo(lengths.dtype).tiny)
        return (lengths * nonnegative_lasso(self.concepts, units, self.penalty))[new.cumsum(0) - 1]

    def start(self, embeddings: Tensor) -> Tensor:
        return embeddings if self.residual else self.center + self.amounts(embeddings) @ self.directions
