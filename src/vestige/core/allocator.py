"""Keeps freed memory for the next step. It acts on the whole process, so only the command line asks for it."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MOST_KEPT = 2**30
LARGEST_ON_HEAP = 2**25  # The most that mallopt(3) allows.


def keep_freed_memory() -> None:
    """glibc returns a step's activations to the kernel, and the next step faults each page in again."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_TRIM_THRESHOLD, MOST_KEPT)
        library.mallopt(M_MMAP_THRESHOLD, LARGEST_ON_HEAP)
