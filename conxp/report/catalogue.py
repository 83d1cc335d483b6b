"""The data behind the page's galleries: each image, its concepts and its own explanations."""

import base64
import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from conxp.engine.results import GUARANTEES, KINDS
from conxp.models.subject import ROWS_PER_STEP
from conxp.runs.run import Run
from conxp.runs.sentences import unblamed

MOST_IMAGES, NAMES_BYTES = 60_000, 5_000_000
MOST_CONCEPTS, CLEAREST = 200, 24
SHORTEST = 3
"""Explanations of each kind, for each image."""
MOST_TERMS = 400_000
"""Concepts in all the distinct explanations together."""
OUTCOMES = {
    "explained": "",
    "unchangeable": "No erasure of these concepts was found to change the answer.",
    "already-changed": "The answer is tied or changed with nothing erased.",
    "stopped": "The search stopped before it found anything.",
}


def as_text(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="backslashreplace").decode()


class Catalogue:
    def __init__(self, run: Run, first: Iterable[int]) -> None:
        """`first` are the rows that the findings show."""
        self.run, self.subject = run, run.subject
        self.has, self.clearest = self._concepts()
        order = self._order(list(dict.fromkeys(first)))[:MOST_IMAGES]
        sizes = np.cumsum([len(json.dumps(self.subject.images.names[row])) for row in order.tolist()])
        self.order: list[int] = order[sizes <= NAMES_BYTES].tolist()
        """The rows that fit, the most telling first."""

    def _concepts(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """For each word, which images have it (or more of it than the average), and the clearest ones."""
        subject, lines = self.subject, dict[str, tuple[np.ndarray, float]]()
        vocabularies = [self.run.found, *(behavior.vocabulary for behavior in self.run.behaviors)]
        for concepts in {id(each): each for each in vocabularies if each}.values():
            if len(lines) < MOST_CONCEPTS and not lines.keys() >= set(concepts.words):
                readers = concepts.among(subject)
                cuts = [t.threshold - t.offset for t in concepts.traits] or readers @ subject.center
                lines |= {
                    w: (r, c) for w, r, c in zip(concepts.words, readers, cuts, strict=True) if w not in lines
                }
        if not lines:
            return {}, {}
        readers, cuts = map(np.array, zip(*[*lines.values()][:MOST_CONCEPTS], strict=True))
        steps = np.split(subject.features, range(ROWS_PER_STEP, len(subject.features), ROWS_PER_STEP))
        margins = np.hstack([(step @ readers.T - cuts).T.astype(np.float32) for step in steps])
        has, clearest = {}, {}
        for word, own in zip(lines, margins, strict=False):
            rows = np.flatnonzero(own > 0)
            has[word], clearest[word] = own > 0, rows[np.argsort(-own[rows])[:CLEAREST]]
        return has, clearest

    @property
    def shown(self) -> list[str]:
        """The concepts that some image has, those that the findings name first."""
        named = [cause.words[0] for cause in self.run.causes]
        named += [w for behavior in self.run.behaviors for cxp in behavior.cxps[:2] for w in cxp.words]
        return [word for word in dict.fromkeys([*named, *self.has]) if len(self.clearest.get(word, ()))]

    @cached_property
    def lists(self) -> dict[str, np.ndarray]:
        """Sets of images that no filter gives, by the names that links use."""
        run, lists = self.run, {}
        for cause in run.causes:
            lists[f"mistakes due to {cause.words[0]}"] = cause.mistakes
            lists[f"answers that change without {cause.words[0]}"] = cause.changed
        if any(len(cause.mistakes) for cause in run.causes):
            lists["mistakes with no clear cause"] = unblamed(run.causes, self.subject)
        lists |= {f"{shift.label}, unlike its training images": shift.rows for shift in run.advice.shifts}
        lists |= {"doubtful labels": run.advice.wrong_labels, "near-duplicates": run.advice.duplicates[:, 0]}
        return lists

    def _order(self, first: list[int]) -> np.ndarray:
        """Every cell, class and concept takes turns, and mistakes take four for each of the others'."""
        turns = np.full(len(self.subject.images), np.inf)
        for rows, start, step in self._groups():
            turns[rows] = np.minimum(turns[rows], start + step * np.arange(len(rows)))
        turns[first] = np.arange(-len(first), 0)
        return np.argsort(turns, kind="stable")

    def _groups(self) -> Iterator[tuple[np.ndarray, float, float]]:
        subject, advice = self.subject, self.run.advice
        yield from ((rows, 0, 0.5) for rows in self.lists.values())
        yield from ((rows, 0, 0.5) for rows in (advice.duplicates[:, 1], *(s.nearest for s in advice.shifts)))
        yield from ((rows, rank / 50, 1) for rank, rows in enumerate(self.clearest.values()))
        held, wrong = subject.images.held_out, subject.judged & (subject.labels != subject.predictions)
        for among, step in (wrong, 0.25), (held & ~wrong, 1), (~held, 4):
            rows = np.flatnonzero(among)
            cells = subject.labels[rows] * len(subject.classes) + subject.predictions[rows]
            order = np.argsort(cells, kind="stable")
            groups = np.split(rows[order], np.flatnonzero(np.diff(cells[order])) + 1)
            yield from ((of, step * rank / 10, step) for rank, of in enumerate(sorted(groups, key=len)[::-1]))

    def data(self) -> dict[str, Any]:
        """Images are numbered by their place in `order`."""
        subject, order, advice = self.subject, self.order, self.run.advice
        places = np.full(len(subject.images), -1)
        places[order] = range(len(order))

        def placed(rows: np.ndarray) -> list[int]:
            return places[rows][places[rows] >= 0].tolist()

        partners = np.concatenate([*(np.c_[s.rows, s.nearest] for s in advice.shifts), advice.duplicates])
        lists = {behavior.name: behavior.rows for behavior in self.run.behaviors} | self.lists
        return {
            "total": len(subject.images),
            "classes": [*map(as_text, subject.classes)],
            "names": [as_text(subject.images.names[row]) for row in order],
            "labels": subject.labels[order].tolist(),
            "answers": subject.predictions[order].tolist(),
            "held": _bits(subject.images.held_out[order]),
            "concepts": [
                [as_text(word), _bits(has[order]), placed(self.clearest[word])]
                for word, has in self.has.items()
            ],
            "lists": [[as_text(name), placed(rows)] for name, rows in lists.items() if len(rows)],
            "findings": [as_text(name) for name in self.lists],
            "nearest": [pair for pair in places[partners].tolist() if min(pair) >= 0],
            **self._explanations(),
        }

    def _explanations(self) -> dict[str, Any]:
        """An image's entry is its outcome and, for AXps and CXps, their number and the shortest ones' places.

        An explanation is its guarantee's code and its terms, and a term is a word with its sign.
        """
        results = {
            row: (behavior.words, result, signs)
            for behavior in self.run.behaviors[::-1]
            for row, result, signs in zip(
                behavior.rows.tolist(), behavior.results, behavior.signs, strict=True
            )
        }
        codes = {guarantee: code for code, guarantee in GUARANTEES.items()}
        terms, sets, entries, room = (
            dict[tuple[str, int], int](),
            dict[tuple[int, ...], int](),
            [],
            MOST_TERMS,
        )
        for row in self.order:
            if row not in results or room < 0:
                entries.append(0)
                continue
            words, result, signs = results[row]
            entry: Any = [[*OUTCOMES].index(result.outcome), int(not result.complete)]
            for kind in KINDS:
                entry.append([len(result.of(kind))])
                for found in result.of(kind)[:SHORTEST] if entry[0] == 0 else ():
                    members = (
                        terms.setdefault((words[j], int(signs[j])), len(terms)) for j in found.concepts
                    )
                    key = (codes[found.guarantee], *members)
                    room -= len(key) * (key not in sets)
                    entry[-1].append(sets.setdefault(key, len(sets)))
            entries.append(entry)
        return {
            "outcomes": [*OUTCOMES.values()],
            "guarantees": GUARANTEES,
            "terms": [[as_text(word), sign] for word, sign in terms],
            "sets": list(sets),
            "explained": entries,
        }


def _bits(flags: np.ndarray) -> str:
    return base64.b64encode(np.packbits(flags, bitorder="little").tobytes()).decode()
