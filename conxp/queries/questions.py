"""The queries about one image of a run, asked in words and answered as JSON."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from conxp.engine.results import KINDS, Kind
from conxp.errors import ConxpError
from conxp.queries import export, probable, rivals, roles
from conxp.queries.costs import Weights
from conxp.queries.one_image import Case
from conxp.queries.smallest import smallest as find_smallest

Answer = dict[str, Any]


def constraints(
    case: Case,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    weights: Weights | None = None,
) -> dict[str, Any]:
    """Words as the arguments of `smallest` and `counterfactual`."""
    on, off = case.numbers(include), case.numbers(exclude)
    if both := sorted({*on} & {*off}):
        raise ConxpError(f"{case.words[both[0]]!r} is both included and excluded. Choose one.")
    return {"include": on, "exclude": off, "weights": None if weights is None else case.weights(weights)}


def smallest(
    case: Case, kind: Kind | None, rival: str | None, time_limit: float | None, **limits: Any
) -> Answer:
    """Of one kind or of both; with `rival`, against that class alone."""
    number = None if rival is None else case.class_number(rival)
    oracle = case.oracle if number is None else rivals.against(case.oracle, number)
    answers = []
    for each in KINDS if kind is None else [kind]:
        best = find_smallest(oracle, each, time_limit, **limits)
        leader = case.after_erasing(best.concepts) if each == "cxp" and best.concepts is not None else None
        answers.append(case.describe(best) | {"then_leading": leader})
    return {"rival": None if number is None else case.run.subject.classes[number], "answers": answers}


def counterfactual(case: Case, target: str, time_limit: float | None, **limits: Any) -> Answer:
    number = case.class_number(target)
    best = rivals.counterfactual(case.oracle, number, time_limit, **limits)
    return {"target": case.run.subject.classes[number], "answers": [case.describe(best)]}


def relevance(case: Case, word: str | None, time_limit: float | None) -> Answer:
    found = roles.relevance(case.oracle, None if word is None else [case.number(word)], time_limit)
    lists = {
        name: case.signed(getattr(found, name))
        for name in ("necessary", "relevant", "irrelevant", "undecided")
    }
    witnesses = {
        case.signed([concept])[0]: {"kind": witness.kind, "concepts": case.signed(witness.concepts)}
        for concept, witness in found.witnesses.items()
    }
    return lists | {"witnesses": witnesses}


def attribution(case: Case, time_limit: float | None) -> Answer:
    found = roles.attribution(case.oracle, time_limit)
    order = np.argsort(-found.shares, kind="stable").tolist()
    shares = [
        {"concept": word, "share": float(found.shares[j]), "weighted": float(found.weighted[j])}
        for j, word in zip(order, case.signed(order), strict=True)
    ]
    return {"axps": found.axps, "exact": found.exact, "guarantee": found.guarantee, "shares": shares}


def probable_axp(case: Case, delta: float, time_limit: float | None, **options: Any) -> Answer:
    found = probable.probable_axp(case.oracle, delta, time_limit, **options)
    return {
        "kind": "probable",
        "concepts": case.signed(found.concepts),
        "delta": delta,
        "met": found.met,
        "precision": asdict(found.precision),
    }


def problem(case: Case, form: str, kind: Kind | None, **limits: Any) -> str:
    """A `wcnf` or `smtlib` problem, with the words in comments. For SMT-LIB, `include` is kept."""
    words = [ascii(word) for word in case.words]
    if form == "wcnf":
        legend = [f"c variable {j} is {word}\n" for j, word in enumerate(words, 1)]
        return "".join(legend) + export.to_wcnf(case.oracle, kind or "axp", **limits)
    legend = [f"; erase{j} is {word}\n" for j, word in enumerate(words)]
    return "".join(legend) + export.to_smtlib(case.oracle, limits["include"])
