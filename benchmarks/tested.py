"""How often `tested` AXps are false: python benchmarks/tested.py

Heads are hidden in functions, so neither a closed form nor a solver applies. Truth comes from the
independent checker where there is one, and otherwise from a search 20 times longer with another seed.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from evaluation import load_reference

import conxp

WANTED = 1000
PER_IMAGE = 30


def trained_relu(problem, hidden: int) -> Callable:
    torch.manual_seed(0)
    layers = torch.nn.Linear(512, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, len(problem.bias))
    head = torch.nn.Sequential(*layers).double()
    inputs, labels = torch.tensor(problem.embeddings), torch.tensor(problem.labels).long()
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(inputs), labels).backward()
        optimizer.step()
    head.requires_grad_(False)
    return lambda x: head(x)


def measure(title: str, oracles: Sequence, judge_of: Callable[[int], Callable]) -> None:
    """`judge_of(row)(explanation)` says whether a `proved` one is true, or a `tested` AXp sufficient."""
    tested, proved, seconds = [], [], 0.0
    for row, oracle in enumerate(oracles):
        started = time.perf_counter()
        result = conxp.explain(oracle, limit=PER_IMAGE, table=False)
        seconds += time.perf_counter() - started
        judge = judge_of(row)
        tested += [judge(e) for e in result.axps if e.guarantee == "tested"]
        proved += [judge(e) for e in (*result.axps, *result.cxps) if e.guarantee == "proved"]
        if len(tested) >= WANTED:
            break
    checked = [verdict for verdict in proved if verdict is not None]
    print(
        f"{title:<44}{tested.count(False):>4} of {len(tested):,} tested AXps refuted, "
        f"{checked.count(False)} of {len(checked):,} proved false, {seconds / (row + 1):.2f} s an image",
        flush=True,
    )


def main() -> None:
    reference = load_reference()
    whole = reference.Problem.load("cifar10-clip")
    embeddings = np.random.default_rng(0).permutation(whole.embeddings)[:3000]
    linear, small, large = whole.head(), trained_relu(whole, 32), trained_relu(whole, 256)

    def family(n: int, head: Callable) -> Sequence:
        return conxp.head_oracles(embeddings, whole.concepts[:n], head)

    def exact(n: int) -> Callable:
        def judge_of(row: int) -> Callable:
            truth = reference.OrthoTruth(replace(whole, concepts=whole.concepts[:n]), embeddings[row])
            return lambda e: (
                not truth.can_flip(set(range(n)) - set(e.concepts))
                if e.guarantee == "tested"
                else (truth.is_axp if e.kind == "axp" else truth.is_cxp)(e.concepts)
            )

        return judge_of

    def brute_force(oracles: Sequence) -> Callable:
        masks = (np.arange(1 << 16)[:, None] >> np.arange(16) & 1).astype(bool)

        def judge_of(row: int) -> Callable:
            axps, cxps = reference.brute_force(oracles[row](masks))
            return lambda e: frozenset(e.concepts) in (axps if e.kind == "axp" else cxps)

        return judge_of

    def longer_search(oracles: Sequence) -> Callable:
        return lambda row: (
            lambda e: (
                conxp.refute(oracles[row], e, effort=20, seed=1) is None if e.guarantee == "tested" else None
            )
        )

    for n in (32, 150):
        measure(f"linear, {n} concepts (exact)", family(n, lambda x: linear(x)), exact(n))
    oracles = family(16, small)
    measure("ReLU 32, 16 concepts (exact)", oracles, brute_force(oracles))
    for n in (32, 64):
        oracles = family(n, large)
        measure(f"ReLU 256, {n} concepts (longer search)", oracles, longer_search(oracles))
    for n in (32, 64):
        blind = [conxp.FunctionOracle(oracle, n) for oracle in family(n, linear)]
        measure(f"no logits, {n} concepts (longer search)", blind, longer_search(blind))
        measure(f"no logits, {n} concepts (exact)", blind, exact(n))


if __name__ == "__main__":
    main()
