"""Conditions as a weighted MaxSAT problem in the DIMACS WCNF format."""

from collections import deque
from collections.abc import Sequence
from itertools import product

import numpy as np
from pysat.formula import WCNF

from conxp.encodings.inequalities import Condition, whole_costs


def wcnf(conditions: Sequence[Condition], costs: np.ndarray) -> WCNF:
    """Variable j + 1 is x[j]. The optimum is the cheapest x that meets the conditions."""
    circuit = _Circuit(len(costs))
    for condition in conditions:
        met = [circuit.at_least(*row) for row in condition.rows()]
        circuit.clauses += [[row] for row in met] if condition.every else [[*met, -circuit.true]]
    formula = WCNF()
    formula.extend(circuit.clauses)
    for variable, cost in enumerate(whole_costs(costs)[0].tolist(), 1):
        formula.append([-variable], weight=cost)
    return formula


class _Circuit:
    """Binary adders (Warners, 1998): their size grows with the digits of the weights, not their values."""

    def __init__(self, n: int) -> None:
        self.true = self.last = n + 1
        self.clauses = [[self.true]]

    def at_least(self, weights: np.ndarray, need: int) -> int:
        """A literal for `weights @ x >= need`."""
        common = int(np.gcd.reduce(weights)) or 1
        terms = [(j if w > 0 else -j, abs(w) // common) for j, w in enumerate(weights.tolist(), 1) if w]
        need = -((int(weights.clip(max=0).sum()) - need) // common)
        if need <= 0:
            return self.true
        # With 2**top - need added, the sum's digit `top` is the answer.
        top = max(sum(weight for _, weight in terms), need).bit_length()
        terms.append((self.true, (1 << top) - need))
        columns = [deque(literal for literal, w in terms if w >> digit & 1) for digit in range(top + 1)]
        for digit, column in enumerate(columns):
            while len(column) > 1:
                total, carry = self.add([column.popleft() for _ in range(min(3, len(column)))])
                column.append(total)
                if digit < top:
                    columns[digit + 1].append(carry)
        return columns[top][0] if columns[top] else -self.true

    def add(self, inputs: list[int]) -> tuple[int, int]:
        total, carry = self.last + 1, self.last + 2
        self.last = carry
        for values in product((0, 1), repeat=len(inputs)):
            otherwise = [
                -literal if value else literal for literal, value in zip(inputs, values, strict=True)
            ]
            self.clauses.append([*otherwise, total if sum(values) % 2 else -total])
            self.clauses.append([*otherwise, carry if sum(values) > 1 else -carry])
        return total, carry
