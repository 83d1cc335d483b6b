"""A network as an SMT-LIB problem in exact rationals, and Z3's answers to it.

Every float64 is a fraction, and goes in as that. Nothing here relies on the closed form or on bounds.
"""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np
import z3

from conxp.encodings.network import Network


def smtlib(network: Network, kept: Iterable[int] = ()) -> str:
    """Satisfiable exactly when some erasure that spares `kept` lets a rival tie or win."""
    lines = ["(set-logic QF_LRA)", *(f"(declare-const erase{j} Bool)" for j in range(network.n))]
    definitions, ties = _linear(network) if len(network.layers) == 1 else _layered(network)
    lines += [*definitions, f"(assert (or false {' '.join(ties)}))"]
    return "\n".join([*lines, *(f"(assert (not erase{j}))" for j in kept), "(check-sat)", ""])


def _linear(network: Network) -> tuple[list[str], list[str]]:
    """Each term is a bounded variable, at most what its concept gives the rival.

    Sums then have no coefficients to pivot on, which makes Z3 about a hundred times as fast.
    """
    ((weight, bias),) = network.layers
    lines, ties, own = [], [], [Fraction(w) for w in weight[network.own].tolist()]
    for rival in network.rivals.tolist():
        gains = [Fraction(w) - lost for w, lost in zip(weight[rival].tolist(), own, strict=True)]
        margin = Fraction(bias[network.own]) - Fraction(bias[rival])
        scale = max(value.denominator for value in [*gains, margin])
        terms = {f"gain{rival}_{j}": (j, int(gain * scale)) for j, gain in enumerate(gains) if gain}
        lines += [
            f"(declare-const {name} Real) (assert (<= {_rational(min(gain, 0))} {name} {max(gain, 0)})) "
            f"(assert (ite erase{j} (<= {name} {_rational(gain)}) (<= {name} 0)))"
            for name, (j, gain) in terms.items()
        ]
        ties.append(f"(>= (+ 0 0 {' '.join(terms)}) {_rational(int(margin * scale))})")
    return lines, ties


def _layered(network: Network) -> tuple[list[str], list[str]]:
    inputs = [f"e{j}" for j in range(network.n)]
    lines = [
        f"(declare-const {e} Real) (assert (and (<= 0 {e} 1) (ite erase{j} (>= {e} 1) (<= {e} 0))))"
        for j, e in enumerate(inputs)
    ]
    for depth, (weight, bias) in enumerate(network.layers):
        if depth:
            sums, inputs = inputs, [f"h{depth}_{i}" for i in range(len(inputs))]
            lines += [
                f"(declare-const {h} Real) "
                f"(assert (and (>= {h} 0) (>= {h} {z}) (or (<= {h} 0) (<= {h} {z}))))"
                for h, z in zip(inputs, sums, strict=True)
            ]
        names = [f"z{depth}_{i}" for i in range(len(bias))]
        for name, row, offset in zip(names, weight.tolist(), bias.tolist(), strict=True):
            lines.append(f"(define-fun {name} () Real {_affine(row, inputs, offset)})")
        inputs = names
    return lines, [f"(>= {inputs[rival]} {inputs[network.own]})" for rival in network.rivals]


def _affine(weights: Sequence[float], names: Sequence[str], offset: float) -> str:
    terms = [f"(* {_rational(w)} {name})" for w, name in zip(weights, names, strict=True) if w]
    return f"(+ {_rational(offset)} {' '.join(terms)})" if terms else _rational(offset)


def _rational(value: float) -> str:
    numerator, denominator = value.as_integer_ratio()
    whole = str(numerator) if numerator >= 0 else f"(- {-numerator})"
    return whole if denominator == 1 else f"(/ {whole} {denominator})"


class Z3Question:
    """One image's problem, to be asked about many sets."""

    def __init__(self, network: Network) -> None:
        self.solver = z3.SimpleSolver()
        self.solver.set("ctrl_c", False)  # or Z3 would swallow it
        self.solver.from_string(smtlib(network))
        self.keep = [z3.Not(z3.Bool(f"erase{j}")) for j in range(network.n)]

    def can_flip(self, erasable: np.ndarray, seconds: float = math.inf) -> bool | None:
        """None if time ran out."""
        self.solver.set("timeout", max(1, int(min(1000 * seconds, 2**32 - 1))))
        answer = self.solver.check([self.keep[j] for j in np.flatnonzero(~erasable)])
        return None if answer == z3.unknown else answer == z3.sat
