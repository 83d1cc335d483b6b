"""Paths as users type them, and writing a file so that it is whole or absent."""

import os
import uuid
from pathlib import Path

from conxp.errors import ConxpError


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ~ expanded. `Path.expanduser` would fail on ~x.csv, which names a file and no user."""
    return Path(os.path.expanduser(path))


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_output(path: str | os.PathLike[str], content: bytes) -> Path:
    """A file that the user named, where a failure is theirs to put right."""
    path = user_path(path)
    try:
        write_atomically(path, content)
    except (OSError, ValueError) as error:
        raise ConxpError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from error
    return path
