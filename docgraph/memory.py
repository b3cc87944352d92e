"""The memory of a process that is docgraph's own: a command, or one of its workers. The library leaves it alone."""

import ctypes
import gc
import platform


def settle() -> None:
    """Fit it to a long run of like batches."""
    gc.freeze()  # or each full collection walks through all of torch, and unshares a forked worker's pages
    if platform.libc_ver()[0] == "glibc":  # it gives large blocks back, and every batch faults them in again
        libc = ctypes.CDLL(None)
        libc.mallopt(-4, 0)  # M_MMAP_MAX
        libc.mallopt(-1, 1 << 29)  # M_TRIM_THRESHOLD
