"""The queries about one image of a run, asked in words and answered as JSON."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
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


def question_of(name: str, **options: Any) -> Callable[[Case, float | None], Answer]:
    """Checks the options, of which None means not given. `about` is a class or a word."""
    require_choice("The question", name, QUESTIONS)
    ask, *taken = QUESTIONS[name]
    given = {option: value for option, value in options.items() if value is not None}
    if unfit := min(given.keys() - taken, default=None):
        raise ConxpError(f"{name} takes no {'class or word' if unfit == 'about' else f'--{unfit}'}.")
    if "about" not in given and name in ("rather-than", "make"):
        raise ConxpError(f"Name a class after {name}.")
    require_choice("--kind", given.get("kind", "axp"), KINDS)
    return partial(ask, **given)


def _constraints(
    case: Case, include: Sequence[str] = (), exclude: Sequence[str] = (), weights: Weights | None = None
) -> dict[str, Any]:
    on, off = case.numbers(include), case.numbers(exclude)
    if both := sorted({*on} & {*off}):
        raise ConxpError(f"{case.words[both[0]]!r} is both included and excluded. Choose one.")
    return {"include": on, "exclude": off, "weights": None if weights is None else case.weights(weights)}


def _smallest(
    case: Case, time_limit: float | None, about: str | None = None, kind: Kind | None = None, **options: Any
) -> Answer:
    wanted, rival = _constraints(case, **options), None if about is None else case.class_number(about)
    oracle, answers = case.oracle if rival is None else rivals.against(case.oracle, rival), []
    for each in [kind] if kind else KINDS:
        best = smallest(oracle, each, time_limit, **wanted)
        leader = case.after_erasing(best.concepts) if each == "cxp" and best.concepts is not None else None
        answers.append(case.describe(best) | {"then_leading": leader})
    return {"rival": None if rival is None else case.run.subject.classes[rival], "answers": answers}


def _make(case: Case, time_limit: float | None, about: str, **options: Any) -> Answer:
    wanted, target = _constraints(case, **options), case.class_number(about)
    best = rivals.counterfactual(case.oracle, target, time_limit, **wanted)
    return {"target": case.run.subject.classes[target], "answers": [case.describe(best)]}


def _wcnf(case: Case, time_limit: float | None, kind: Kind = "axp", **options: Any) -> Answer:
    legend = "".join(f"c variable {j} is {word!a}\n" for j, word in enumerate(case.words, 1))
    return {"problem": legend + export.to_wcnf(case.oracle, kind, **_constraints(case, **options))}


def _smtlib(case: Case, time_limit: float | None, include: Sequence[str] = ()) -> Answer:
    legend = "".join(f"; erase{j} is {word!a}\n" for j, word in enumerate(case.words))
    return {"problem": legend + export.to_smtlib(case.oracle, case.numbers(include))}


def _relevance(case: Case, time_limit: float | None, about: str | None = None) -> Answer:
    found = roles.relevance(case.oracle, None if about is None else [case.number(about)], time_limit)
    lists = {name: case.signed(of) for name, of in vars(found).items() if name != "witnesses"}
    witnesses = {
        case.signed([concept])[0]: {"kind": witness.kind, "concepts": case.signed(witness.concepts)}
        for concept, witness in found.witnesses.items()
    }
    return lists | {"witnesses": witnesses}


def _attribution(case: Case, time_limit: float | None) -> Answer:
    found = roles.attribution(case.oracle, time_limit)
    order = np.argsort(-found.shares, kind="stable").tolist()
    shares = [
        {"concept": word, "share": float(found.shares[j]), "weighted": float(found.weighted[j])}
        for j, word in zip(order, case.signed(order), strict=True)
    ]
    return {"axps": found.axps, "exact": found.exact, "guarantee": found.guarantee, "shares": shares}


def _probable(case: Case, time_limit: float | None, **options: Any) -> Answer:
    found = probable.probable_axp(case.oracle, time_limit=time_limit, **options)
    figures = {"delta": found.delta, "met": found.met, "precision": asdict(found.precision)}
    return {"kind": "probable", "concepts": case.signed(found.concepts)} | figures


QUESTIONS: dict[str, tuple[Any, ...]] = {
    "smallest": (_smallest, "kind", *CONSTRAINTS),
    "rather-than": (_smallest, "about", "kind", *CONSTRAINTS),
    "make": (_make, "about", *CONSTRAINTS),
    "relevance": (_relevance, "about"),
    "attribution": (_attribution,),
    "probable": (_probable, "delta", "samples", "seed"),
    "wcnf": (_wcnf, "kind", *CONSTRAINTS),
    "smtlib": (_smtlib, "include"),
}
"""What answers each, and the options that it takes."""
