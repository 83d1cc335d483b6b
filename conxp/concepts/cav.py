"""The three sanity checks of an erasure, judged by concept activation vectors (the paper's Appendix D.1).

A CAV is a ridge regression from the model's features to "has the concept", fitted on tagged images and
independent of the eraser. It is fitted on half of them, and the checks use the other half.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from conxp.concepts.alignment import fit_ridge
from conxp.data.textfiles import YES_OR_NO, fold, plain_answer, read_table, tidy
from conxp.errors import ConxpError

MIN_TAGGED = 10  # images with a concept, and images without it
PRESENT_SHARE = 0.1  # without tags, this share of the images has a concept: those where CLIP sees it most
UNRELATED = 0.2  # the largest correlation between the tags of two concepts that check 3 counts as unrelated

Edit = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Features [B, D] and one mask bool[n], True = kept, to the edited features."""


@dataclass(frozen=True, eq=False)
class Tags:
    words: tuple[str, ...]
    present: np.ndarray
    """bool[N, n]."""
    source: str


@dataclass(frozen=True)
class Check:
    """One concept's checks, on the held-out images that have it. Changes are relative to the reading."""

    word: str
    images: int
    round_trip: float
    """Equation 10: the median change with nothing erased."""
    lowered: float
    """Equation 11: the share of the images whose reading falls when the concept is erased."""
    fall: float
    """The median size of that fall."""
    disturbed: float | None
    """Equation 12: the median change when an unrelated concept is erased. None if all are related."""


def tags_from_clip(words: Sequence[str], strengths: np.ndarray) -> Tags:
    present = strengths > np.quantile(strengths, 1 - PRESENT_SHARE, axis=0)
    return Tags(tuple(words), present, "model-labelled by CLIP")


def read_tags(path: str | os.PathLike[str], names: Sequence[str]) -> Tags:
    """From a table with a row for each concept of each image: `path`, `concept` and perhaps `present`.

    `names` are the images' paths. Those without a row for a concept are its negative set (Definition D.3).
    """
    columns = {"path": ("file", "filename", "image"), "concept": ("tag", "word"), "present": ("value",)}
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(_plain(name), []).append(row)
    by_file: dict[str, list[str]] = {}
    for name in rows:
        by_file.setdefault(PurePosixPath(name).name, []).append(name)

    words: dict[str, str] = {}
    answers: dict[tuple[str, str], bool] = {}
    for line, cells in read_table(path, columns, optional=["present"]):
        given, word, answer = _plain(cells["path"]), tidy(cells["concept"]), cells.get("present", "1")
        alike = [name for name in by_file.get(PurePosixPath(given).name, ()) if _same_file(name, given)]
        if given not in rows and len(alike) != 1:
            fault = "could be several of the images" if alike else "is not among the images"
            raise ConxpError(
                f"{path}, line {line}: {cells['path']!r} {fault}. Give its path within their folder."
            )
        present = YES_OR_NO.get(plain_answer(answer))
        if not word or present is None:
            raise ConxpError(
                f"{path}, line {line}, needs a concept, and 1 or 0 under 'present' if that is given."
            )
        words.setdefault(fold(word), word.lower())
        if answers.setdefault((given if given in rows else alike[0], fold(word)), present) != present:
            raise ConxpError(f"{path}, line {line}, contradicts an earlier line about {word!r}. Keep one.")

    column = {key: j for j, key in enumerate(sorted(words))}
    tagged = np.zeros((len(names), len(words)), bool)
    for (name, key), present in answers.items():
        tagged[rows[name], column[key]] = present
    return Tags(tuple(words[key] for key in column), tagged, f"from {path}")


def _plain(name: str) -> str:
    return PurePosixPath(tidy(name).replace("\\", "/")).as_posix().casefold()


def _same_file(first: str, second: str) -> bool:
    return first.endswith(f"/{second}") or second.endswith(f"/{first}")


def sanity_checks(features: np.ndarray, tags: Tags, edit: Edit, seed: int = 0) -> list[Check]:
    """`edit` takes masks over the tagged concepts."""
    for word, count in zip(tags.words, tags.present.sum(0), strict=True):
        if min(count, len(features) - count) < MIN_TAGGED:
            raise ConxpError(
                f"{word!r} is tagged on {count} of {len(features):,} images. A CAV needs {MIN_TAGGED} with "
                f"it and {MIN_TAGGED} without: tag more, or leave it out."
            )
    n = len(tags.words)
    # Alternating along an order by tags splits every concept's images about evenly.
    order = np.lexsort((np.random.default_rng(seed).random(len(features)), *tags.present.T))
    cavs = fit_ridge(features[order[::2]], tags.present[order[::2]])
    judged = order[1::2][tags.present[order[1::2]].any(1)]
    features, present = features[judged], tags.present[judged]

    before, unedited = cavs(features), cavs(edit(features, np.ones(n, bool)))
    after = np.stack([cavs(edit(features, np.arange(n) != j)) for j in range(n)])
    unrelated = np.abs(np.corrcoef(tags.present.T).reshape(n, n)) <= UNRELATED
    checks = []
    for j, word in enumerate(tags.words):
        rows = present[:, j]
        reading, scale = before[rows, j], np.abs(before[rows, j])
        fall = (unedited[rows, j] - after[j, rows, j]) / scale
        disturbance = np.abs(after[unrelated[j]][:, rows, j] - reading) / scale
        round_trip = float(np.median(np.abs(unedited[rows, j] - reading) / scale))
        disturbed = float(np.median(disturbance)) if disturbance.size else None
        checks.append(
            Check(
                word, int(rows.sum()), round_trip, float((fall > 0).mean()), float(np.median(fall)), disturbed
            )
        )
    return checks
