"""The published method, written plainly: the paper's pseudocode, with a forward pass for each check."""

import time
from itertools import islice

import numpy as np
import torch

from conxp.bench.baselines import algorithm_1, algorithm_4, shrunk_if_weak
from conxp.deciders.enumerators import Budget

BUDGET = Budget(250, np.inf)
IMAGES = 4


class Erasing:
    """Ortho by the paper's equation 9, for one image and one mask."""

    def __init__(self, problem, embedding, inverse_gram):
        self.head, self.concepts, self.n = problem.head, problem.concepts, len(problem.concepts)
        self.embedding, self.inverse_gram = embedding, inverse_gram
        self.prediction = self.head(embedding).argmax()

    def __call__(self, masks):
        strengths = torch.from_numpy(~masks[0]) * (self.concepts @ self.embedding)
        edited = self.embedding - strengths @ self.inverse_gram @ self.concepts
        return [bool(self.head(edited).argmax() == self.prediction)]


def rates(problem):
    """Each second of CPU time, on the first few images: XpEnum's explanations, NaiveEnum's images at depth 2,
    and saturation's pairs of an image and a CXp.
    """
    inverse_gram = torch.linalg.inv(problem.concepts @ problem.concepts.T)
    oracles = [Erasing(problem, embedding, inverse_gram) for embedding in problem.embeddings[:IMAGES]]

    started = time.process_time()
    found = [each for oracle in oracles for each in islice(algorithm_4(oracle, BUDGET), BUDGET.limit)]
    xpenum = len(found) / (time.process_time() - started)

    started = time.process_time()
    list(algorithm_1(oracles[0], BUDGET))
    naive = 1 / (time.process_time() - started)

    offered, started = {tuple(members) for kind, members in found if kind == "cxp"}, time.process_time()
    pairs = [shrunk_if_weak(oracle, "cxp", members) for oracle in oracles for members in offered]
    return xpenum, naive, len(pairs) / (time.process_time() - started)
