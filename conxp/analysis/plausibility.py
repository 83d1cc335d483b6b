"""Whether explanations rest on concepts that ought to matter (the paper's section 5.2.4)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from conxp.behaviors.frames import table
from conxp.behaviors.tally import Explained, Tally, tally
from conxp.data.textfiles import fold
from conxp.engine.results import KINDS

if TYPE_CHECKING:
    from pandas import DataFrame

VERDICTS = ("plausible", "partly plausible", "implausible", "unknown")


def plausibility(behavior: Explained, relevant: Mapping[str, bool], source: str = "given") -> DataFrame:
    """How many of the distinct explanations get each verdict. A word that `relevant` lacks is unknown.

    A member is valid if it is present and relevant, or absent and irrelevant. An explanation is plausible
    if all its members are valid, implausible if none is, and unknown if an unknown word leaves that open.
    """
    rows = []
    for kind in KINDS:
        found = tally(behavior, kind)
        counts = np.bincount(_judge(found, relevant)[0], minlength=len(VERDICTS)).tolist()
        for verdict, count in zip(VERDICTS, counts, strict=True):
            rows.append(
                (kind, verdict, count, len(found), count / len(found) if len(found) else np.nan, source)
            )
    return table("plausibility", ("kind", "verdict", "explanations", "of", "share", "labels"), rows)


def validity(
    behavior: Explained, relevant: Mapping[str, bool], source: str = "given", top: int | None = None
) -> DataFrame:
    """Each explanation's verdict, with its number of valid, invalid and unknown members."""
    rows = []
    for kind in KINDS:
        found = tally(behavior, kind, top)
        for name, covered, size, verdict, valid, invalid in zip(
            found.names(), found.counts, found.sizes, *_judge(found, relevant), strict=True
        ):
            rows.append(
                (kind, name, covered, VERDICTS[verdict], valid, invalid, size - valid - invalid, source)
            )
    columns = "kind", "explanation", "covered", "verdict", "valid", "invalid", "unknown", "labels"
    return table("validity", columns, rows)


def _judge(found: Tally, relevant: Mapping[str, bool]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    known = {fold(word): 1 if answer else -1 for word, answer in relevant.items() if answer is not None}
    agreement = found.signs * np.array([known.get(fold(word), 0) for word in found.words], np.int8)
    valid, invalid = (agreement > 0).sum(1), (agreement < 0).sum(1)
    verdicts = np.select(
        [valid == found.sizes, (valid > 0) & (invalid > 0), invalid == found.sizes], [0, 1, 2], 3
    )
    return verdicts, valid, invalid
