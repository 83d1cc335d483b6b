"""SpLiCE against a loop over scikit-learn's Lasso, and LEACE against refitting with concept_erasure.

CONXP_DATA=path/to/data python benchmarks/erasers.py
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from sklearn.linear_model import Lasso
from torch import Tensor

from conxp.oracles.leace import Leace
from conxp.oracles.splice import Splice

IMAGES, TRAINING_IMAGES, MASKS = 700, 500, 2048


def timed(work: Callable[..., Tensor], *arguments: object) -> tuple[float, Tensor]:
    """The best of three runs."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = work(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def lasso_loop(concepts: Tensor, points: Tensor, tolerance: float) -> Tensor:
    columns = np.asfortranarray(concepts.numpy().T)
    model = Lasso(
        0.01 / (2 * len(columns)), positive=True, fit_intercept=False, tol=tolerance, max_iter=10**6
    )
    return torch.tensor(np.array([model.fit(columns, point).coef_.copy() for point in points.numpy()]))


def refit(train: Tensor, concepts: Tensor, embedding: Tensor) -> Tensor:
    with mock.patch("torch.jit.script", lambda function: function, create=True):  # which torch has withdrawn
        from concept_erasure import LeaceEraser

    return LeaceEraser.fit(train, train @ concepts.T, svd_tol=1e-10)(embedding)


def compare_splice(concepts: Tensor, points: Tensor) -> None:
    ours, weights = timed(Splice(concepts).amounts, points)
    print(f"SpLiCE, {len(concepts)} concepts, {len(points)} images: {ours * 1e3:.0f} ms")
    for tolerance in 1e-4, 1e-12:
        theirs, expected = timed(lasso_loop, concepts, points, tolerance)
        gap = (weights - expected).abs().max()
        print(f"  Lasso(tol={tolerance:g}) takes {theirs / ours:.1f} times as long, and differs by {gap:.0e}")


def compare_leace(concepts: Tensor, train: Tensor, embeddings: Tensor) -> None:
    eraser, n = Leace(concepts, train), len(concepts)
    for erased in 1, 10, n // 2, n - 10, n:
        masks = torch.rand(MASKS, n).argsort(1) >= erased  # a different mask for every check
        ours, edited = timed(eraser.erase, embeddings[:MASKS], masks)
        theirs, expected = timed(refit, train, concepts[~masks[0]], embeddings[0])
        gap = (edited[0] - expected).abs().max()
        print(
            f"LEACE, {erased} of {n} erased: {ours / MASKS * 1e6:.0f} µs a check; refitting takes "
            f"{theirs * MASKS / ours:,.0f} times as long, and differs by {gap:.0e}"
        )


def whole_table(eraser: Leace, embeddings: Tensor, weight: Tensor) -> Tensor:
    amounts, targets = eraser.amounts(embeddings), eraser.directions @ weight.T
    erased = (torch.arange(2**16)[:, None] >> torch.arange(16) & 1).bool()
    return torch.stack(
        [eraser.shared_edits(amounts, part, targets)[0, 0, 0].clone() for part in erased.split(256)]
    )


def main() -> None:
    torch.manual_seed(0)
    problems = Path(os.environ["CONXP_DATA"]) / "problems"
    for name in "cifar10-clip", "cifar10-resnet18":
        file = np.load(problems / f"{name}.npz")
        embeddings, concepts, weight = (
            torch.tensor(file[k]).double() for k in ("embeddings", "concepts", "weight")
        )
        embeddings = embeddings[torch.randperm(len(embeddings))]
        points, train = torch.nn.functional.normalize(embeddings[:IMAGES]), embeddings[-TRAINING_IMAGES:]
        compare_splice(concepts, points)
        compare_leace(concepts, train, embeddings)

    seconds, _ = timed(whole_table, Leace(concepts[:16], train), embeddings[:IMAGES], weight)
    print(f"LEACE, logits of {IMAGES} images under all 65,536 masks of 16 concepts: {seconds:.1f} s")
    pool = torch.tensor(np.load(problems / "concept-pool.npz")["concepts"]).double()
    first, second = torch.randint(len(pool), (2, 10_000))
    blends = pool[first] + 0.6 * pool[second] + 0.01 * torch.randn(10_000, pool.shape[1])
    for title, vectors in (
        ("words", pool),
        ("noisy blends of two words", torch.nn.functional.normalize(blends)),
    ):
        seconds, _ = timed(Splice(vectors).amounts, points[:16])
        print(f"SpLiCE, {len(vectors):,} {title}: {seconds / 16 * 1e3:.0f} ms an image")


if __name__ == "__main__":
    main()
