"""Checks, before any work, that an output can be written and is no other kind of file."""

import re
from collections.abc import Callable
from pathlib import Path

from mtsm.errors import NoRoomError, SettingsError
from mtsm.utils.files import is_read_only, no_room_as_error, scratch_folder

# mtsm's pages go by their titles. A report has any other.
REPORT, GALLERY, REVIEW = "", "Captions", "Review captions"

_PAGE = re.compile(rb'<meta name="generator" content="mtsm.*?<title>([^<]*)', re.DOTALL)


def check_output(out: Path, is_own_kind: Callable[[Path], bool] = lambda _: True) -> None:
    """Raise unless `out` can be written, and is new, empty or an earlier file of this kind."""
    try:
        if out.exists() and not (out.is_file() and (not out.stat().st_size or is_own_kind(out))):
            raise SettingsError(
                f"{out} is there already, and is not mtsm's to replace. Name another file."
            )
        if is_read_only(out):
            raise SettingsError(f"{out} is read-only. Allow writing, or name another file.")
        with no_room_as_error(out), scratch_folder(out.resolve().parent):
            return
    except NoRoomError:
        raise
    except OSError as error:
        raise SettingsError(f"Cannot write {out} ({error}). Name another file.") from None


def check_page(out: Path, *titles: str) -> None:
    """As `check_output`, for a page that may take the place of one with any of these titles."""

    def has_title(path: Path) -> bool:
        with path.open("rb") as file:
            found = _PAGE.search(file.read(1024))
        title = found and found[1].decode(errors="replace")
        return title is not None and (title if title in (GALLERY, REVIEW) else REPORT) in titles

    check_output(out, has_title)
