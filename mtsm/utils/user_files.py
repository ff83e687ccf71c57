"""Replacing a user's own file, so that it keeps who may use it and a kill leaves nothing behind."""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mtsm.utils.files import no_room_as_error
from mtsm.utils.signals import uninterrupted

_ACL = "system.posix_acl_access"


class Version(NamedTuple):
    """What any change to a file changes. It is all zeros if there is no file."""

    inode: int = 0
    size: int = 0
    changed_ns: int = 0


class ChangedError(Exception):
    """Another program has saved the file since it was read."""


def version_of(path: Path) -> Version:
    """Return the file's version."""
    with contextlib.suppress(OSError, ValueError):
        return Version((status := path.stat()).st_ino, status.st_size, status.st_ctime_ns)
    return Version()


def replace_file(
    path: Path,
    data: bytes | Iterable[bytes],
    version: Version | None = None,
    *,
    keeps_time: bool = False,
    like: Path | None = None,
    attribute: tuple[str, bytes] | None = None,
) -> None:
    """Give the file these bytes. Its owner, permissions and attributes stay, and so does a link.

    Args:
        version: Raise `ChangedError` unless the file still has this one.
        like: A new file is open to the same people as this one.
        attribute: The name and value of an extended attribute, set where the system has them.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # Always the same name, so that the next try clears it.
    scratch = path.with_name(f".mtsm-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}")
    scratch.unlink(missing_ok=True)
    with no_room_as_error(path), contextlib.ExitStack() as stack:
        stack.callback(scratch.unlink, missing_ok=True)
        try:  # A file without a name vanishes with its process. macOS and NFS have none.
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
            new = Path(f"/proc/self/fd/{descriptor}")
        except (AttributeError, OSError):
            descriptor, new = os.open(scratch, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666), scratch
        file = stack.enter_context(os.fdopen(descriptor, "wb"))
        if path.exists():
            _copy_access(path, new, is_same_file=True)
        elif like:
            _copy_access(like, new, is_same_file=False)
        file.writelines([data] if isinstance(data, bytes) else data)
        file.flush()
        if path.exists():
            shutil.copystat(path, new)
        if not keeps_time:
            os.utime(new)
        if attribute:
            with contextlib.suppress(AttributeError, OSError):
                os.setxattr(new, *attribute)
        os.fsync(descriptor)
        with uninterrupted():
            if new != scratch:  # Given any descriptor, Python follows the link in /proc.
                os.link(new, scratch, src_dir_fd=descriptor)
            is_ours = version_of(scratch).inode == os.fstat(descriptor).st_ino  # Jobs share it.
            if not is_ours or version not in (None, version_of(path)):
                raise ChangedError
            scratch.replace(path)


def read_attribute(path: Path, name: str) -> bytes:
    """Return an extended attribute. It is empty if the file or the system has none."""
    with contextlib.suppress(AttributeError, OSError):
        return os.getxattr(path, name)
    return b""


def _copy_access(source: Path, new: Path, *, is_same_file: bool) -> None:
    status = source.stat()
    # Apart, since only root may give a file away, and any member may give it to a group.
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(new, owner, group)
    mode = status.st_mode & 0o666 | stat.S_IWUSR
    has_group_rights = (mode >> 3) & 0o7 != mode & 0o7
    if has_group_rights and new.stat().st_gid != status.st_gid:
        if is_same_file:
            raise PermissionError(errno.EPERM, "you are not in its group, which it would lose")
        mode &= ~stat.S_IRWXG
    with contextlib.suppress(AttributeError, OSError):
        if acl := read_attribute(source, _ACL):
            os.setxattr(new, _ACL, acl)
        else:
            os.removexattr(new, _ACL)  # The folder's default.
    with contextlib.suppress(PermissionError):  # A memory card has no modes.
        new.chmod(mode)
