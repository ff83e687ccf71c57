"""Replacing an irreplaceable file, so that even a kill leaves nothing else in its folder."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from mtsm.utils.signals import uninterrupted


def version_of(path: Path) -> tuple[int, ...]:
    """Return what any change to a file changes. It is empty if there is no file."""
    with contextlib.suppress(OSError, ValueError):
        return (status := path.stat()).st_ino, status.st_size, status.st_ctime_ns
    return ()


def swap_in(path: Path, data: bytes, version: tuple[int, ...], *, keeps_time: bool) -> bool:
    """Give the file these bytes if it still has this version, and say whether it had.

    Its owner, mode and extended attributes stay, and a link stays a link.
    """
    path = path.resolve()
    # Always the same name, so that the next try clears it.
    scratch = path.with_name(f".mtsm-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}")
    scratch.unlink(missing_ok=True)
    try:  # A file without a name vanishes with its process. macOS and NFS have none.
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        new = Path(f"/proc/self/fd/{descriptor}")
    except (AttributeError, OSError):
        descriptor, new = os.open(scratch, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666), scratch
    try:
        with open(descriptor, "wb") as file:  # noqa: PTH123
            if version:
                with contextlib.suppress(PermissionError):  # Only root may give a file away.
                    os.chown(new, (status := path.stat()).st_uid, status.st_gid)
            file.write(data)
            file.flush()
            if version:
                shutil.copystat(path, new)
            if not keeps_time:
                os.utime(new)
            os.fsync(descriptor)
            with uninterrupted():
                if version_of(path) != version:
                    return False
                if new != scratch:  # Given any descriptor, Python follows the link in /proc.
                    os.link(new, scratch, src_dir_fd=descriptor)
                scratch.replace(path)
                return True
    finally:
        scratch.unlink(missing_ok=True)
