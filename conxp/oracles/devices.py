"""Where torch computes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from conxp.engine.threads import background
from conxp.errors import ConxpError


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def encoding_device(name: torch.device | str | None) -> torch.device:
    """Where images and words are encoded."""
    if not name:
        return default_device()
    try:
        (tried := torch.ones(1, device=name)).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        fault = "has no memory left" if out_of_memory(error) else "is not available here"
        raise ConxpError(f"The device {str(name)!r} {fault}. Use 'cpu', or 'cuda' on a GPU.") from error
    return tried.device


def find_device(name: torch.device | str | None) -> torch.device:
    """Where oracles run. They need float64, so the CPU stands in for a device without it, such as Apple's."""
    device = encoding_device(name)
    try:
        return torch.ones(1, dtype=torch.float64, device=device).device
    except (TypeError, RuntimeError) as error:
        if out_of_memory(error):
            raise
        return torch.device("cpu")


def out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception of its own. Its libraries and other devices raise plain ones."""
    signs = "out of memory", "ALLOC_FAILED", "can't allocate memory"
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def one_thread(small: bool) -> AbstractContextManager[object]:
    """For small operations. On a busy machine, OpenMP's threads spend several times as long waiting for
    each other as one thread takes alone.

    `torch.set_num_threads` would change MKL's mode for good, and the caller's batched inverses could hang.
    """
    return _openmp().limit(limits=1) if small and torch.get_num_threads() > 1 else nullcontext()


def light_work(head: object) -> AbstractContextManager[object]:
    """Questions to a linear head are many small operations."""
    return one_thread(isinstance(head, torch.nn.Linear))


def over_rows(work: Callable[[int, int], object], count: int, step: int) -> list[object]:
    """A kernel's `work(first, end)` for every `step` rows, on as many threads as torch has.

    Numba's own parallel loops can abort the process when two threads use them at once, or after a fork.
    """
    firsts = range(0, count, step)
    threads = min(torch.get_num_threads(), len(firsts))
    with background(max(threads, 1)) as pool:
        return list((pool.map if threads > 1 else map)(lambda at: work(at, min(at + step, count)), firsts))


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
