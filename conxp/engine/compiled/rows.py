"""Kernels over sets stored as rows of 64-bit words."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending, njit, types

from conxp.engine.compiled.jit import compiled

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
kernel = compiled(**OPTIONS, no_cfunc_wrapper=True)
# For what allocates nothing, where counting references would cost more than the work. Only kernels may call
# a leaf: it has no entry from Python, which would be much of the compiling, and is cached with them.
LEAF: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
leaf: Callable[[Callable[..., Any]], Any] = njit(**LEAF)
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

NONE, ONE = np.uint64(0), np.uint64(1)
MIXER = np.uint64(0x9E3779B97F4A7C15)


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def halted(_: Any, flag: Any) -> Any:
    """Read `flag[0]`, which another thread sets. An atomic load is never hoisted out of a loop."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        return builder.load_atomic(array.data, "monotonic", 1)

    return types.uint8(flag), generate


@leaf
def first_bits(count: int, word: int) -> np.uint64:
    """This word of the set of all numbers below `count`."""
    return ~NONE >> np.uint64(max(64 * word + 64 - count, 0)) if count else NONE


@leaf
def has(rows: np.ndarray, row: int, concept: int) -> bool:
    return rows[row, concept >> 6] >> np.uint64(concept & 63) & ONE == ONE


@leaf
def toggle(rows: np.ndarray, row: int, concept: int) -> None:
    rows[row, concept >> 6] ^= ONE << np.uint64(concept & 63)


@leaf
def copy_row(source: np.ndarray, row: int, target: np.ndarray, to: int) -> None:
    for word in range(source.shape[1]):
        target[to, word] = source[row, word]


@leaf
def size_of(rows: np.ndarray, row: int) -> int:
    size = 0
    for word in range(rows.shape[1]):
        size += count_bits(rows[row, word])
    return size


@leaf
def compare(rows: np.ndarray, a: int, b: int) -> int:
    """Negative, zero or positive, as numbers."""
    for word in range(rows.shape[1] - 1, -1, -1):
        if rows[a, word] != rows[b, word]:
            return -1 if rows[a, word] < rows[b, word] else 1
    return 0


@kernel
def new_index(capacity: int) -> np.ndarray:
    """An empty hash table for `admit`."""
    size = 4
    while size < 2 * capacity:
        size *= 2
    return np.zeros(size, np.int32)


@leaf
def admit(rows: np.ndarray, count: int, index: np.ndarray) -> int:
    """The new count: `rows[count]` joins the rows before it, unless it is among them."""
    return count + (first_copy(rows, count, index) == count)


@leaf
def first_copy(rows: np.ndarray, count: int, index: np.ndarray) -> int:
    """The earlier row that equals `rows[count]`. If there is none, it is itself, and joins the index."""
    code = np.uint64(0)
    for word in range(rows.shape[1]):
        code = (code ^ rows[count, word]) * MIXER
        code ^= code >> np.uint64(32)
    slot = np.int64(code * MIXER >> np.uint64(33)) & len(index) - 1
    while index[slot]:
        if compare(rows, index[slot] - 1, count) == 0:
            return index[slot] - 1
        slot = slot + 1 & len(index) - 1
    index[slot] = count + 1
    return count


@kernel
def write_sorted(rows: np.ndarray, count: int, out: np.ndarray, start: int, stop: np.ndarray) -> bool:
    """Copy rows to `out[start:]` in the order of `masks.distinct_in_order`, by a merge sort.

    Returns False if it was stopped, which only a long sort can be.
    """
    # A key holds the size and the leading bits, which settle nearly every comparison.
    keys, order = np.empty(count, np.uint64), np.empty(count, np.int32)
    for row in range(count):
        size, top = size_of(rows, row), 0
        for word in range(rows.shape[1]):
            top = word if rows[row, word] else top
        keys[row] = np.uint64(size << 49 | top << 40) | rows[row, top] >> np.uint64(24)
        order[row] = row
    merged = np.empty(count, np.int32)
    run = 1
    while run < count:
        if count > 1 << 16 and halted(stop):
            return False
        for low in range(0, count, 2 * run):
            middle, high = min(low + run, count), min(low + 2 * run, count)
            left, right, to = low, middle, low
            while left < middle and right < high:
                a, b = order[left], order[right]
                first = keys[a] < keys[b] if keys[a] != keys[b] else compare(rows, a, b) < 0
                merged[to] = a if first else b
                left, right, to = left + first, right + (not first), to + 1
            for rest in range(left, middle):
                merged[to + rest - left] = order[rest]
            for rest in range(right, high):
                merged[rest] = order[rest]
        order, merged, run = merged, order, 2 * run
    for row in range(count):
        copy_row(rows, order[row], out, start + row)
    return True
