"""How often the single-pass check is wrong: python benchmarks/single_pass.py

Explanations come from the paper's Algorithm 4, 250 to an image, with Ortho. The images are a behaviour's
first ones whose prediction changes when everything is erased. Each verdict is compared with the independent
checker's.
"""

import numpy as np
from evaluation import load_reference

import conxp
from conxp.engine.results import KINDS, PROVED

IMAGES = 20
BEHAVIORS = (("cifar10-clip", 8), ("eurosat-clip", 0), ("cifar10-resnet18", 1), ("eurosat-resnet18", 0))


def measure(reference, name, label):
    problem = reference.Problem.load(name)
    embeddings, n = problem.behavior(label, label), len(problem.concepts)
    oracles = conxp.head_oracles(embeddings, problem.concepts, problem.head())
    rows = np.flatnonzero(~oracles.kept_grid(np.arange(len(oracles)), np.zeros((1, n), bool)))[:IMAGES]
    oracles = oracles.take(rows)
    results = conxp.explain_all(oracles, assume_monotone=True, strategy="paper")
    report, disagreements = conxp.audit(oracles, results), 0
    for place, (row, result) in enumerate(zip(rows, results, strict=True)):
        truth = reference.OrthoTruth(problem, embeddings[row])
        for kind, holds in ("axp", truth.is_axp), ("cxp", truth.is_cxp):
            expected = [holds(claim.concepts) for claim in result.of(kind)]
            disagreements += int(((report.verdicts[kind][place] == PROVED) != expected).sum())
    counts = [report.counts(kind) for kind in KINDS]
    false = [f"{count['refuted']:,} of {sum(count.values()):,}" for count in counts]
    precisions = [
        conxp.precision(oracle, claim, samples=512).estimate
        for oracle, result in zip(oracles, results, strict=True)
        for claim in result.axps[:5]
    ]
    rates = ["-" if rate is None else f"{rate.value:.0%}" for rate in report.rates.values()]
    violated = f"{report.monotonicity.count('violated')} of {len(rows)}"
    cells = [name, label, n, violated, *false, f"{np.median(precisions):.3f}", *rates, disagreements]
    print(*cells, sep=" | ", flush=True)


if __name__ == "__main__":
    print("problem | class | n | not monotone | false AXps | false CXps | precision | O_A | O_C | disputed")
    for behavior in BEHAVIORS:
        measure(load_reference(), *behavior)
