"""When glibc gives freed memory back to the system. With another allocator, these do nothing."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """It would give each batch's memory back, and a CNN lose a sixth of its time to page faults."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(TRIM_THRESHOLD, 1 << 29)
        ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 1 << 25)


def release_freed_memory() -> None:
    """Reusing what was kept would not show in the process's peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
