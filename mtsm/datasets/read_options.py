"""The user's overrides for how a caption file is read."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from mtsm.errors import SettingsError

NO_COLUMN = "none"

_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """A column is given by its name or its 1-based number. Options left as None are detected.

    Attributes:
        image_column: The image's file name or path.
        caption_columns: One or more.
        split_column: Or "none", to have no such column.
        group_column: Images with the same value here stay in the same split. Or "none".
        separator: One character, or "tab".
        encoding: A name that Python knows, such as "cp1252".
        sheet: Of a workbook, or the key of a list in a JSON object.
        list_items: "captions" or "words": what the items of a list in a cell are.
        names_a_file: No option, but what `load_dataset` knows: whether a cell names an image.
    """

    image_column: str | int | None = None
    caption_columns: Sequence[str | int] = ()
    split_column: str | int | None = None
    group_column: str | int | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    list_items: str | None = None
    names_a_file: Callable[[str], bool] = lambda cell: False

    def __post_init__(self) -> None:
        if isinstance(self.caption_columns, str | int):
            object.__setattr__(self, "caption_columns", [self.caption_columns])
        if self.separator is not None:
            separator = _SEPARATORS.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or separator in '"\r\n':
                raise SettingsError(f"--separator is one character or `tab`, not {separator!r}.")
            object.__setattr__(self, "separator", separator)
        if self.list_items not in (None, "captions", "words"):
            raise SettingsError(f"--list-items is captions or words, not {self.list_items!r}.")
        try:
            "text".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise SettingsError(
                f"There is no encoding {self.encoding!r}. Give --encoding a name such as utf-8, "
                "cp1252 or shift_jis."
            ) from None

    @property
    def column_names(self) -> list[str]:
        """The columns that are given by name, and not by number."""
        columns = self.image_column, *self.caption_columns, self.split_column, self.group_column
        names = [str(column) for column in columns if column not in (None, NO_COLUMN)]
        return [name for name in names if not name.isdecimal()]

    @property
    def for_tables(self) -> list[str]:
        """The flags of the options that are set, and that apply only to tables."""
        return [flag(name) for name in self.given() if name != "encoding"]

    def given(self) -> dict[str, Any]:
        """Return the options that are set, as arguments for `load_dataset`."""
        return {name: x for name, x in vars(self).items() if x and name != "names_a_file"}


def flag(name: str) -> str:
    """Return an option's name on the command line."""
    return "--" + name.replace("columns", "column").replace("_", "-")
