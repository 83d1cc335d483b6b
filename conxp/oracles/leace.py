"""LEACE (Belrose et al., 2023) for any subset of the concepts, from one fit.

With `A = Cov(x, labels)`, `Q = Cov(x)⁻¹ A`, `G = AᵀQ` and `u = (x − mean) Q`, erasing the set S gives
`x − A[:, S] G[S, S]⁻¹ u[S]`. So a mask costs one solve of the size of S, or of its complement where that
is smaller, and no refit.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from conxp.errors import ConxpError
from conxp.oracles.erasers import DEPENDENCE_TOLERANCE, DirectionEraser
from conxp.oracles.subset_solve import solve_subsets

SOLVE_CELLS = {"cpu": 1 << 20, "cuda": 1 << 26}  # matrix entries per batched solve


class Leace(DirectionEraser):
    """The least change after which no linear classifier can read the erased concepts, on the sample `train`.

    The concepts' labels are their strengths `train @ concepts.T`, or `labels` [len(train), n] where
    given, which may be binary. Only covariances matter, so the strengths need no centring.
    `Cov(x)` is shrunk as in concept_erasure, and so is invertible with fewer images than features too.
    """

    name = "leace"

    def __init__(
        self,
        concepts: Tensor,
        train: Tensor,
        words: Sequence[str] | None = None,
        *,
        labels: Tensor | None = None,
    ) -> None:
        self.concepts = torch.as_tensor(concepts, dtype=torch.float64)
        train = torch.as_tensor(train).to(self.concepts)
        _check_sample(self.concepts, train, labels)
        labels = train @ self.concepts.T if labels is None else torch.as_tensor(labels).to(train)
        self.mean = train.mean(0)
        centered = train - self.mean
        cross = centered.T @ (labels - labels.mean(0))

        root, failed = torch.linalg.cholesky_ex(_shrunk_covariance(centered))
        if failed:  # the shrinkage overshoots its target, a multiple of the identity, on isotropic samples
            root = torch.eye(len(root)).to(root)
        whitened = torch.linalg.solve_triangular(root, cross, upper=False)
        # A label's scale cancels, so choose the one that gives G a unit diagonal.
        whitened = whitened / whitened.norm(dim=0).clamp_min(torch.finfo(train.dtype).tiny)
        triangle = torch.linalg.qr(whitened, mode="r").R
        _check_independent(triangle, words)

        self.directions = (root @ whitened).T.contiguous()
        self.readers = torch.linalg.solve_triangular(root.T, whitened, upper=True)
        # The identity beside each matrix pads a batch of subsets to one size.
        padding = torch.eye(len(self.concepts) // 2 + 1).to(train)
        self.inverse = torch.cholesky_inverse(triangle, upper=True).contiguous()
        self.padded_gram = torch.block_diag(whitened.T @ whitened, padding)
        self.padded_inverse = torch.block_diag(self.inverse, padding)

    def amounts(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.mean) @ self.readers

    def edits(self, amounts: Tensor, erased: Tensor, targets: Tensor) -> Tensor:
        return self._solve(amounts[:, None], erased)[:, 0] @ targets

    def shared_edits(self, amounts: Tensor, erased: Tensor, targets: Tensor) -> Tensor:
        # G is symmetric, so solve for the images or for the targets, whichever are fewer.
        (images, n), k = amounts.shape, targets.shape[1]
        if images < k:
            return targets.T @ self._solve(amounts[None], erased).permute(1, 2, 0)
        solved = self._solve(targets.T[None], erased).transpose(0, 1)
        return (amounts @ solved.reshape(-1, n).T).view(images, k, len(erased))

    def _solve(self, vectors: Tensor, erased: Tensor) -> Tensor:
        """`G[S, S]⁻¹ v[S]` for each mask S, zero outside S: [B or 1, c, n] and bool[B, n] to [B, c, n]."""
        n = erased.shape[1]
        solved = vectors.new_empty(len(erased), vectors.shape[1], n)
        for rows, width, by_kept in _similar_masks(erased, vectors.shape[1]):
            own, members = vectors if len(vectors) == 1 else vectors[rows], erased[rows]
            if by_kept:  # with H = G⁻¹ and K the kept concepts, the solution is H (v − H[K, K]⁻¹ (H v)[K])
                kept_part = solve_subsets(self.padded_inverse, own @ self.inverse, ~members, width)
                solved[rows] = (own - kept_part) @ self.inverse * members[:, None]
            else:
                solved[rows] = solve_subsets(self.padded_gram, own, members, width)
        return solved


def _shrunk_covariance(centered: Tensor) -> Tensor:
    """Towards a multiple of the identity, as far as is optimal for many features (arXiv:1308.2608)."""
    plain = centered.T @ centered / len(centered)
    uneven = plain - plain.diagonal().mean() * torch.eye(len(plain)).to(plain)
    noise = plain.trace() ** 2 / len(centered)
    return plain - uneven * noise / uneven.square().sum().clamp_min(torch.finfo(plain.dtype).tiny)


def _similar_masks(erased: Tensor, vectors: int) -> Iterator[tuple[Tensor, int, bool]]:
    """Groups whose smaller side is the same one, and about as large: their rows, its size, and if it is kept.

    Reading the sizes is the one wait for the device, however many masks there are.
    """
    n = erased.shape[1]
    sizes, order = erased.sum(1).sort()
    sizes = sizes.cpu()
    by_kept = sizes > n // 2
    widths = torch.where(by_kept, n - sizes, sizes)
    bands = (3 * widths.clamp_min(4).log2()).ceil()  # a third of an octave: padding at most doubles the work
    counts = torch.where(by_kept, -bands, bands).unique_consecutive(return_counts=True)[1].tolist()
    budget = SOLVE_CELLS.get(erased.device.type, SOLVE_CELLS["cpu"])
    for rows, band, kept in zip(
        order.split(counts), widths.split(counts), by_kept.split(counts), strict=True
    ):
        width = max(int(band.max()), 1)
        for part in rows.split(max(1, budget // (width * width + vectors * n))):
            yield part, width, bool(kept[0])


def _check_sample(concepts: Tensor, train: Tensor, labels: Tensor | None) -> None:
    n, d = concepts.shape
    if train.ndim != 2 or train.shape[1] != d:
        raise ConxpError(f"LEACE's sample has shape {list(train.shape)}, but needs rows of {d} features.")
    if labels is not None and tuple(labels.shape) != (len(train), n):
        raise ConxpError(f"LEACE needs labels of shape {[len(train), n]}, not {list(labels.shape)}.")
    if not train.isfinite().all() or (labels is not None and not torch.as_tensor(labels).isfinite().all()):
        raise ConxpError("LEACE's sample holds NaN or infinite values. Remove those rows.")
    if n > d:
        raise ConxpError(f"LEACE can erase at most {d} concepts from {d} features, not {n}. Use fewer.")
    if len(train) <= n:
        raise ConxpError(
            f"LEACE needs more images than concepts, but has {len(train)} images for {n} concepts. "
            "Add reference images, or use fewer concepts."
        )


def _check_independent(triangle: Tensor, words: Sequence[str] | None) -> None:
    spanned = (~(triangle.diagonal().abs() > DEPENDENCE_TOLERANCE)).nonzero().flatten().tolist()
    if spanned:
        name = f"concept {spanned[0]}" if words is None else repr(words[spanned[0]])
        raise ConxpError(
            f"LEACE cannot tell the concepts apart: over its sample, {name} is constant or a combination of "
            "the concepts before it. Remove it, or add more varied reference images."
        )
