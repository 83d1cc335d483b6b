"""The data sets that torchvision can fetch, kept in the cache."""

import errno
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from filelock import FileLock

from conxp.data.cache import cache_folder
from conxp.errors import ConxpError


def cifar10() -> Any:
    """The test split. torchvision checks each of its files, and fetches them again if one is damaged."""
    from torchvision import datasets

    with _fetching("CIFAR-10") as root:
        return datasets.CIFAR10(root, train=False, download=True)


def eurosat() -> Path:
    """The folder of classes. It is moved in last: torchvision would take half of it for the whole."""
    from torchvision import datasets

    with _fetching("EuroSAT") as root:
        folder, staging = root / "eurosat" / "2750", root / "unfinished"
        if not folder.is_dir():
            shutil.rmtree(staging / folder.relative_to(root), ignore_errors=True)
            datasets.EuroSAT(staging, download=True)
            folder.parent.mkdir(exist_ok=True)
            (staging / folder.relative_to(root)).rename(folder)
            shutil.rmtree(staging)
        return folder


@contextmanager
def _fetching(name: str) -> Iterator[Path]:
    root = cache_folder() / "datasets"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"), redirect_stdout(sys.stderr):
            yield root
    except Exception as error:  # the network, the archive and the disk each raise their own
        on_disk = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)
        remedy = "Put that right or set CONXP_CACHE." if on_disk else "Its first use needs a network."
        raise ConxpError(f"Cannot download {name} into {root}: {error}. {remedy}") from error
