"""A run's folder, written so that it holds a whole run or is known not to.

Files are first written to a hidden folder inside it. They move out with the manifest last, and the manifest
is what makes the folder a finished run. A command that has more to do after saving, such as the report,
leaves a mark until it ends, so that the same command may run again if it is cut short.
"""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from conxp.errors import ConxpError
from conxp.files import write_atomically

MANIFEST = "manifest.json"
FORMAT = "conxp-run"
REPORT, THUMBNAILS = "report.html", "thumbnails.parquet"
OUTPUTS = "outputs"
"""In a multi-label run, it holds a folder for each output."""
WITHIN = "within"
STAGING = ".conxp-unfinished"
LOCK = ".conxp-lock"
PENDING = ".conxp-pending"


class _Command(NamedTuple):
    mark: bytes
    saved: list[Path]


_command: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextmanager
def repeatable(*words: str) -> Iterator[None]:
    """Unless this block ends normally, one with the same words may replace the runs that it saved."""
    command = _Command(hashlib.sha256(ascii(words).encode()).hexdigest().encode(), [])
    token = _command.set(command)
    try:
        yield
    finally:
        _command.reset(token)
    for folder in command.saved:
        (folder / PENDING).unlink(missing_ok=True)


def require_writable(folder: Path, overwrite: bool = False) -> None:
    """Refuses a folder that holds a finished run, unless asked, and always one that holds something else."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise ConxpError(
                f"Cannot save the run in {folder}: {nearest} is not a folder that can be written."
            )
        names = {path.name for path in folder.iterdir()} if folder.exists() else set()
        finished = MANIFEST in names and FORMAT.encode() in (folder / MANIFEST).read_bytes()[:100]
        command = _command.get()
        cut_short = command and PENDING in names and (folder / PENDING).read_bytes() == command.mark
    except OSError as error:
        raise ConxpError(f"Cannot save the run in {folder}: {error.strerror}.") from error
    if finished and not (overwrite or cut_short):
        raise ConxpError(
            f"{folder} already holds a finished run. Choose another folder, or pass --overwrite."
        )
    others = sorted(name for name in names if name[0] != "." and name not in ("Thumbs.db", "desktop.ini"))
    if others and not finished and STAGING not in names:
        raise ConxpError(
            f"{folder} holds something other than a run ({others[0]}). Choose a new or empty folder."
        )


@contextmanager
def holding(folder: Path, manifests: Collection[bytes]) -> Iterator[None]:
    """Keeps out any other run while more is written beside one of these manifests."""
    with FileLock(folder / LOCK):
        if not (folder / MANIFEST).exists() or (folder / MANIFEST).read_bytes() not in manifests:
            raise ConxpError(
                f"Another run has replaced this one in {folder}, so its report was not written there. Give "
                "each run a folder of its own."
            )
        yield


def _remove_outputs(folder: Path, names: Collection[str]) -> None:
    """Those of the run that is replaced. Anything that the user has put among them stays."""
    for manifest in folder.glob(f"{OUTPUTS}/*/{MANIFEST}"):
        if f'"{WITHIN}"'.encode() in manifest.read_bytes()[:100]:
            for name in {*names, REPORT, THUMBNAILS, LOCK, MANIFEST}:
                manifest.with_name(name).unlink(missing_ok=True)
            with suppress(OSError):
                manifest.parent.rmdir()
                manifest.parent.parent.rmdir()


def write_folder(folder: Path, files: Mapping[str, bytes], manifest: bytes, overwrite: bool = False) -> None:
    require_writable(folder, overwrite)
    staging = folder / STAGING
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            require_writable(folder, overwrite)  # another run may have finished meanwhile
            for name, content in {**files, MANIFEST: manifest}.items():
                write_atomically(staging / name, content)
            for stale in MANIFEST, REPORT, THUMBNAILS:
                (folder / stale).unlink(missing_ok=True)
            _remove_outputs(folder, {Path(name).name for name in files})
            (folder / PENDING).unlink(missing_ok=True)
            if command := _command.get():
                write_atomically(folder / PENDING, command.mark)
                command.saved.append(folder)
            for name in (*files, MANIFEST):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(folder / name)
            shutil.rmtree(staging)
    except OSError as error:
        raise ConxpError(
            f"Cannot save the run in {folder}: {error.strerror}. Put that right and run the same command "
            "again; the embeddings are cached."
        ) from error
