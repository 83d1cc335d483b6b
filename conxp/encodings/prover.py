"""Proofs for ReLU heads during an enumeration, for as long as they repay the effort."""

import numpy as np
from torch import nn

from conxp.encodings import bounds
from conxp.encodings.network import Networks, networks_of
from conxp.engine.oracle import Oracles
from conxp.engine.tested import Verdict

MOST_PARAMETERS = 5_000_000
"""A larger head is not even copied."""
MOST_WORK = 200_000_000
"""For one question: about a tenth of a second."""
ALLOWANCE = 3 * MOST_WORK
REWARD = MOST_WORK // 10
"""Work is drawn from an allowance, and each answer pays this much back."""


class Prover:
    """A head whose questions keep running out of work spends the allowance, and gets no more tries."""

    def __init__(self, networks: Networks) -> None:
        self.networks, self.allowance = networks, ALLOWANCE

    def __call__(self, row: int, erasable: np.ndarray, seconds: float) -> Verdict:
        if self.allowance <= 0 or seconds <= 0:
            return Verdict()
        verdict, spent = bounds.decide(self.networks[row], erasable, seconds, min(MOST_WORK, self.allowance))
        answered = verdict.safe or verdict.flip is not None
        self.allowance = min(ALLOWANCE, self.allowance - spent + REWARD * answered)
        return verdict


def prover_of(oracles: Oracles) -> Prover | None:
    head = getattr(oracles, "head", None)
    if not isinstance(head, nn.Module) or sum(part.numel() for part in head.parameters()) > MOST_PARAMETERS:
        return None
    networks = networks_of(oracles)
    return None if networks is None else Prover(networks)
