"""Images inside Parquet and tar files, which are read in place.

Such an image's path goes on past its container: `shard.tar/0001.jpg`, or for a column and a row,
`train.parquet/image/17`.
"""

import contextlib
import functools
import gzip
import hashlib
import itertools
import tarfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mtsm.utils.files import is_file

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
PARQUET_SUFFIXES = (".parquet",)
MAX_IMAGE_BYTES = 10**9

_BATCH_ROWS = 8
_BUFFER_BYTES = 2**20

_lock = threading.RLock()  # A container has one cursor, and extraction reads ahead in a thread.


class Member(NamedTuple):
    """Where an image is in its container, and the hash of its bytes."""

    position: int
    size: int
    key: str


def content_key(data: bytes) -> str:
    """Return the key that a file with these bytes has in a feature store."""
    return hashlib.sha256(data).hexdigest()[:32]


def container_of(path: Path) -> Path | None:
    """Return the Parquet or tar file that a path leads into, if it does."""
    suffixes = TAR_SUFFIXES + PARQUET_SUFFIXES
    if not any(part.lower().endswith(suffixes) for part in path.parts[:-1]):
        return None
    return next((p for p in path.parents if p.name.lower().endswith(suffixes) and is_file(p)), None)


def find_member(container: Path, path: Path) -> Member:
    """Return an image's place and key. The first call reads the whole container once."""
    reader, name = _reader_of(container, path)
    with _as_os_error():
        member = reader.members.get(name)
    if member is None:
        raise FileNotFoundError(path)
    return member


def read_member(container: Path, path: Path) -> bytes:
    """Return an image's bytes. That is quickest in the order of `Member.position`."""
    member = find_member(container, path)
    if member.size > MAX_IMAGE_BYTES:
        raise OSError(f"it has more than {MAX_IMAGE_BYTES / 1e9:g} GB")
    with _lock, _as_os_error():
        return _reader_of(container, path)[0].read(member)


def tar_files(path: Path) -> Iterator[tuple[str, tarfile.TarInfo, tarfile.TarFile]]:
    """Yield each regular file's name, header and archive, without keeping the headers."""
    with _open_tar(path) as file, tarfile.open(fileobj=file, mode="r:") as archive:
        while header := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            parts = [part for part in header.name.split("/") if part not in ("", ".")]
            if header.isreg() and parts and not any(part[0] == "." for part in parts):
                yield "/".join(parts), header, archive


def open_parquet(path: Path) -> Any:
    """Return the file, set to read a page at a time and not a whole row group."""
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _open_tar(path: Path) -> Any:
    return path.open("rb") if path.suffix.lower() == ".tar" else gzip.open(path)


class _Tar:
    def __init__(self, path: Path) -> None:
        self.path = path

    @functools.cached_property
    def members(self) -> dict[str, Member]:
        members = {}
        for name, header, archive in tar_files(self.path):
            file: Any = archive.extractfile(header)
            key = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            members[name] = Member(header.offset_data, header.size, key)
        return members

    def read(self, member: Member) -> bytes:
        cursor = _cursor(self)
        if "file" not in cursor:
            cursor["file"] = _open_tar(self.path)
        cursor["file"].seek(member.position)
        return bytes(cursor["file"].read(member.size))


class _ParquetColumn:
    def __init__(self, path: Path, column: str) -> None:
        self.path, self.column = path, column

    @functools.cached_property
    def members(self) -> dict[str, Member]:
        rows = self._rows(open_parquet(self.path), 0)
        return {str(row): Member(row, len(data), content_key(data)) for row, data in rows if data}

    def read(self, member: Member) -> bytes:
        cursor, row = _cursor(self), member.position
        if not cursor.get("row", row) < row < cursor.get("end", 0):
            file = open_parquet(self.path)
            ends = _group_ends(file)
            group = next(index for index, end in enumerate(ends) if row < end)
            cursor.update(rows=self._rows(file, group), end=ends[group])
        cursor["row"] = row
        return next(data for index, data in cursor["rows"] if index == row)

    def _rows(self, file: Any, first_group: int) -> Iterator[tuple[int, bytes]]:
        row = [0, *_group_ends(file)][first_group]
        for group in range(first_group, file.num_row_groups):
            for batch in file.iter_batches(_BATCH_ROWS, [group], [self.column], use_threads=False):
                for value in batch.column(0).to_pylist():
                    yield row, _bytes_in(value)
                    row += 1


def _group_ends(file: Any) -> list[int]:
    sizes = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
    return list(itertools.accumulate(sizes))


def _bytes_in(value: Any) -> bytes:
    """Return the image of a cell: bytes, Hugging Face's `{bytes, path}`, or a list of one."""
    if isinstance(value, list):
        value = value[0] if len(value) == 1 else None
    return (value.get("bytes") if isinstance(value, dict) else value) or b""


def _reader_of(container: Path, path: Path) -> tuple[_Tar | _ParquetColumn, str]:
    status, inner = container.stat(), path.relative_to(container)
    version = status.st_ino, status.st_size, status.st_ctime_ns
    if container.suffix.lower() in PARQUET_SUFFIXES:
        return _reader(container, inner.parent.as_posix(), version), inner.name
    return _reader(container, None, version), inner.as_posix()


@functools.cache
def _reader(container: Path, column: str | None, version: object) -> _Tar | _ParquetColumn:
    return _Tar(container) if column is None else _ParquetColumn(container, column)


@functools.lru_cache(maxsize=1)  # So that only one container is open, however many there are.
def _cursor(reader: object) -> dict[str, Any]:
    return {}


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tarfile, zlib and Arrow each have types of their own.
        _cursor.cache_clear()
        raise OSError(str(error) or repr(error)) from None
