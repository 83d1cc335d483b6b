"""Vectors kept on disk under the digest of what they were computed from.

Each model has a folder of shards. A shard is written once, atomically, and is named by its own checksum, so
runs share the cache with no lock, an interrupted run keeps what it finished, and damage is always noticed.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import platformdirs
from safetensors.numpy import load, save

from conxp.errors import ConxpError
from conxp.files import user_path, write_atomically

SECONDS_PER_SHARD = 15


def cache_folder() -> Path:
    return user_path(os.environ.get("CONXP_CACHE") or platformdirs.user_cache_dir("conxp"))


def digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


class VectorCache:
    """`vectors` holds those of `keys` that are known. Leaving the context saves all that was added."""

    def __init__(self, kind: str, fingerprint: str, keys: Sequence[bytes]) -> None:
        self.folder = cache_folder() / kind / fingerprint
        self.vectors: dict[bytes, np.ndarray] = {}
        self._unsaved: list[bytes] = []
        self._saved_at = time.monotonic()
        wanted = set(keys)
        for shard in sorted(self.folder.glob("*.safetensors")):
            if len(self.vectors) < len(wanted):
                self._read(shard, wanted)

    def _read(self, shard: Path, wanted: set[bytes]) -> None:
        try:
            content = shard.read_bytes()
            if _checksum(content) != shard.stem:
                shard.unlink()
                return
        except OSError:  # what cannot be read is computed again
            return
        arrays = load(content)
        for key, vector in zip(map(bytes, arrays["keys"]), arrays["vectors"], strict=True):
            if key in wanted:
                self.vectors.setdefault(key, vector)

    def add(self, keys: Sequence[bytes], vectors: np.ndarray) -> None:
        self.vectors.update(zip(keys, vectors, strict=True))
        self._unsaved += keys
        if time.monotonic() - self._saved_at > SECONDS_PER_SHARD:
            self._save()

    def clear(self) -> None:
        self.vectors.clear()
        for shard in self.folder.glob("*.safetensors"):
            shard.unlink(missing_ok=True)

    def _save(self) -> None:
        keys, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        if not keys:
            return
        packed = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
        content = save({"keys": packed, "vectors": np.stack([self.vectors[key] for key in keys])})
        write_cached(self.folder / f"{_checksum(content)}.safetensors", content)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._save()


def write_cached(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise ConxpError(
            f"Cannot write to the cache in {cache_folder()}: {error.strerror}. Make room there or set "
            "CONXP_CACHE to another folder, then run the same command to continue."
        ) from error


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
