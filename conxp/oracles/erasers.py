"""What an eraser is, and the simplest one: Ortho."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol, Self

import torch
from torch import Tensor

from conxp.errors import ConxpError
from conxp.wording import abridged

# A concept this close to the span of the others, relative to its length, differs from it by rounding alone.
DEPENDENCE_TOLERANCE = 1e-6


class Eraser(Protocol):
    """All that a user's eraser needs."""

    def erase(self, embeddings: Tensor, masks: Tensor) -> Tensor:
        """float64[B, d] and bool[B, n], True = kept, to the edited embeddings [B, d]."""


class DirectionEraser(ABC):
    """An eraser that subtracts a combination of fixed `directions` [n, d].

    `edits` takes the directions as an argument, so that a linear head can pass their images under its
    weights and never form an edited embedding.
    """

    name: str
    directions: Tensor

    @abstractmethod
    def amounts(self, embeddings: Tensor) -> Tensor:
        """[N, d] to [N, n]: all that `edits` needs to know of each image."""

    @abstractmethod
    def edits(self, amounts: Tensor, erased: Tensor, targets: Tensor) -> Tensor:
        """What to subtract, one image per mask: [B, n], bool[B, n] and [n, k] to [B, k]."""

    @abstractmethod
    def shared_edits(self, amounts: Tensor, erased: Tensor, targets: Tensor) -> Tensor:
        """The same for every image under every mask: [N, n], bool[B, n] and [n, k] to [N, k, B].

        The masks come last, so that comparing classes vectorises over them.
        """

    def start(self, embeddings: Tensor) -> Tensor:
        """The embeddings with nothing erased."""
        return embeddings

    def erase(self, embeddings: Tensor, masks: Tensor) -> Tensor:
        return self.start(embeddings) - self.edits(self.amounts(embeddings), ~masks, self.directions)

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        vars(moved).update({name: v.to(device) for name, v in vars(self).items() if isinstance(v, Tensor)})
        return moved


class AffineEraser(DirectionEraser):
    """Erasing concept j subtracts `amounts[j] * directions[j]`, whatever else is erased.

    Under a linear head, that is all the closed form needs.
    """

    def edits(self, amounts: Tensor, erased: Tensor, targets: Tensor) -> Tensor:
        return (amounts * erased) @ targets

    def shared_edits(self, amounts: Tensor, erased: Tensor, targets: Tensor) -> Tensor:
        return (amounts[:, None] * targets.T) @ erased.to(targets.dtype).T


class Ortho(AffineEraser):
    """The least change that zeroes the erased strengths and keeps the others (the paper's equation 9).

    Strengths are `(x - center) @ concepts.T`, and the directions are the concepts' dual basis.
    Dependent concepts have none; `pseudoinverse=True` takes the paper's least-squares stand-in for it.
    """

    name = "ortho"

    def __init__(
        self,
        concepts: Tensor,
        center: Tensor | None = None,
        words: Sequence[str] | None = None,
        pseudoinverse: bool = False,
    ) -> None:
        self.concepts = torch.as_tensor(concepts, dtype=torch.float64)
        self.center = self.concepts.new_zeros(self.concepts.shape[1])
        if center is not None:
            self.center = torch.as_tensor(center).to(self.concepts)
        if pseudoinverse:
            self.directions = torch.linalg.pinv(self.concepts, rtol=DEPENDENCE_TOLERANCE).T.contiguous()
        else:
            self.directions = dual_basis(self.concepts, words)

    def amounts(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.center) @ self.concepts.T


def dual_basis(concepts: Tensor, words: Sequence[str] | None = None) -> Tensor:
    """Rows D in the concepts' span with `D @ concepts.T = I`, or an error that names dependent concepts."""
    n, d = concepts.shape
    q, r = torch.linalg.qr(concepts.T)
    lengths = concepts.norm(dim=1)
    spanned = (r.diagonal().abs() <= DEPENDENCE_TOLERANCE * lengths[:d]).nonzero().flatten().tolist()
    if not spanned and n <= d:
        return torch.linalg.solve_triangular(r, q.T, upper=True).contiguous()

    first = spanned[0] if spanned else d
    shares = torch.linalg.solve_triangular(r[:first, :first], r[:first, first, None], upper=True).flatten()
    parts = (shares.abs() * lengths[:first] > 1e-4 * lengths[first]).nonzero().flatten().tolist()
    name, *others = (repr(words[j]) if words is not None else f"concept {j}" for j in (first, *parts))
    cause = f"{name} is a combination of {abridged(others, 8)}" if others else f"{name} has a zero vector"
    remedy = f"Use at most {d} concepts (there are {n})" if n > d else "Remove it"
    raise ConxpError(
        f"The concepts are linearly dependent, so Ortho cannot erase one and keep the rest: {cause}. "
        f"{remedy}, or use the eraser 'splice'."
    )
