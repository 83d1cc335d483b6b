"""The queries' times, and what the prover does for ReLU heads: python benchmarks/solvers.py [queries|relu]"""

import sys
import time
from collections import Counter

import numpy as np
import torch
from evaluation import load_reference

import conxp
from conxp.deciders import explainable

IMAGES, CONCEPTS = 250, 64
RELU_HEADS = (((64,), 32), ((32, 32), 32), ((64,), 64), ((256,), 64), ((256,), 150), ((512, 512), 150))


def timed(ask, oracles):
    ask(oracles[0])
    seconds, answers = [], []
    for oracle in oracles:
        start = time.perf_counter()
        answers.append(ask(oracle))
        seconds.append(time.perf_counter() - start)
    return np.percentile(seconds, [50, 99, 100]) * 1e3, answers


def runner_up(oracle):
    return int(oracle.family.logits([oracle.row], np.ones((1, oracle.n), bool))[0].argsort()[-2])


def queries(reference):
    weights = np.random.default_rng(0).uniform(1, 3, CONCEPTS)
    asks = {
        "smallest AXp": (conxp.smallest, 1),
        "smallest CXp": (lambda oracle: conxp.smallest(oracle, "cxp"), 1),
        "cheapest AXp": (lambda oracle: conxp.smallest(oracle, weights=weights), 5),
        "cheapest CXp": (lambda oracle: conxp.smallest(oracle, "cxp", weights=weights), 5),
        "make it the runner-up": (lambda oracle: conxp.counterfactual(oracle, runner_up(oracle)), 5),
        "relevance of all": (lambda oracle: conxp.relevance(oracle, time_limit=5), 25),
        "probable AXp": (conxp.probable_axp, 25),
    }
    oracles = []
    for name in "cifar10-clip", "eurosat-clip", "cifar10-resnet18", "eurosat-resnet18":
        problem = reference.Problem.load(name)
        family = conxp.head_oracles(problem.embeddings, problem.concepts[:CONCEPTS], problem.head())
        rows = np.flatnonzero(explainable(family))
        oracles += family.take(np.random.default_rng(0).permutation(rows)[:IMAGES])
    print("query | images | median ms | 99% ms | worst ms | outcomes")
    for title, (ask, step) in asks.items():
        times, answers = timed(ask, oracles[::step])
        print(title, len(answers), *(f"{ms:.1f}" for ms in times), outcomes(answers), sep=" | ", flush=True)


def outcomes(answers):
    if hasattr(answers[0], "undecided"):
        return f"{sum(len(answer.undecided) for answer in answers)} concepts undecided"
    sizes = f"median size {np.median([len(answer) for answer in answers if answer.concepts is not None]):g}"
    return f"{dict(Counter(a.status if hasattr(a, 'status') else f'met: {a.met}' for a in answers))}, {sizes}"


def trained_head(problem, widths):
    torch.manual_seed(0)
    layers, embeddings, labels = (
        [],
        torch.tensor(problem.embeddings).float(),
        torch.tensor(problem.labels).long(),
    )
    for before, width in zip((embeddings.shape[1], *widths), widths, strict=False):
        layers += [torch.nn.Linear(before, width), torch.nn.ReLU()]
    head = torch.nn.Sequential(*layers, torch.nn.Linear(widths[-1], len(problem.weight)))
    optimizer = torch.optim.Adam(head.parameters(), 3e-3)
    for batch in torch.randint(len(labels), (200, 128)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(embeddings[batch]), labels[batch]).backward()
        optimizer.step()
    return head.double()


def relu(reference):
    """Wrapped in a function, the same head gets no prover."""
    problem = reference.Problem.load("cifar10-clip")
    print("hidden units | concepts | AXps proved | without the prover | time with / without")
    for widths, n in RELU_HEADS:
        head, seconds, proved = trained_head(problem, widths), [], []
        for form in head, head.forward:
            oracles = conxp.head_oracles(problem.embeddings[::125], problem.concepts[:n], form)
            conxp.explain(oracles[0], limit=2)
            start = time.perf_counter()
            results = conxp.explain_all(oracles, limit=20)
            seconds.append(time.perf_counter() - start)
            guarantees = [axp.guarantee for result in results for axp in result.axps]
            proved.append(f"{guarantees.count('proved')} of {len(guarantees)}")
        print(
            widths, n, *proved, f"{seconds[0] / seconds[1]:.2f} ({seconds[1]:.1f} s)", sep=" | ", flush=True
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("queries", "relu"):
        {"queries": queries, "relu": relu}[part](load_reference())
