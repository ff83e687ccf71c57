"""Downloading only some tensors of a checkpoint on the Hub, such as one of its two towers."""

import json
from collections.abc import Iterator
from pathlib import Path

import filelock
import huggingface_hub
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from mtsm.utils.files import atomic_path, clear_scratch
from mtsm.utils.progress import progress_bar

_LENGTH_BYTES = 8  # A safetensors file is its header's length, that JSON header, and the tensors.
_PARTIAL_CONTENT = 206


class NoRangesError(Exception):
    """The server sends only whole files."""


def fetch_tensors(name: str, revision: str, file_name: str, prefix: str) -> Path:
    """Return a safetensors file with the tensors whose names begin so, from the Hub's cache."""
    cache = huggingface_hub.constants.HF_ASSETS_CACHE
    folder = huggingface_hub.cached_assets_path("mtsm", name, revision, assets_dir=cache)
    if (path := folder / f"{prefix}safetensors").is_file():
        return path
    with filelock.FileLock(folder / ".lock"):  # A second process waits for the first one's work.
        if not path.is_file():
            clear_scratch(folder)
            with atomic_path(path) as scratch:
                url = huggingface_hub.hf_hub_url(name, file_name, revision=revision)
                _download(url, prefix, scratch)
    return path


def _download(url: str, prefix: str, path: Path) -> None:
    size = int.from_bytes(b"".join(_chunks(url, 0, _LENGTH_BYTES)), "little")
    tensors = json.loads(b"".join(_chunks(url, _LENGTH_BYTES, body := _LENGTH_BYTES + size)))
    wanted = {name: entry for name, entry in tensors.items() if name.startswith(prefix)}
    ranges: list[list[int]] = []
    total = 0
    for entry in sorted(wanted.values(), key=lambda entry: entry["data_offsets"]):
        start, end = entry["data_offsets"]
        if ranges and ranges[-1][1] == start:
            ranges[-1][1] = end
        else:
            ranges.append([start, end])
        entry["data_offsets"] = total, (total := total + end - start)
    header = json.dumps(wanted).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)  # So that the tensors are aligned.
    with path.open("wb") as file, progress_bar(total >> 20, "Downloading", "MiB", True) as bar:
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for start, end in ranges:
            for chunk in _chunks(url, body + start, body + end):
                file.write(chunk)
                bar.update(min(file.tell(), total) // 2**20 - bar.n)


def _chunks(url: str, start: int, end: int) -> Iterator[bytes]:
    headers = build_hf_headers() | {
        "Range": f"bytes={start}-{end - 1}",
        "Accept-Encoding": "identity",
    }
    timeout = huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
    session = huggingface_hub.get_session()
    with session.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=timeout
    ) as reply:
        reply.raise_for_status()
        if reply.status_code != _PARTIAL_CONTENT:
            raise NoRangesError
        for chunk in reply.iter_bytes():
            start += len(chunk)
            yield chunk
    if start != end:
        raise OSError("the download has another length than was asked for")
