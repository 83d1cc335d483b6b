"""Which words are relevant to a behaviour, from the user's file or mapping."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from conxp.behaviors.cells import Behavior
from conxp.data.textfiles import YES_OR_NO, fold, plain_answer, read_table
from conxp.errors import ConxpError

COLUMNS = {
    "concept": ("word", "term", "concepts", "words"),
    "relevant": ("relevance", "is relevant", "relevant?"),
    "behavior": ("behaviour", "class"),
}
ANSWERS = {
    **YES_OR_NO,
    "relevant": True,
    **dict.fromkeys(("irrelevant", "not relevant"), False),
    **dict.fromkeys(("", "?", "unknown", "n/a", "na", "<na>", "nan", "none"), None),
}


class Relevance(NamedTuple):
    labels: Mapping[str, bool]
    """A word that is not here is unknown."""
    source: str


def read_relevance(
    path: str | os.PathLike[str], behavior: Behavior, others: Sequence[Behavior] = ()
) -> Relevance:
    """From a table with the columns concept and relevant, and optionally behavior.

    A row that names the behaviour outranks one that names none. Rows that name any of `others` are skipped.
    """
    known = {name for each in (behavior, *others) for name in _names(each)}
    by_scope: dict[str, dict[str, bool]] = {}
    for line, cells in read_table(path, COLUMNS, optional=["behavior"]):
        answer, word, scope = (
            plain_answer(cells["relevant"]),
            fold(cells["concept"]),
            fold(cells.get("behavior", "")),
        )
        if answer not in ANSWERS or not word:
            problem = f"{cells['relevant']!r} is neither yes nor no" if word else "the concept is missing"
            raise ConxpError(f"{path}, line {line}: {problem}. Give a word, and yes, no or an empty cell.")
        if scope and scope not in known:
            raise ConxpError(
                f"{path}, line {line}: the run has no behaviour {cells['behavior']!r}. Name one as it is "
                f"printed, such as {behavior.name!r}, or leave the cell empty for all."
            )
        relevant, labels = ANSWERS[answer], by_scope.setdefault(scope, {})
        if relevant is not None and labels.setdefault(word, relevant) != relevant:
            raise ConxpError(f"{path}, line {line}: {cells['concept']!r} is both relevant and not. Keep one.")
    merged = {
        word: label for scope in ("", *_names(behavior)) for word, label in by_scope.get(scope, {}).items()
    }
    return Relevance(merged, "from a file")


def given_relevance(answers: Mapping[str, Any]) -> Relevance:
    """Each answer is read as a file's would be, since "no" and NaN are both true to Python."""
    for word, answer in answers.items():
        if plain_answer(str(answer)) not in ANSWERS:
            raise ConxpError(f"The relevance of {word!r} must be True, False or None, not {answer!r}.")
    return Relevance(labels_of(dict(answers), None), "given")


def _names(behavior: Behavior) -> list[str]:
    """A class's name alone means its correctly classified images."""
    correct = behavior.label is not None and behavior.label == behavior.predicted
    return [fold(name) for name in [behavior.label or ""] * correct + [behavior.name]]


def labels_of(answers: Any, asked: Sequence[str] | None) -> dict[str, bool]:
    """By folded word, without the unknown ones, and without any that were not `asked`."""
    pairs = answers.items() if isinstance(answers, dict) else ()
    labels = {fold(word): ANSWERS.get(plain_answer(str(answer))) for word, answer in pairs}
    wanted = labels if asked is None else set(map(fold, asked))
    return {word: label for word, label in labels.items() if label is not None and word in wanted}
