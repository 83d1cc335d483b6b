"""Using two cores for two jobs, where one job cannot use them well."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import torch

from conxp.oracles.logits import Head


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


@contextmanager
def background() -> Iterator[Executor]:
    """One more thread, for short jobs that release the GIL. Ctrl-C waits only for the one that has begun."""
    pool = ThreadPoolExecutor(1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
