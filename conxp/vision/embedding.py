"""Running an encoder over an image set, through the cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from conxp.errors import ConxpError
from conxp.vision import progress
from conxp.vision.cache import VectorCache
from conxp.vision.encoders import Encoder, Preprocess, evaluating, find_device
from conxp.vision.images import ImageSet
from conxp.vision.pictures import UnreadableImage

# The number rises whenever `pictures` decodes a file differently.
CACHE_KIND = "images-1"
AGREEMENT = 3e-3
"""The relative difference that rounding can cause between one device and another."""


class Embedded(NamedTuple):
    images: ImageSet
    """Those that could be read. The others are in its `skipped`."""
    vectors: np.ndarray
    """float32[len(images), d], as the encoder gives them, flattened."""


def embed(
    images: ImageSet, encoder: Encoder, *, device: torch.device | str | None = None, batch_size: int = 32
) -> Embedded:
    """Each image is encoded once, ever: the cache knows it by its content and the encoder's fingerprint."""
    where = find_device(device)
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
            module, preprocess = encoder.load()
            batches = _batches(images, list(missing.values()), preprocess, batch_size, unreadable)
            title = f"Embedding images with {encoder.name}"
            with evaluating(module, where), progress.bar(title, len(missing)) as advance:
                for rows, batch in batches:
                    vectors = _forward(module, batch.to(where))
                    if not (finite := np.isfinite(vectors).all(1)).all():
                        raise ConxpError(
                            f"{encoder.name} gives NaN or infinite features for "
                            f"{images.names[rows[finite.argmin()]]}. Check its weights and preprocessing."
                        )
                    cache.add([images.keys[row] for row in rows], vectors)
                    advance(len(rows))
    images = images.skipping({row: unreadable[k] for row, k in enumerate(images.keys) if k in unreadable})
    return Embedded(images, np.stack([cache.vectors[key] for key in images.keys]))


def _agrees(
    images: ImageSet, encoder: Encoder, cached: dict[bytes, np.ndarray], device: torch.device
) -> bool:
    """No fingerprint sees every change to a user's code, so one cached image is encoded again."""
    rows = [row for row, key in enumerate(images.keys) if key in cached][:1]
    module, preprocess = encoder.load()
    with evaluating(module, device):
        for _, batch in _batches(images, rows, preprocess, 1, {}):
            fresh, old = _forward(module, batch.to(device))[0], cached[images.keys[rows[0]]]
            return fresh.shape == old.shape and np.linalg.norm(fresh - old) <= AGREEMENT * np.linalg.norm(old)
    return True


def _forward(module: nn.Module, batch: Tensor) -> np.ndarray:
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), batch.dtype)
    try:
        return module(batch.to(dtype)).reshape(len(batch), -1).float().cpu().numpy()
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    return np.concatenate([_forward(module, half) for half in batch.chunk(2)])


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
            return preprocess(images.open(row)) if preprocess else torch.as_tensor(images.item(row))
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
