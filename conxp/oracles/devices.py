"""Where torch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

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


@contextmanager
def one_thread(small: bool) -> Iterator[None]:
    """For small operations. On a busy machine, OpenMP's threads spend several times as long waiting for
    each other as one thread takes alone.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if small else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
