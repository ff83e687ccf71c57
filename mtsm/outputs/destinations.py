"""Checks that a page or a table never overwrites a file that mtsm did not write."""

import codecs
from pathlib import Path

from mtsm.errors import NoRoomError, SettingsError
from mtsm.utils.files import no_room_as_error, scratch_folder

# Near the start of each kind of file that mtsm writes.
PAGE_MARK = b'<meta name="generator" content="mtsm'
TABLE_MARK = codecs.BOM_UTF8 + b'"image","caption","score","error"'


def check_output(out: Path, mark: bytes) -> None:
    """Raise unless `out` can be written, and is new, empty or an earlier file of this kind."""
    try:
        is_free = not out.exists() or (out.is_file() and _is_empty_or_marked(out, mark))
        if is_free:
            with no_room_as_error(out), scratch_folder(out.parent):
                return
    except NoRoomError:
        raise
    except OSError as error:
        raise SettingsError(f"Cannot write {out} ({error}). Name another file.") from None
    remedy = ", or add to it with --skip-existing" if mark == TABLE_MARK else ""
    raise SettingsError(
        f"{out} is there already, and is not mtsm's to replace. Name another file{remedy}."
    )


def _is_empty_or_marked(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        start = file.read(256)
    return not start or mark in start
