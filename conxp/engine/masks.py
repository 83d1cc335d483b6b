"""Three forms of a set of concepts: a boolean row, a row of 64-bit words, and a Python int.

Concept j is column j of a boolean row, and bit j of the other two.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np


def word_count(n: int) -> int:
    return max(1, -(-n // 64))


def pack(masks: np.ndarray) -> np.ndarray:
    """bool[m, n] to uint64[m, words]."""
    count, n = masks.shape
    packed = np.zeros((count, 8 * word_count(n)), np.uint8)
    packed[:, : -(-n // 8)] = np.packbits(masks, axis=1, bitorder="little")
    return packed.view(np.uint64)


def unpack(bits: np.ndarray, n: int) -> np.ndarray:
    """uint64[m, words] to bool[m, n]."""
    return np.unpackbits(np.ascontiguousarray(bits).view(np.uint8), axis=1, count=n, bitorder="little").view(
        bool
    )


def from_ints(sets: Iterable[int], n: int) -> np.ndarray:
    """Ints to uint64[m, words]."""
    width = 8 * word_count(n)
    joined = bytearray().join([members.to_bytes(width, "little") for members in sets])
    return np.frombuffer(joined, np.uint64).reshape(-1, width // 8)


def to_masks(sets: Iterable[int], n: int) -> np.ndarray:
    """Ints to bool[m, n]."""
    return unpack(from_ints(sets, n), n)


def to_ints(bits: np.ndarray) -> list[int]:
    """uint64[m, words] to ints."""
    return [int.from_bytes(row.tobytes(), "little") for row in bits]


def to_int(mask: np.ndarray) -> int:
    """bool[n] to an int."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def to_mask(members: int, n: int) -> np.ndarray:
    """An int to bool[n]."""
    packed = np.frombuffer(members.to_bytes(-(-n // 8), "little"), np.uint8)
    return np.unpackbits(packed, count=n, bitorder="little").view(bool)


def indices(members: int) -> list[int]:
    """The concepts of an int, in ascending order."""
    if members.bit_count() > 12:
        return to_mask(members, members.bit_length()).nonzero()[0].tolist()
    found = []
    while members:
        lowest = members & -members
        found.append(lowest.bit_length() - 1)
        members ^= lowest
    return found


def from_indices(sets: Sequence[Iterable[int]], n: int) -> np.ndarray:
    """Lists of concepts to bool[m, n]."""
    masks = np.zeros((len(sets), n), bool)
    for mask, members in zip(masks, sets, strict=True):
        mask[list(members)] = True
    return masks


@cache
def all_masks(n: int) -> np.ndarray:
    """bool[2**n, n], where row m holds the bits of m."""
    return unpack(np.arange(1 << n, dtype=np.uint64)[:, None], n)


def subsets(members: np.ndarray) -> np.ndarray:
    """bool[n] to all its subsets, a row each."""
    size = int(members.sum())
    rows = np.zeros((1 << size, len(members)), bool)
    rows[:, members] = all_masks(size)
    return rows


def spread(sets: np.ndarray, columns: np.ndarray, n: int) -> np.ndarray:
    """int[m] and int[m, k] to uint64[m, words]: bit j of a set stands for the concept in its column j."""
    bits, rows = np.zeros((len(sets), word_count(n)), np.int64), np.arange(len(sets))
    for place, concepts in enumerate(columns.T):
        bits[rows, concepts >> 6] |= (sets >> place & 1) << (concepts & 63)
    return bits.view(np.uint64)


def sizes(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(1, dtype=np.int64)


def distinct_in_order(bits: np.ndarray) -> np.ndarray:
    """The index of each distinct row's first copy, shortest first and then by value as a number.

    The order does not depend on the image, so images list the explanations that they share alike.
    """
    order = np.lexsort((*bits.T, sizes(bits)))
    ordered = bits[order]
    fresh = np.ones(len(bits), bool)
    fresh[1:] = (ordered[1:] != ordered[:-1]).any(1)
    return order[fresh]
