"""Keeping a process's resident memory to what it uses."""

import ctypes
import mmap
import sys
from pathlib import Path


def release_mapped_pages(descriptor: int) -> None:
    """Let go of what a library has read of a file that it maps. A later read brings a page back."""
    if sys.platform != "linux":
        return
    name = bytes(Path(f"/proc/self/fd/{descriptor}").readlink())
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, access, *_ = line.split()
        if line.endswith(name) and b"w" not in access:
            start, end = (int(x, 16) for x in addresses.split(b"-"))
            size = ctypes.c_size_t(end - start)
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)
