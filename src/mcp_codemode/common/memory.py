"""Gives memory back to the system after many callers have left."""

import ctypes
import gc
import platform


def return_free_memory() -> None:
    """Free the objects that only refer to each other. glibc keeps freed memory until it is asked to return it."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
