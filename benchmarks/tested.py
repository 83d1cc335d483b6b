"""How often `tested` AXps are false: python benchmarks/tested.py [logits | yes-or-no] [PROBLEM]

Heads are hidden in functions, so neither a closed form nor a solver applies. Truth comes from an
exact check where there is one, and otherwise from a search 20 times longer with another seed.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from evaluation import load_reference

import conxp
from conxp.encodings import bounds
from conxp.encodings.network import network_of

WANTED = 1000
PER_IMAGE = 30


def trained_relu(problem, hidden: int) -> torch.nn.Module:
    torch.manual_seed(0)
    layers = torch.nn.Linear(512, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, len(problem.bias))
    head = torch.nn.Sequential(*layers).double()
    inputs, labels = torch.tensor(problem.embeddings), torch.tensor(problem.labels).long()
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(inputs), labels).backward()
        optimizer.step()
    return head.requires_grad_(False)


def measure(
    title: str, oracles: Iterable, judge_of: Callable[[int], Callable], limit: int = PER_IMAGE
) -> None:
    """`judge_of(row)(explanation)` says whether a `proved` one is true, or a `tested` AXp sufficient."""
    tested, proved, seconds, calls, unseen = [], [], 0.0, 0, 0
    for row, oracle in enumerate(oracles):
        started = time.process_time()
        result = conxp.explain(oracle, limit=limit, table=False)
        seconds, calls = seconds + time.process_time() - started, calls + result.calls
        judge = judge_of(row)
        tested += [judge(e) for e in result.axps if e.guarantee == "tested"]
        proved += [judge(e) for e in (*result.axps, *result.cxps) if e.guarantee == "proved"]
        unseen += result.outcome == "unchangeable" and tested[-1:] == [False] and not result.complete
        if len(tested) >= WANTED and row >= 19:
            break
    checked = [verdict for verdict in proved if verdict is not None]
    print(
        f"{title:<44}{tested.count(False):>4} of {len(tested):,} tested AXps refuted ({unseen} empty), "
        f"{checked.count(False)} of {len(checked):,} proved false; {row + 1} images, "
        f"each {seconds / (row + 1):.2f} s and {calls // (row + 1):,} calls",
        flush=True,
    )


def main(part: str = "both", problem: str = "cifar10-clip") -> None:
    reference = load_reference()
    whole = reference.Problem.load(problem)
    embeddings = np.random.default_rng(0).permutation(whole.embeddings)[:3000]
    linear, small, large = whole.head(), trained_relu(whole, 32), trained_relu(whole, 256)

    def family(n: int, head: Callable) -> Sequence:
        return conxp.head_oracles(embeddings, whole.concepts[:n], lambda x: head(x))

    def blind(n: int, head: Callable) -> Sequence:
        return [conxp.FunctionOracle(oracle, n) for oracle in family(n, head)]

    def blind_relu(n: int) -> Iterator:
        """With Ortho folded into the first layer, since an image takes millions of calls."""
        for network in map(network_of, conxp.head_oracles(embeddings, whole.concepts[:n], small)):
            yield conxp.FunctionOracle(lambda kept, net=network: net.logits(~kept).argmax(1) == net.own, n)

    def by_bounds(n: int) -> Callable:
        """The ReLU prover, on the head itself and with no limit on its work."""
        oracles = conxp.head_oracles(embeddings, whole.concepts[:n], small)
        return lambda row: (
            lambda e: (
                bounds.decide(network_of(oracles[row]), ~np.isin(range(n), e.concepts))[0].safe
                if e.guarantee == "tested"
                else None
            )
        )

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

    if part != "yes-or-no":
        for n in (32, 150):
            measure(f"linear, {n} concepts (exact)", family(n, linear), exact(n))
        measure("ReLU 32, 16 concepts (exact)", family(16, small), brute_force(family(16, small)))
        for n in (32, 64):
            oracles = family(n, large)
            measure(f"ReLU 256, {n} concepts (longer search)", oracles, longer_search(oracles))
    if part != "logits":
        for n, limit in (64, 250), (32, PER_IMAGE), (64, PER_IMAGE):
            measure(f"no logits, ReLU 32, {n} concepts, limit {limit}", blind_relu(n), by_bounds(n), limit)
        for n in 32, 64, 150:
            measure(f"no logits, linear, {n} concepts, limit {PER_IMAGE}", blind(n, linear), exact(n))


if __name__ == "__main__":
    main(*sys.argv[1:])
