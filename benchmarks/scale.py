"""Time and memory of `explain_all` as images, concepts and classes grow: python benchmarks/scale.py

Problems are synthetic and seeded: noisy class prototypes under a linear head. Times include building the
oracles. Memory is the peak of NumPy's and Numba's allocations, beside the size of the results.
"""

import time
import tracemalloc

import numpy as np
import torch

import conxp

FEATURES = 512
CASES = [
    *[("ortho", images, 150, 10, {}) for images in (1, 500, 5000, 50_000)],
    *[("ortho", 500, concepts, 10, {}) for concepts in (16, 32, 64, 500)],
    *[("ortho", 500, 150, classes, {}) for classes in (2, 100, 1000)],
    ("ortho", 500, 32, 1000, {}),
    *[("ortho", images, 150, 10, {"method": "naive"}) for images in (5000, 50_000)],
    ("splice", 500, 150, 10, {}),
    ("splice", 100, 10_000, 10, {}),
    *[("leace", images, 16, 10, {}) for images in (70, 700)],
    ("leace", 20, 16, 1000, {}),
    *[("ortho", images, 32, 10, {"engine": "solver"}) for images in (70, 700)],
]


def problem(images, concepts, classes):
    rng = np.random.default_rng(0)
    spread = 1 / np.arange(1, FEATURES + 1) ** 0.5
    prototypes, words = (rng.normal(size=(count, FEATURES)) * spread for count in (classes, concepts))
    count = max(images, 2000)
    embeddings = (
        prototypes[rng.integers(classes, size=count)] + 2 * rng.normal(size=(count, FEATURES)) * spread
    )
    head = torch.nn.Linear(FEATURES, classes, bias=False, dtype=torch.float64)
    head.weight.data = torch.tensor(prototypes)
    return embeddings, words / np.linalg.norm(words, axis=1, keepdims=True), head


def measure(eraser, images, concepts, classes, options):
    embeddings, words, head = problem(images, concepts, classes)

    def explain(count):
        oracles = conxp.head_oracles(embeddings[:count], words, head, eraser, embeddings[:2000])
        return conxp.explain_all(oracles, **options)

    explain(1)
    started = time.perf_counter()
    results = explain(images)
    seconds = time.perf_counter() - started
    count = sum(len(result.axps) + len(result.cxps) for result in results)
    held = sum(result.axps.bits.nbytes + result.cxps.bits.nbytes for result in results)
    memory = ""
    if results[0].engine == "closed-form" and images >= 5000:  # tracing slows Python, so it has its own run
        tracemalloc.start()
        explain(images)
        memory = f"{tracemalloc.get_traced_memory()[1] / 1e6:,.0f} MB for {held / 1e6:,.0f} MB"
        tracemalloc.stop()
    name = ", ".join([eraser, *options.values()])
    print(
        f"| {name} | {images:,} | {concepts:,} | {classes:,} | {count:,} | {seconds:.3g} | {memory} |",
        flush=True,
    )


if __name__ == "__main__":
    print("| Eraser | Images | Concepts | Classes | Explanations | Seconds | Peak memory, for results of |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for case in CASES:
        measure(*case)
