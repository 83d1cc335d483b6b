"""Telling a list's items from its bullets and headings. Where that cannot be done, the user is asked."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from conxp import progress
from conxp.errors import ConxpError

COLUMN = re.compile(
    r"(concept|word|term|template|prompt|label|(class[ _])?name)s?|class(es)?|categor(y|ies)|vocabulary", re.I
)
ABOUT_A_LIST = re.compile(r"\b(concepts|words|vocabulary|classes|labels|templates|prompts|list)\b", re.I)
# A number or a letter; or any symbol, but for quotes and those that belong with a quantity.
BULLET = re.compile(
    r"(?:(?P<count>\d+[.)]|\(?(?:\d+|[a-zA-Z]|[ivx]+)\))\s+"
    r"|(?:[-+*]|[^\w\0-\x7f“‘«≤≥±€£])\s+|[-*•–●◦](?=[^\W\d]))?"
    r"(?:\[[ xX]\]\s+)?"
)
EMPHASIS = re.compile(r"([*_`]{1,3})(.+?)\1(:?)")
RULE = re.compile(r"[-=_*]{3,}")


class _Line(NamedTuple):
    number: int
    text: str
    bullet: int
    """0 for none, 1 for a number or a letter, 2 for a symbol."""
    level: tuple[int, ...]
    """A heading's is less than that of its items."""


def items_among(
    where: object, lines: Mapping[int, str], is_known: Callable[[str], bool], wary: bool
) -> dict[int, str]:
    """By line number. A line that `is_known` is no title, and if `wary`, one that may be is refused."""
    every = [_parsed(number, line) for number, line in lines.items()]
    kept = _without_titles(every, is_known)
    parents = {line.number: line for line, below in pairwise(kept) if line.level < below.level}
    leaves = [line for line in kept if line.number not in parents]
    bullets, doubts = Counter(line.bullet for line in kept), []
    # A stray bullet or indent makes no outline. In one, the items are alike and all under headings.
    alike = len({line.level for line in leaves}) == 1
    if alike and kept[0].number in parents and (len(leaves) > len(parents) or len(bullets) > 1):
        lone = len(parents) == 1 and kept[0] == every[0]
        if lone and not any(bullets) and kept[0].level[-1]:  # it may only lack the others' stray spaces
            doubts = kept[:1] * (wary and not is_known(kept[0].text))
        elif not (lone and is_known(kept[0].text)):
            kept = leaves
    elif len(bullets) > 1:
        usual = max(bullets, key=lambda bullet: (bullets[bullet], bullet))
        doubts = [line for line in kept if line.bullet != usual]
    elif wary and not any(bullets):
        doubts = [line for line in _standing_out(kept) if not is_known(line.text) and line.text[0] != '"']
    if doubts:
        raise ConxpError(
            f"{where}, line {doubts[0].number}: {doubts[0].text[:80]!r} is unlike the other lines, so it "
            "may be a title. If it is, put # before it. If it is an item, write it like them, or in quotes."
        )
    items = {line.number: line.text for line in kept}
    for line in every:
        if line.number not in items and not RULE.fullmatch(line.text):
            progress.note(f"{where}: taking {line.text!r} as a heading.")
    return items


def _parsed(number: int, line: str) -> _Line:
    text = line.lstrip()
    depth, mark = (len(line.expandtabs()) - len(text.expandtabs())) // 2, next(BULLET.finditer(text))
    emphasised = not RULE.fullmatch(text) and EMPHASIS.fullmatch(text)
    bullet = 0 if emphasised or not mark[0] else 1 if mark["count"] else 2
    text = text[mark.end() :] if bullet else text
    if not RULE.fullmatch(text) and (inner := EMPHASIS.fullmatch(text)):
        text = inner[2] + inner[3]
    return _Line(number, text, bullet, (bullet > 0, depth, bullet, not emphasised))


def _without_titles(lines: Sequence[_Line], is_known: Callable[[str], bool]) -> list[_Line]:
    """Those that are titles by their own words or by a rule under them, and the rules."""
    kept: list[_Line] = []
    for place, line in enumerate(lines):
        text, below = line.text, "".join(other.text for other in lines[place + 1 : place + 2])
        opens = not place or lines[place - 1].number < line.number - 1
        title = text.endswith(":") or (opens and RULE.fullmatch(below))
        if not kept:  # a spreadsheet may quote every cell, the heading too
            title = title or COLUMN.fullmatch(text.strip('"') if below.startswith('"') else text)
        if not place and below and not line.bullet:
            title = title or (text[0].isupper() and ABOUT_A_LIST.search(text))
        if not RULE.fullmatch(text) and not (title and "{" not in text and not is_known(text)):
            kept.append(line)
    return kept


def _standing_out(lines: Sequence[_Line]) -> list[_Line]:
    """Lines that open a group and alone have such capitals, or the first if it is like a title."""
    if len(lines) > 1 and len(lines[0].text) <= 200 and ABOUT_A_LIST.search(lines[0].text):
        return [lines[0]]
    if len(lines) < 3:
        return []
    first, second, third, *_ = numbers = dict.fromkeys(line.number for line in lines)
    within = {(line.text.islower(), line.text.isupper()) for line in lines if line.number - 1 in numbers}
    opening = [line for line in lines if line.number - 1 not in numbers and line.text != line.text.lower()]
    if opening[:1] == [lines[0]] and second > first + 1 and third == second + 1:
        return [lines[0]]
    return [line for line in opening if within and (False, line.text.isupper()) not in within]
