"""Running an encoder over an image set, through the cache."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from conxp import cluster, progress
from conxp.data.cache import VectorCache
from conxp.data.images import ImageSet
from conxp.data.parcels import Parcel
from conxp.data.pictures import UnreadableImage, file_key
from conxp.errors import ConxpError
from conxp.models.encoders import Encoder, Preprocess, evaluating
from conxp.oracles.devices import encoding_device, one_thread, out_of_memory

# The number rises whenever `pictures` decodes a file differently, or older vectors cannot be trusted.
CACHE_KIND = "images-2"
AGREEMENT = 3e-3
"""The relative difference that rounding can cause between one device and another."""
IN_CACHE = 4
"""Images for each core. Convolutions on more overflow its cache, and lose a quarter to page faults."""


class Embeddings(NamedTuple):
    images: ImageSet
    """Those that could be read. The others are in its `skipped`."""
    vectors: np.ndarray
    """float32[len(images), d], as the encoder gives them, flattened."""


class _Model(NamedTuple):
    module: nn.Module
    preprocess: Preprocess | None
    device: torch.device | str | None
    """None is the best of whichever machine runs it."""
    batch_size: int


Encoded = Generator[tuple[list[int], np.ndarray]]
"""Rows with their vectors, a batch at a time."""


def embed(
    images: ImageSet, encoder: Encoder, *, device: torch.device | str | None = None, batch_size: int = 32
) -> Embeddings:
    """Each image is encoded once, ever: the cache knows it by its content and the encoder's fingerprint."""
    where = encoding_device(device)
    unreadable: dict[bytes, str] = {}
    with VectorCache(CACHE_KIND, encoder.fingerprint, images.keys) as cache:
        if encoder.at_hand and not _agrees(images, encoder, cache.vectors, where):
            cache.clear()
        missing = {key: row for row, key in enumerate(images.keys) if key not in cache.vectors}
        # A damaged file is never cached, and must not cost every later run the loading of the model.
        for key, row in list(missing.items()):
            try:
                images.check(row)
                break
            except UnreadableImage as error:
                unreadable[key] = str(error)
                del missing[key]
        if missing:
            encode = _encode if cluster.current() is None else _encode_remotely
            model = _Model(*encoder.load(), device, batch_size)
            title = f"Embedding images with {encoder.name}"
            batches = encode(model, images, list(missing.values()), unreadable)
            with closing(batches), progress.bar(title, len(missing)) as advance:
                for rows, vectors in batches:
                    if not (finite := np.isfinite(vectors).all(1)).all():
                        raise ConxpError(
                            f"{encoder.name} gives NaN or infinite features for "
                            f"{images.names[rows[finite.argmin()]]}. Check its weights and preprocessing."
                        )
                    cache.add([images.keys[row] for row in rows], vectors)
                    advance(len(rows))
    images = images.skipping({row: unreadable[k] for row, k in enumerate(images.keys) if k in unreadable})
    return Embeddings(images, np.stack([cache.vectors[key] for key in images.keys]))


def _encode(model: _Model, images: ImageSet, rows: Sequence[int], unreadable: dict[bytes, str]) -> Encoded:
    where = encoding_device(model.device)
    channels_last = where.type == "cpu" and sum(p.ndim == 4 for p in model.module.parameters()) > 3
    fitting = IN_CACHE * torch.get_num_threads() if channels_last else model.batch_size
    with evaluating(model.module, where):
        for done, batch in _batches(images, rows, model.preprocess, model.batch_size, unreadable):
            if channels_last:
                try:
                    turned = batch.to(memory_format=torch.channels_last)
                    vectors, fitting = _forward(model.module, turned, where, fitting)
                except RuntimeError:  # the model's code takes a view that this order does not allow
                    channels_last = False
            if not channels_last:
                vectors, fitting = _forward(model.module, batch, where, fitting)
            yield done, vectors


def _encode_remotely(
    model: _Model, images: ImageSet, rows: Sequence[int], unreadable: dict[bytes, str]
) -> Encoded:
    """A batch to a job, so that the vectors are those of a single process."""
    parts = (rows[start : start + model.batch_size] for start in range(0, len(rows), model.batch_size))
    jobs = ((None, Parcel.of(images, part, unreadable)) for part in parts)
    with closing(cluster.spread(cluster.current(), _encode_parcel, model, jobs, ahead=2)) as answers:
        for _, (batches, reasons) in answers:
            unreadable.update(reasons)
            yield from batches


def _encode_parcel(
    model: _Model, parcel: Parcel
) -> tuple[list[tuple[list[int], np.ndarray]], dict[bytes, str]]:
    unreadable: dict[bytes, str] = {}
    model.module.to(encoding_device(model.device))  # the worker's own copy, which stays there between jobs
    with parcel.opened() as images:
        batches = list(_encode(model, images, range(len(images)), unreadable))
    return [([parcel.rows[place] for place in places], vectors) for places, vectors in batches], unreadable


def _agrees(
    images: ImageSet, encoder: Encoder, cached: dict[bytes, np.ndarray], device: torch.device
) -> bool:
    """No fingerprint sees every change to a user's code, so one cached image is encoded again."""
    rows = [row for row, key in enumerate(images.keys) if key in cached][:1]
    module, preprocess = encoder.load()
    with evaluating(module, device):
        for _, batch in _batches(images, rows, preprocess, 1, {}):
            fresh, old = _forward(module, batch, device, 1)[0][0], cached[images.keys[rows[0]]]
            return fresh.shape == old.shape and np.linalg.norm(fresh - old) <= AGREEMENT * np.linalg.norm(old)
    return True


def _forward(module: nn.Module, batch: Tensor, device: torch.device, size: int) -> tuple[np.ndarray, int]:
    """The vectors, `size` images at a time or fewer if memory runs out, and the size that fitted."""
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), batch.dtype)
    while True:
        try:
            parts = [
                module(part.to(device, dtype)).reshape(len(part), -1).cpu() for part in batch.split(size)
            ]
            return torch.cat(parts).float().numpy(), size
        except RuntimeError as error:
            size = min(size, len(batch)) // 2
            if not size or not out_of_memory(error):
                raise


def _batches(
    images: ImageSet,
    rows: Sequence[int],
    preprocess: Preprocess | None,
    size: int,
    unreadable: dict[bytes, str],
) -> Iterator[tuple[list[int], Tensor]]:
    """Threads decode the next batch while the model works on this one."""

    def prepare(row: int) -> Tensor | None:
        try:
            with one_thread(True):  # or each of the pool's threads would start as many again
                tensor = preprocess(images.open(row)) if preprocess else torch.as_tensor(images.item(row))
            # Hours may have passed since it was hashed. The cache must not keep it under its old content.
            if images.root and file_key(images.item(row)) != images.keys[row]:
                raise UnreadableImage("changed since it was first read")
            return tensor
        except UnreadableImage as error:
            unreadable[images.keys[row]] = str(error)
            return None

    # A user's data set may not be safe to read from two threads.
    with ThreadPoolExecutor(torch.get_num_threads() if images.root else 1) as pool:
        ahead = pool.map(prepare, rows[:size])
        for start in range(0, len(rows), size):
            by_shape: dict[torch.Size, dict[int, Tensor]] = {}
            for row, tensor in zip(rows[start : start + size], ahead, strict=True):
                if tensor is not None:
                    by_shape.setdefault(tensor.shape, {})[row] = tensor
            ahead = pool.map(prepare, rows[start + size : start + 2 * size])
            for tensors in by_shape.values():
                yield list(tensors), torch.stack(list(tensors.values()))
