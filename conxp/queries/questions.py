"""The queries about one image of a run, asked in words and answered as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from conxp.engine.results import KINDS, Kind
from conxp.errors import ConxpError, require_choice
from conxp.queries import export, probable, rivals, roles
from conxp.queries.costs import Weights
from conxp.queries.smallest import smallest

if TYPE_CHECKING:
    from conxp.queries.one_image import Case

Answer = dict[str, Any]
CONSTRAINTS = ("include", "exclude", "weights")
# The options that each question takes.
TAKES = {
    "smallest": ("kind", *CONSTRAINTS),
    "rather-than": ("about", "kind", *CONSTRAINTS),
    "make": ("about", *CONSTRAINTS),
    "relevance": ("about",),
    "attribution": (),
    "probable": ("delta", "samples", "seed"),
    "wcnf": ("kind", *CONSTRAINTS),
    "smtlib": ("include",),
}


@dataclass(frozen=True)
class Question:
    name: str
    about: str | None = None
    """A class or a word."""
    kind: Any = None
    include: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    weights: Weights | None = None
    delta: float | None = None
    samples: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        require_choice("The question", self.name, TAKES)
        for option, value in sorted(vars(self).items()):
            if value is not None and option not in ("name", *TAKES[self.name]):
                raise ConxpError(
                    f"{self.name} takes no {'class or word' if option == 'about' else f'--{option}'}."
                )
        if self.about is None and self.name in ("rather-than", "make"):
            raise ConxpError(f"Name a class after {self.name}.")
        if self.kind is not None:
            require_choice("--kind", self.kind, KINDS)


def answer(case: Case, question: Question, time_limit: float | None) -> Answer:
    name, oracle, classes = question.name, case.oracle, case.run.subject.classes
    on, off = case.numbers(question.include or ()), case.numbers(question.exclude or ())
    if both := sorted({*on} & {*off}):
        raise ConxpError(f"{case.words[both[0]]!r} is both included and excluded. Choose one.")
    weights = None if question.weights is None else case.weights(question.weights)
    if name == "wcnf":
        legend = "".join(f"c variable {j} is {word!a}\n" for j, word in enumerate(case.words, 1))
        kind: Kind = question.kind or "axp"
        return {"problem": legend + export.to_wcnf(oracle, kind, weights=weights, include=on, exclude=off)}
    if name == "smtlib":
        legend = "".join(f"; erase{j} is {word!a}\n" for j, word in enumerate(case.words))
        return {"problem": legend + export.to_smtlib(oracle, on)}
    if name in ("relevance", "attribution", "probable"):
        ask = {"relevance": _relevance, "attribution": _attribution, "probable": _probable}[name]
        return ask(case, question, time_limit)
    other = None if question.about is None else case.class_number(question.about)
    if name == "make" and other is not None:
        best = rivals.counterfactual(oracle, other, time_limit, weights=weights, include=on, exclude=off)
        return {"target": classes[other], "answers": [case.describe(best)]}
    oracle, answers = oracle if other is None else rivals.against(oracle, other), []
    for kind in [question.kind] if question.kind else KINDS:
        best = smallest(oracle, kind, time_limit, weights=weights, include=on, exclude=off)
        leader = case.after_erasing(best.concepts) if kind == "cxp" and best.concepts is not None else None
        answers.append(case.describe(best) | {"then_leading": leader})
    return {"rival": None if other is None else classes[other], "answers": answers}


def _relevance(case: Case, question: Question, time_limit: float | None) -> Answer:
    found = roles.relevance(
        case.oracle, None if question.about is None else [case.number(question.about)], time_limit
    )
    lists = {
        name: case.signed(getattr(found, name))
        for name in ("necessary", "relevant", "irrelevant", "undecided")
    }
    witnesses = {
        case.signed([concept])[0]: {"kind": witness.kind, "concepts": case.signed(witness.concepts)}
        for concept, witness in found.witnesses.items()
    }
    return lists | {"witnesses": witnesses}


def _attribution(case: Case, question: Question, time_limit: float | None) -> Answer:
    found = roles.attribution(case.oracle, time_limit)
    order = np.argsort(-found.shares, kind="stable").tolist()
    shares = [
        {"concept": word, "share": float(found.shares[j]), "weighted": float(found.weighted[j])}
        for j, word in zip(order, case.signed(order), strict=True)
    ]
    return {"axps": found.axps, "exact": found.exact, "guarantee": found.guarantee, "shares": shares}


def _probable(case: Case, question: Question, time_limit: float | None) -> Answer:
    delta = probable.DELTA if question.delta is None else question.delta
    samples = probable.SAMPLES if question.samples is None else question.samples
    found = probable.probable_axp(case.oracle, delta, time_limit, samples=samples, seed=question.seed or 0)
    return {
        "kind": "probable",
        "concepts": case.signed(found.concepts),
        "delta": delta,
        "met": found.met,
        "precision": asdict(found.precision),
    }
