"""One image of a run, with its oracle, so that questions and answers can be put in words."""

import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conxp.behaviors.coverage import after_erasing
from conxp.behaviors.histograms import SIGN_MARKS, signed_word
from conxp.data.classes import class_matcher, find_class
from conxp.deciders.cheapest import Best
from conxp.engine.oracle import Oracle, as_members
from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.queries.costs import Weights, read_weights
from conxp.runs.run import Run


@dataclass(frozen=True, eq=False)
class Case:
    run: Run
    row: int
    words: tuple[str, ...]
    signs: np.ndarray
    oracle: Oracle

    @property
    def image(self) -> str:
        return self.run.subject.images.names[self.row]

    @property
    def predicted(self) -> str:
        return self.run.subject.classes[self.run.subject.predictions[self.row]]

    def class_number(self, name: str) -> int:
        return find_class(name, self.run.subject.spellings)

    def number(self, word: str) -> int:
        """A word may carry its sign, as printed."""
        match = class_matcher({word: j for j, word in enumerate(self.words)})
        for spelling in word, *(word.removesuffix(f"({mark})") for mark in SIGN_MARKS.values()):
            if (number := match(spelling.strip())) is not None:
                return number
        close = difflib.get_close_matches(word.lower(), self.words, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(self.words[:64])}."
        raise ConxpError(f"{word!r} is not in this image's vocabulary. {hint}")

    def numbers(self, words: Iterable[str]) -> list[int]:
        return [self.number(word) for word in words if word.strip()]

    def weights(self, given: Weights) -> np.ndarray:
        """From words' weights, or a table with the columns `concept` and `weight`. Other words weigh 1."""
        weights: dict[int, float] = {}
        for word, weight in read_weights(given):
            if weights.setdefault(self.number(word), weight) != weight:
                raise ConxpError(f"{word!r} has two different weights. Give one.")
        return np.array([weights.get(j, 1.0) for j in range(len(self.words))])

    def signed(self, concepts: Iterable[int]) -> list[str]:
        return [signed_word(self.words[j], self.signs[j]) for j in concepts]

    def after_erasing(self, concepts: Iterable[int]) -> str:
        """The class that then leads. A tie goes to the rival."""
        alone: Any = self.oracle.family.take(np.array([self.oracle.row]))
        return self.run.subject.classes[after_erasing(alone, as_members(concepts, len(self.words)))[0]]

    def describe(self, best: Best) -> dict[str, Any]:
        """As JSON, where an infinite cost or bound is null."""
        return {
            "kind": best.kind,
            "concepts": None if best.concepts is None else self.signed(best.concepts),
            "guarantee": best.guarantee,
            "status": best.status,
            "cost": best.cost if best else None,
            "bound": best.bound if np.isfinite(best.bound) else None,
        }


def case_of(run: Run, image: str | os.PathLike[str] | int) -> Case:
    """By row, or by path or its end. The words are its behaviour's, or else the run's longest vocabulary."""
    row = _find_row(run.single(), image)
    own = [behavior for behavior in run.behaviors if row in behavior.rows]
    if not run.behaviors:
        raise ConxpError("This run has no behaviours, and so no vocabulary.")
    behavior = own[0] if own else max(run.behaviors, key=lambda behavior: len(behavior.words))
    run = run if behavior.settings == run.settings else replace(run, settings=behavior.settings)
    return Case(run, row, behavior.words, run.signs(behavior, [row])[0], run.oracles(behavior, [row])[0])


def _find_row(run: Run, image: str | os.PathLike[str] | int) -> int:
    images = run.subject.images
    if isinstance(image, int | np.integer):
        if not 0 <= image < len(images):
            raise ConxpError(f"The run's images are numbered from 0 to {len(images) - 1}, not {image}.")
        return int(image)
    path = user_path(image)
    if images.root and path.absolute().is_relative_to(images.root):
        inside = path.absolute().relative_to(images.root).as_posix()
        if inside in images.names:
            return images.names.index(inside)
    typed = path.as_posix()
    rows = [row for row, name in enumerate(images.names) if name == typed] or [
        row
        for row, name in enumerate(images.names)
        if name.endswith(f"/{typed}") or ("/" in name and typed.endswith(f"/{name}"))
    ]
    if len(rows) > 1:
        some = ", ".join(images.names[row] for row in rows[:3])
        raise ConxpError(f"{len(rows)} images are named {typed!r}, such as {some}. Give more of the path.")
    if not rows:
        raise ConxpError(f"The run has no image {typed!r}. Its images have names like {images.names[0]!r}.")
    return rows[0]
