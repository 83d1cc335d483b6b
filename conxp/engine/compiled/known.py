"""What one image's known explanations imply, without the oracle: new seeds, and members that are needed.

Every explanation meets all of the other kind. So a seed for one kind holds none of that kind, and meets all
of the other. A set of concepts is a list here, of which the most promising come first.
"""

from typing import NamedTuple

import numpy as np

from conxp.engine.compiled.rows import NONE, ONE, copy_row, count_bits, first_bits, leaf, toggle

FOUND, EXHAUSTED, UNDECIDED = range(3)


class Known(NamedTuple):
    """One image's explanations of one kind."""

    sets: np.ndarray
    """uint64[room, words], in the order found."""
    holders: np.ndarray
    """uint64[n, room / 64], the transpose: for each concept, the explanations that hold it."""
    total: int


@leaf
def _words(known: Known) -> int:
    return known.total + 63 >> 6


@leaf
def longest_failing(other: Known, members: np.ndarray, needed: np.ndarray) -> int:
    """The longest prefix of `members` that, with `needed`, misses one of the other kind. -1 if none does."""
    longest = -1
    for word in range(_words(other)):
        missed, place = first_bits(other.total, word), 0
        for concept in needed:
            missed &= ~other.holders[concept, word]
        while missed and place < len(members):
            missed &= ~other.holders[members[place], word]
            place += 1
        longest = max(longest, place if missed else place - 1)
    return longest


@leaf
def mark_needed(other: Known, members: np.ndarray, needed: np.ndarray, marks: np.ndarray) -> None:
    """Mark each of `members` that alone meets one of the other kind."""
    for word in range(_words(other)):
        once, twice = NONE, NONE
        for concept in needed:
            twice |= other.holders[concept, word]
        for concept in members:
            twice |= once & other.holders[concept, word]
            once |= other.holders[concept, word]
        for place in range(len(members) if once & ~twice else 0):
            marks[place] |= other.holders[members[place], word] & ~twice != 0


@leaf
def mark_helpful(other: Known, base: np.ndarray, concepts: np.ndarray, marks: np.ndarray) -> None:
    """Mark each of `concepts` that meets one of the other kind which `base` misses."""
    for word in range(_words(other)):
        missed = first_bits(other.total, word)
        for concept in base:
            missed &= ~other.holders[concept, word]
        for place in range(len(concepts) if missed else 0):
            marks[place] |= other.holders[concepts[place], word] & missed != 0


@leaf
def mark_maximal(own: Known, concepts: np.ndarray, marks: np.ndarray, later: np.ndarray) -> bool:
    """Mark each concept in turn, unless the marked would then hold an explanation. False if they must."""
    n, words = len(concepts), _words(own)
    for word in range(words):
        later[n, word], later[n + 1, word] = NONE, ~first_bits(own.total, word)
    for place in range(n - 1, -1, -1):
        for word in range(words):
            later[place, word] = later[place + 1, word] | own.holders[concepts[place], word]
    broken = later[n + 1]  # the explanations with a member that is left out
    for place in range(-1, n):
        whole = NONE
        for word in range(words):
            whole |= ~(broken[word] | later[place + 1, word])
        if place < 0:
            if whole:
                return False
            continue
        marks[place] = not whole
        for word in range(words if whole else 0):
            broken[word] |= own.holders[concepts[place], word]
    return True


@leaf
def search(own: Known, other: Known, chosen: np.ndarray, barred: np.ndarray, budget: int) -> int:
    """Depth first, for a set that meets all of `own` and holds none of `other`, which goes to `chosen[0]`."""
    depth, words = 0, chosen.shape[1]
    for word in range(words):
        chosen[0, word] = barred[0, word] = NONE
    while budget > 0 and depth + 1 < len(chosen):
        budget -= (own.total + other.total) * words + 16
        dead, tightest, fewest = False, -1, 1 << 30
        for index in range(other.total):
            outside = 0
            for word in range(words):
                outside += count_bits(other.sets[index, word] & ~chosen[depth, word])
            dead |= outside == 0
            for word in range(words if outside == 1 else 0):
                barred[depth, word] |= other.sets[index, word] & ~chosen[depth, word]
        for index in range(own.total):
            met, free = NONE, 0
            for word in range(words):
                met |= own.sets[index, word] & chosen[depth, word]
                free += count_bits(own.sets[index, word] & ~barred[depth, word])
            if not met and free < fewest:
                tightest, fewest = index, free
        if dead or fewest == 0:
            if depth == 0:
                return EXHAUSTED
            depth -= 1
        elif tightest < 0:
            copy_row(chosen, depth, chosen, 0)
            return FOUND
        else:
            concept = 0
            for word in range(words - 1, -1, -1):
                untried = own.sets[tightest, word] & ~barred[depth, word]
                concept = 64 * word + count_bits(~untried & untried - ONE) if untried else concept
            copy_row(chosen, depth, chosen, depth + 1)
            copy_row(barred, depth, barred, depth + 1)
            toggle(chosen, depth + 1, concept)
            toggle(barred, depth, concept)  # for when the search comes back
            depth += 1
    return UNDECIDED
