"""Using two cores for two jobs, where one job cannot use them well."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

import torch

from conxp.oracles.devices import one_thread
from conxp.oracles.logits import Head


def light_work(head: Head) -> AbstractContextManager[object]:
    """Questions to a linear head are many small operations."""
    return one_thread(isinstance(head, torch.nn.Linear))


@contextmanager
def background() -> Iterator[Executor]:
    """One more thread, for short jobs that release the GIL. Ctrl-C waits only for the one that has begun."""
    pool = ThreadPoolExecutor(1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
