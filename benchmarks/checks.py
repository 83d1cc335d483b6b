"""Oracle checks a second on short masks, on the CPU and on any GPU: python benchmarks/checks.py"""

import time

import numpy as np
import torch

import conxp

IMAGES, FEATURES, CONCEPTS, ERASED = 700, 512, 150, 4


def rate(ask, count):
    ask()
    started = time.perf_counter()
    ask()
    return count / (time.perf_counter() - started)


def measure(device, count):
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(4000, FEATURES)) * np.linspace(1, 0.05, FEATURES)
    concepts = rng.normal(size=(CONCEPTS, FEATURES))
    head = torch.nn.Linear(FEATURES, 10).double().to(device)
    masks = np.ones((count, CONCEPTS), bool)
    masks[np.arange(count)[:, None], rng.integers(CONCEPTS, size=(count, ERASED))] = False
    rows, shared = rng.integers(IMAGES, size=count), masks[: count // 100]

    leace = conxp.head_oracles(embeddings[:IMAGES], concepts, head, "leace", embeddings, device=device)
    opaque = conxp.head_oracles(embeddings[:IMAGES], concepts, lambda x: head(x), device=device)
    rates = {
        "opaque head": rate(lambda: opaque.kept(rows, masks), count),
        "LEACE": rate(lambda: leace.kept(rows, masks), count),
        "LEACE, masks shared by all images": rate(
            lambda: leace.kept_grid(np.arange(IMAGES), shared), IMAGES * len(shared)
        ),
    }
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU")
    for name, value in rates.items():
        print(f"  {name:<36}{value:>14,.0f} checks/s")


if __name__ == "__main__":
    measure("cpu", 200_000)
    if torch.cuda.is_available():
        measure("cuda", 4_000_000)
    else:
        print("No CUDA GPU: skipped.")
