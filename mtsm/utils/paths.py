"""Naming one file from another's folder, so that both can move and tell nothing of the machine."""

import os
import re
import urllib.parse
from pathlib import Path

from mtsm.utils.files import PathLike, is_file

# What a cell of text cannot hold: a name's invalid bytes, controls, and spaces at its ends.
_UNWRITABLE = re.compile("[\udc80-\udcff\x00-\x1f]|^\\s|\\s$")


def relative_path(path: PathLike, folder: Path) -> str:
    """Return the shortest way to `path` from a folder that has no link in its own path."""
    given = Path(path).absolute()
    real = given.parent.resolve() / given.name
    name, as_typed = os.path.relpath(real, folder), os.path.relpath(given, folder)
    is_same = (folder / as_typed).parent.resolve() == real.parent
    return as_typed if is_same and as_typed.count("../") <= name.count("../") else name


def shareable_path(path: PathLike, folder: Path) -> str:
    """As `relative_path`, but with `~` for a home folder that the way would name."""
    home, name = Path.home().resolve(), relative_path(path, folder)
    target = Path(os.path.normpath(folder / name))
    if target.is_relative_to(home) and not folder.is_relative_to(home):
        return f"~/{target.relative_to(home)}"
    return name


def path_from(folder: Path, name: PathLike) -> Path:
    """Undo `shareable_path`."""
    return Path.home() / name[2:] if isinstance(name, str) and name[:2] == "~/" else folder / name


def escaped_name(name: str) -> str:
    """Return a file's name as text, with `%E9` and the like for what text cannot hold."""
    return _UNWRITABLE.sub(lambda x: urllib.parse.quote(os.fsencode(x[0])), name)


def unescaped_name(name: str) -> str:
    """Undo `escaped_name`, or an address's escapes."""
    return urllib.parse.unquote(name, errors="surrogateescape")


def file_named(written: str, folder: Path) -> Path:
    """Return the file that a table or a page in the folder means, with or without escapes."""
    path, unescaped = (path_from(folder, name) for name in (written, unescaped_name(written)))
    return unescaped if "%" in written and not is_file(path) and is_file(unescaped) else path
