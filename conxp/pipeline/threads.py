"""Keeping torch to one thread where more would only get in the way."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from conxp.pipeline.subject import Head


@contextmanager
def light_work(head: Head) -> Iterator[None]:
    """Questions to a linear head are many small operations. On a busy machine, OpenMP's threads spend several
    times as long waiting for each other as one thread takes alone.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if isinstance(head, torch.nn.Linear) else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
