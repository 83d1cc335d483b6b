"""How often the paper's single-pass check is wrong, over several vocabularies and classes.

Explanations come from the paper's Algorithm 4, up to 250 for an image, with Ortho. Each of the audit's
verdicts is compared with one worked out here, from the head's weights.
"""

import numpy as np
import vocabularies

import conxp
from conxp.engine.results import KINDS, PROVED

IMAGES = 20


def verdicts(problem, embedding, found):
    """Definitions 3.2 and 3.4. The worst erasure for a rival takes just the concepts that help against it."""
    weight, concepts, x = (
        t.detach().double().numpy() for t in (problem.head.weight, problem.concepts, embedding)
    )
    logits = problem.head(embedding).detach().numpy()
    own = logits.argmax()
    margins = np.delete(logits[own] - logits, own)
    harm = (np.delete(weight[own] - weight, own, 0) @ np.linalg.pinv(concepts) * (concepts @ x)).clip(0)

    def can_flip(erasable):
        return (erasable @ harm.T >= margins).any(-1)

    def holds(members):
        one_less = members & ~np.eye(len(members), dtype=bool)[members]
        if found.kind == "cxp":
            return can_flip(members) and not can_flip(one_less).any()
        return not can_flip(~members) and can_flip(~one_less).all()

    return np.array([holds(members) for members in found.masks()], bool)


def measure(problem):
    oracles = problem.oracles()
    results = conxp.explain_all(oracles, assume_monotone=True, strategy="paper")
    report, disputed = conxp.audit(oracles, results), 0
    for row, (embedding, result) in enumerate(zip(problem.embeddings, results, strict=True)):
        for kind in KINDS:
            expected = verdicts(problem, embedding, result.of(kind))
            disputed += int(((report.verdicts[kind][row] == PROVED) != expected).sum())
    counts = [(count["refuted"], sum(count.values())) for count in map(report.counts, KINDS)]
    precisions = [
        conxp.precision(oracle, claim, samples=512).estimate
        for oracle, result in zip(oracles, results, strict=True)
        for claim in result.axps[:5]
    ]
    rate, violated = report.rates["axp"], report.monotonicity.count("violated")
    cells = [problem.name, f"{violated} of {len(oracles)}", *(f"{false:,} of {of:,}" for false, of in counts)]
    cells += [f"{np.median(precisions):.2f}", "-" if rate is None else f"{rate.value:.0%}", disputed]
    print(*cells, sep=" | ", flush=True)
    return counts


if __name__ == "__main__":
    problems = list(vocabularies.problems(vocabularies.parser(__doc__).parse_args(), IMAGES))
    print("vocabulary | not monotone | false AXps | false CXps | precision | O_A | disputed")
    for kind, (false, of) in zip(("AXps", "CXps"), np.sum([*map(measure, problems)], 0), strict=True):
        print(f"{of - false:,} of {of:,} {kind} meet their definition")
