"""Telling a list's title from its first item. Where that cannot be told, the user is asked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

HEADINGS = frozenset(
    {"concept", "concepts", "word", "words", "term", "terms", "vocabulary", "template", "templates"}
    | {"class", "classes", "class name", "class names", "label", "labels", "name", "names"}
    | {"category", "categories", "prompt", "prompts"}
)
ABOUT_A_LIST = re.compile(r"\b(concepts|words|vocabulary|classes|labels|templates|prompts|list)\b", re.I)
BULLET = re.compile(r"^([-*•–]|\d+[.)])\s+")
RULE = re.compile(r"[-=_*]{3,}")


class Line(NamedTuple):
    number: int
    text: str


def is_marked_as_item(lines: Sequence[Line]) -> bool:
    """The first line is in quotes that no spreadsheet would have put there."""
    return bool(re.fullmatch(r'"[^",;]+"', lines[0].text)) and not any(t[0] == '"' for _, t in lines[1:2])


def title_length(lines: Sequence[Line]) -> int:
    """How many of the first lines are plainly a title, or the heading of the list's one column."""
    if len(lines) < 2:
        return int(bool(lines) and _is_heading(lines[0].text))
    first, second = lines[0].text, lines[1].text
    if _is_heading(first):
        return 1
    if "{" in first:
        return 0
    plain = (
        first.endswith(":")
        or (first[0].isupper() and ABOUT_A_LIST.search(first))
        or RULE.fullmatch(second)
        or (not BULLET.match(first) and all(BULLET.match(line.text) for line in lines[1:]))
    )
    # Below a title, a heading stands apart from it. In an unbroken list, "label" is a word like any other.
    for place, line in enumerate(lines[1:4], 1):
        apart = line.number > lines[place - 1].number + 1
        if _is_heading(line.text) and (plain or (apart and not first.islower())):
            return place + 1
    return int(bool(plain))


def doubt_about_first(lines: Sequence[Line]) -> str | None:
    """Why the first line may be a title all the same."""
    if len(lines) < 3:
        return None
    first, rest = lines[0].text, [line.text for line in lines[1:]]
    gaps = [after.number - before.number > 1 for before, after in pairwise(lines[:3])]
    doubts = {
        "speaks of a list": ABOUT_A_LIST.search(first),
        "stands apart": gaps == [True, False] and first != first.lower(),
        "alone has capitals": first != first.lower() and all(text.islower() for text in rest),
        "alone is in capitals": first.isupper() and not any(text.isupper() for text in rest),
        "is much longer than the rest": len(first.split()) > 2 + max(len(text.split()) for text in rest),
    }
    return next((doubt for doubt, applies in doubts.items() if applies), None)


def _is_heading(text: str) -> bool:
    return text.strip('":.').replace("_", " ").casefold() in HEADINGS
