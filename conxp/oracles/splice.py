"""SpLiCE (Bhalla et al., 2024): erase a concept's term in a sparse, non-negative decomposition."""

import torch
from torch import Tensor

from conxp.errors import ConxpError
from conxp.oracles.erasers import AffineEraser
from conxp.oracles.lasso import nonnegative_lasso

REACH = 0.01  # a change of strengths that the features make this much less readily than others is left out


class Splice(AffineEraser):
    """Writes the unit embedding z as `w @ concepts` plus a residual, and subtracts the erased terms.

    The weights minimise ‖w @ concepts − z‖² + penalty · ‖w‖₁ over w ≥ 0, so the concepts may be dependent,
    and outnumber the dimensions. Keeping the residual leaves the model untouched when nothing is erased;
    `residual=False` drops it, as the paper does.

    To erase from features that are not in the concepts' space, give the linear map `to_concepts` [D, d]
    into that space. Each concept's direction is then the shortest change of the features that moves every
    strength as the concept's own vector does; where the features cannot do that, it comes closest.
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
    ) -> None:
        if not penalty > 0:
            raise ConxpError(f"SpLiCE's penalty must be positive, not {penalty}.")
        self.concepts = torch.as_tensor(concepts, dtype=torch.float64)
        self.directions, self.to_concepts, self.removed = self.concepts, to_concepts, None
        if to_concepts is not None:
            readers = self.concepts @ to_concepts
            self.directions = self.concepts @ (torch.linalg.pinv(readers, rtol=REACH) @ self.concepts).T
            self.removed = (self.directions * readers).sum(1).cpu().numpy()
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
