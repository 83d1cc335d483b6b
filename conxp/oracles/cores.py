"""A kernel that releases the GIL, over a batch's rows on every core.

Numba's own parallel loops can abort the process when two threads use them at once, or after a fork.
These kernels stand in for torch operations, so they take its number of threads and mind no clock, unlike
those that `closed_form.threads` runs.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Answer = TypeVar("Answer")


def over_rows(work: Callable[[int, int], Answer], count: int, step: int) -> list[Answer]:
    """`work(first, end)` for every `step` rows. A step should be well worth the start of a thread."""
    firsts = range(0, count, step)
    ends = [min(first + step, count) for first in firsts]
    if (threads := min(torch.get_num_threads(), len(firsts))) <= 1:
        return list(map(work, firsts, ends))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, firsts, ends))
