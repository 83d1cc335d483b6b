"""Numba's `njit`, with the compiled code kept wherever it can be."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba tries the installation and then the home folder. In a container, both may be read-only."""

    def decorate(function: Callable[..., Any]) -> Any:
        config: Any = numba.config
        own, ours = config.CACHE_DIR, os.path.expanduser(os.environ.get("CONXP_CACHE", ""))
        try:
            for config.CACHE_DIR in own, ours and os.path.join(ours, "numba"):
                with suppress(RuntimeError):
                    return numba.njit(cache=True, **options)(function)
        finally:
            config.CACHE_DIR = own
        return numba.njit(**options)(function)

    return decorate
