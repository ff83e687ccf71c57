"""JSON objects as a table's rows: `metadata.jsonl`, a list of objects, or names to captions."""

import json
from pathlib import Path
from typing import Any

from mtsm.datasets.reading import int_if_integral
from mtsm.datasets.tables.table import Row, Table, is_image_name
from mtsm.errors import DatasetError

_MAX_KEYS = 256


def read(document: Any, path: Path) -> Table | None:
    """Return the table with a column for each key, if the document has such a shape."""
    if isinstance(document, dict) and document and all(map(is_image_name, document)):
        document = [
            (value if isinstance(value, dict) else {"caption": value}) | {"file_name": name}
            for name, value in document.items()
        ]
    elif isinstance(document, dict) and _has_columns(document):
        columns = [
            list(column.values() if isinstance(column, dict) else column)
            for column in document.values()
        ]
        document = [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    entries = [document] if isinstance(document, dict) else document  # A file of one line.
    if not isinstance(entries, list) or not any(isinstance(entry, dict) for entry in entries[:1]):
        return None
    keys: dict[str, None] = {}
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise DatasetError(f"{path}, entry {number} is not an object: {entry!r:.60}")
        keys |= dict.fromkeys(entry)
        if len(keys) > _MAX_KEYS:
            return None
    rows = [Row(n, [_text(entry.get(key)) for key in keys]) for n, entry in enumerate(entries, 1)]
    return Table(str(path), "entry", list(keys), rows)


def _has_columns(document: dict[str, Any]) -> bool:
    """Say whether the document is column-oriented, as pandas writes it."""
    shapes = {
        tuple(column)
        if isinstance(column, dict)
        else len(column)
        if isinstance(column, list)
        else None
        for column in document.values()
    }
    return len(shapes) == 1 and None not in shapes


def _text(value: Any) -> str:
    """Return a value as a CSV export would hold it. A nested object gives an empty cell."""
    if isinstance(value, list):
        texts = [item for item in value if isinstance(item, str)]
        return json.dumps(texts, ensure_ascii=False) if texts else ""
    is_missing = value is None or isinstance(value, dict) or value != value  # pandas writes NaN.
    return "" if is_missing else str(int_if_integral(value))
