"""Whole float32, whatever the caller has set. TF32's ten bits would reach the cache, and so later runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from threading import Lock
from typing import Any, NamedTuple

import torch

# From torch 2.9. Each comes before those that inherit from it, which then need not be touched.
NEWER = ("", ".cudnn", ".cudnn.conv", ".cudnn.rnn", ".cuda.matmul", ".mkldnn.conv", ".mkldnn.matmul")


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], None]
    whole: Any


_lock = Lock()
_users = 0
_callers: dict[_Setting, Any] = {}


@contextmanager
def whole_float32(device: torch.device) -> Iterator[None]:
    """Autocast is the thread's own. The rest is the process's, so the last thread to leave restores it."""
    global _users, _callers
    with _lock:
        if not _users:
            _callers = _current()
            _apply({setting: setting.whole for setting in _callers})
        _users += 1
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _apply(_callers)


def _current() -> dict[_Setting, Any]:
    def attribute(owner: Any, name: str, whole: Any) -> _Setting:
        return _Setting(partial(getattr, owner, name), partial(setattr, owner, name), whole)

    settings = [
        attribute(torch.backends.cudnn, "allow_tf32", False),
        _Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
    ]
    if hasattr(torch.backends, "fp32_precision"):
        settings += [attribute(attrgetter(f"backends{at}")(torch), "fp32_precision", "ieee") for at in NEWER]
    values = {setting: _read(setting) for setting in settings}
    return {setting: value for setting, value in values.items() if value is not None}


def _read(setting: _Setting) -> Any:
    with suppress(RuntimeError):  # an older setting has no value once the newer ones disagree with it
        return setting.read()


def _apply(values: dict[_Setting, Any]) -> None:
    for setting, value in values.items():
        if _read(setting) != value:
            setting.write(value)
