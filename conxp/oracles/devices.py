"""Where torch computes."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from conxp.errors import ConxpError


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def find_device(name: torch.device | str | None) -> torch.device:
    try:
        return torch.empty(0, device=name).device if name else default_device()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ConxpError(
            f"The device {str(name)!r} is not available here. Use 'cpu', or 'cuda' on a GPU."
        ) from error


def one_thread(small: bool) -> AbstractContextManager[object]:
    """For small operations. On a busy machine, OpenMP's threads spend several times as long waiting for
    each other as one thread takes alone.

    `torch.set_num_threads` would change MKL's mode for good, and the caller's batched inverses could hang.
    """
    return _openmp().limit(limits=1) if small and torch.get_num_threads() > 1 else nullcontext()


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
