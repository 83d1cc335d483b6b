"""Linear heads of a real size, made or real, and the definitions checked on them in plain NumPy."""

from itertools import product
from typing import NamedTuple

import numpy as np
from truth import every_mask, linear_head, minimal_sets

MADE = {"made-150": 150, "made-300": 300}
REAL = ["cifar10-clip", "eurosat-clip", "cifar10-resnet18", "eurosat-resnet18"]


class Problem(NamedTuple):
    embeddings: np.ndarray
    concepts: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    labels: np.ndarray

    def head(self):
        return linear_head(self.weight, self.bias)

    def classified_correctly(self, label):
        answers = (self.embeddings @ self.weight.T + self.bias).argmax(1)
        return self.embeddings[(self.labels == label) & (answers == label)]


def made_problem(n, d=512, classes=10, images=2400):
    """Noisy prototypes, whose variance falls off as that of real embeddings does."""
    rng, spread = np.random.default_rng(n), np.arange(1, d + 1) ** -0.5
    prototypes, concepts, noise = (rng.normal(size=(count, d)) * spread for count in (classes, n, images))
    labels = rng.integers(classes, size=images)
    concepts /= np.linalg.norm(concepts, axis=1, keepdims=True)
    return Problem(prototypes[labels] + 2 * noise, concepts, prototypes, rng.normal(0, 0.1, classes), labels)


def read_problem(path):
    with np.load(path) as file:
        return Problem(*(file[key].astype(float) for key in Problem._fields[:4]), file["labels"])


class OrthoRule:
    """One image under Ortho. A rival's worst erasure within a set is all of it that helps that rival."""

    def __init__(self, problem, x):
        logits = problem.weight @ x + problem.bias
        own, rivals = logits.argmax(), np.arange(len(logits)) != logits.argmax()
        edits = np.linalg.pinv(problem.concepts) * (problem.concepts @ x)
        self.harm = ((problem.weight[own] - problem.weight[rivals]) @ edits).clip(0)
        self.margin, self.everything = logits[own] - logits[rivals], set(range(len(problem.concepts)))

    def can_flip(self, erasable):
        return bool((self.harm[:, sorted(erasable)].sum(1) >= self.margin).any())

    def is_cxp(self, concepts):
        return self.can_flip(concepts) and not any(self.can_flip({*concepts} - {j}) for j in concepts)

    def is_axp(self, concepts):
        others = self.everything - {*concepts}
        return not self.can_flip(others) and all(self.can_flip(others | {j}) for j in concepts)


def unsatisfiable_formulas(count=4, variables=4, clauses=13):
    """Each with its minimal unsatisfiable subsets and minimal correction sets, from every assignment."""
    rng, kept = np.random.default_rng(0), every_mask(clauses)
    while count:
        formula = [
            ((1 + rng.permutation(variables)[:2]) * rng.choice([-1, 1], 2)).tolist() for _ in range(clauses)
        ]
        broken = np.array(
            [
                [not any(values[abs(literal) - 1] == (literal > 0) for literal in c) for c in formula]
                for values in product([False, True], repeat=variables)
            ]
        )
        if broken.any(1).all():
            count, unsatisfiable = count - 1, (kept @ broken.T).all(1)
            yield formula, minimal_sets(unsatisfiable), minimal_sets(~unsatisfiable[::-1])


def formulas_in(folder):
    """The same from DIMACS files, each beside the output of MARCO."""
    from pysat.formula import CNF

    for path in sorted(folder.glob("*.cnf")):
        formula = CNF(from_file=str(path)).clauses
        lines = [line.split() for line in path.with_suffix(".cnf.out").read_text().splitlines()]
        known = {tag: [{int(c) - 1 for c in line[1:]} for line in lines if line[0] == tag] for tag in "US"}
        corrections = [{*range(len(formula))} - satisfiable for satisfiable in known["S"]]
        yield formula, *({tuple(sorted(s)) for s in sets} for sets in (known["U"], corrections))
