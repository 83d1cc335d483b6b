"""Spread jobs over an existing Dask cluster. Dask is imported only if there is one."""

import pickle
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import metadata
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from conxp.errors import ConxpError

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60
"""How long to wait for a cluster that has no workers to get one."""

_client: ContextVar[Any] = ContextVar("client", default=None)


def current() -> Any:
    """The client of the enclosing `using`, or None."""
    return _client.get()


@contextmanager
def using(client: Any) -> Iterator[Any]:
    """`client` is a `distributed.Client`, which stays open; a scheduler's address; or None for no cluster."""
    with _connected(client) as connected:
        token = _client.set(connected)
        try:
            yield connected
        finally:
            _client.reset(token)


@contextmanager
def _connected(client: Any) -> Iterator[Any]:
    if client is None or client is current():
        yield client
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ConxpError("A cluster needs Dask: pip install 'dask[distributed]'.") from error
    if isinstance(client, Client) and client.status == "running":
        with _watching(client):
            yield _checked(client)
        return
    if not (isinstance(client, str) and client.strip()):
        raise ConxpError(f"A cluster is an open distributed.Client or a scheduler's address, not {client!r}.")
    try:
        opened = Client(client.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise ConxpError(
            f"No Dask scheduler answers at {client!r}: {error}. Give its address, as in tcp://HOST:8786."
        ) from error
    with opened, _watching(opened):
        yield _checked(opened)


@contextmanager
def _watching(client: Any) -> Iterator[None]:
    """Dask has many errors for a scheduler that has gone, by what it was doing at that moment."""
    from distributed.comm import CommClosedError

    try:
        yield
    except ConxpError:
        raise
    except Exception as error:
        if client.status == "running" and not isinstance(error, CommClosedError | CancelledError):
            raise
        raise ConxpError(
            "The scheduler has gone, or has cancelled the work. Check that it is running, and try again."
        ) from error


def _checked(client: Any) -> Any:
    """Another version might compute something else, without any error."""
    threads(client)
    ours = metadata.version("conxp")
    for worker, theirs in client.run(metadata.version, "conxp", on_error="return").items():
        if isinstance(theirs, str | ImportError) and theirs != ours:
            has = f"conxp {theirs}" if isinstance(theirs, str) else "no conxp"
            raise ConxpError(f"The worker {worker} has {has}. Install conxp {ours} on every worker.")
    return client


def threads(client: Any) -> int:
    """How many jobs the cluster runs at once."""
    deadline = time.monotonic() + WORKERLESS_SECONDS
    while not (count := sum(client.nthreads().values())):
        if time.monotonic() > deadline:
            raise ConxpError(f"The cluster has had no workers for {WORKERLESS_SECONDS} seconds. Start some.")
        time.sleep(0.1)
    return count


class _Copies:
    """What all jobs share. Each of a worker's threads gets its own copy, as a model may not be re-entrant."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled
        self.idle: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copies, (self.pickled,)


def _work(copies: _Copies, pickled: bytes) -> Any:
    try:
        job = pickle.loads(pickled)
        try:
            function, shared = copies.idle.pop()
        except IndexError:
            function, shared = pickle.loads(copies.pickled)
    except (ImportError, AttributeError) as error:
        raise ConxpError(f"A worker lacks code that the model needs: {error}. Install it there.") from error
    answer = function(shared, job)
    copies.idle.append((function, shared))
    return answer


def _pickled(thing: Any) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(thing)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise ConxpError(f"The model or oracle cannot be sent to the cluster's workers: {error}.") from error


def spread[Key](
    client: Any,
    function: Callable[[Any, Any], Any],
    shared: Any,
    jobs: Iterable[tuple[Key, Any]],
    ahead: int = 1,
) -> Generator[tuple[Key, Any]]:
    """Each job's key with `function(shared, job)`, as they finish. `ahead` jobs per thread are out at once.

    All inputs go in as tasks and never as scattered data, so Dask can redo whatever a dead worker held.
    """
    from distributed import KilledWorker

    def submit(*call: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(*call, pure=False)

    waiting, copies = iter(jobs), submit(_Copies, _pickled((function, shared)))
    running: dict[Any, Key] = {}
    finished: SimpleQueue[Any] = SimpleQueue()
    try:
        while True:
            for key, job in islice(waiting, max(ahead * threads(client) - len(running), not running)):
                running[future := submit(_work, copies, _pickled(job))] = key
                future.add_done_callback(finished.put)
            if not running:
                return
            try:
                future = finished.get(timeout=1)
            except Empty:  # go round, to notice workers that have come or gone
                continue
            answer = future.result()
            yield running.pop(future), answer
    except KilledWorker as error:
        raise ConxpError("One job has ended several workers in turn. They may be short of memory.") from error
    finally:
        for future in (*running, copies):
            future.release()
