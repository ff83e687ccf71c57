"""Captions as a CSV file in which no text is evaluated as a formula."""

import csv
from collections.abc import Iterable
from pathlib import Path

from mtsm.errors import ImageError
from mtsm.models.caption import Result
from mtsm.utils.files import atomic_path, printable

_FORMULA = (*"=+-@", *"＝＋－＠")


def write_csv(results: Iterable[tuple[str, Result]], out: Path) -> None:
    """Write `image`, `caption`, `score` and `error`: a row for each candidate, or each error."""
    # Excel reads UTF-8 only after a byte-order mark.
    with atomic_path(out) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["image", "caption", "score", "error"])
        for name, result in results:
            if isinstance(result, ImageError):
                writer.writerow([_as_text(name), "", "", _as_text(str(result))])
            else:
                for text, score in result.candidates:
                    writer.writerow([_as_text(name), _as_text(text), round(score, 3), ""])


def _as_text(text: str) -> str:
    """Escape text that starts like a formula, which a spreadsheet evaluates even in quotes."""
    is_formula = text.lstrip().startswith(_FORMULA) or text.startswith(("\t", "\r", "\n"))
    return printable(f"'{text}" if is_formula else text)
