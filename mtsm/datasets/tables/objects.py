"""JSON objects as a table's rows: `metadata.jsonl`, a list of objects, or names to captions."""

import itertools
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mtsm.datasets.formats.json_files import each_pair
from mtsm.datasets.formats.unusable_captions import warn_of_flagged
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import int_if_integral
from mtsm.datasets.splits.assignment import canonical_split
from mtsm.datasets.tables.chats import read_chat
from mtsm.datasets.tables.language import is_mostly
from mtsm.datasets.tables.nested import Flattener, is_nested
from mtsm.datasets.tables.table import (
    ANSWER_NAMES,
    CAPTION_NAMES,
    IMAGE_NAMES,
    SAMPLE_ROWS,
    Row,
    Table,
    best_named,
    is_image_name,
)
from mtsm.errors import DatasetError

_MAX_KEYS = 256
_SURE_CAPTION_NAMES = CAPTION_NAMES[:-1]

Entry = dict[str, Any]

logger = logging.getLogger(__name__)


def read(document: Any, path: Path, options: ReadOptions) -> Table | None:
    """Return the table with a column for each key, if the document has such a shape."""
    if isinstance(document, dict) and document and _is_by_image(document, options):
        document = [
            (value if isinstance(value, dict) else {"caption": value}) | {"file_name": name}
            for name, value in each_pair(document)
        ]
    elif isinstance(document, dict) and _is_wrapper(document):
        return None
    elif isinstance(document, dict) and _has_columns(document):
        columns = [
            list(column.values() if isinstance(column, dict) else column)
            for column in document.values()
        ]
        document = [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    entries = [document] if isinstance(document, dict) else document  # A file of one line.
    if isinstance(entries, list) and any(map(read_chat, entries[:1])):
        entries = [{"messages": messages} for messages in entries]
    if not isinstance(entries, list) or not any(isinstance(entry, dict) for entry in entries[:1]):
        return None
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise DatasetError(f"{path}, entry {number} is not an object: {entry!r:.60}")
    return as_table(entries, str(path), options)


def wrapped_tables(document: Any, path: Path, options: ReadOptions) -> dict[str, Table]:
    """Return the tables that an object holds under its keys, as in `{"annotations": [...]}`."""
    tables, names = {}, CAPTION_NAMES + ANSWER_NAMES
    for key, value in document.items() if isinstance(document, dict) else ():
        if isinstance(value, list) and is_nested(value[:1]) and options.sheet in (None, key):
            table = read(value, path, options)
            # Such files list other things too, such as licences, which must not pass for captions.
            is_wanted = options.caption_columns or canonical_split(key)
            if table and (is_wanted or best_named(table.header or (), names)):
                tables[key] = table._replace(source=f"{path}, {key!r}")
    return tables


def as_table(entries: list[Entry], source: str, options: ReadOptions) -> Table | None:
    """Return a row for each object, or None if they have too many different keys."""
    keys: dict[str, None] = {}
    texts = []
    for entry in _flattened(entries, source, options):
        keys |= dict.fromkeys(entry)
        if len(keys) > _MAX_KEYS:
            return None
        texts.append(entry)
    rows = [Row(n, [_text(entry.get(key)) for key in keys]) for n, entry in enumerate(texts, 1)]
    is_chat = any(read_chat(value) for entry in entries[:1] for value in entry.values())
    return Table(source, "entry", list(keys), rows, is_chat=is_chat)


def _flattened(entries: list[Entry], source: str, options: ReadOptions) -> Iterable[Entry]:
    """Open the nested values, unless the plain keys already name the images and the captions."""
    sample = [pair for entry in entries[:SAMPLE_ROWS] for pair in entry.items()]
    plain = {key for key, value in sample if not is_nested(value) and _is_text(value)}
    has_images = best_named(plain, IMAGE_NAMES) or any(
        isinstance(value, str) and is_image_name(value) for _, value in sample
    )
    has_captions = best_named(plain, _SURE_CAPTION_NAMES)
    has_plain_captions = best_named(plain, CAPTION_NAMES[:1])
    has_sentences = any(isinstance(x, str) and " " in x and not is_image_name(x) for _, x in sample)

    def opens(key: str, value: Any) -> bool:
        if wanted or not has_images or best_named([key], CAPTION_NAMES[:1]):
            return True
        first = value if isinstance(value, dict) else next(x for x in value if isinstance(x, dict))
        return not has_captions and bool(not has_sentences or best_named(first, CAPTION_NAMES[:1]))

    wanted = {
        part for name in options.column_names if name not in plain for part in name.split(".")
    }
    flagged, long_chats = [], []
    for number, entry in enumerate(entries, 1):
        flat: Entry = {}
        nested = Flattener()
        for key, value in nested.without_flagged(entry).items():
            if chat := read_chat(value):
                if chat.images and not has_images:
                    flat["image"] = chat.images
                if wanted or not has_plain_captions:
                    flat[f"{key}.caption"] = chat.answers[0]
                    if len(chat.answers) > 1:
                        long_chats.append(number)
            elif not is_nested(value):
                flat[key] = value
            elif opens(key, value):
                nested.add(key, value)
        flagged += [f"{source}, entry {number}"] * nested.flagged
        yield flat | {name: _one_or_all(values) for name, values in nested.columns.items()}
    warn_of_flagged(flagged)
    if long_chats:
        logger.warning(
            "Conversations with several answers, of which the first is the caption: %d, from %s, "
            "entry %d.",
            *(len(long_chats), source, long_chats[0]),
        )


def _is_text(value: Any) -> bool:
    return isinstance(value, str | list | tuple) and any(map(str.isalpha, _text(value)))


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _is_by_image(document: dict[str, Any], options: ReadOptions) -> bool:
    """Say whether its keys are images' names, or mostly the stems of images that are there."""
    keys = list(itertools.islice(document, SAMPLE_ROWS))
    return all(map(is_image_name, document)) or is_mostly(options.names_a_file, keys)


def _is_wrapper(document: dict[str, Any]) -> bool:
    """Say whether it holds lists of entries, and is neither an entry nor a table's columns."""
    lists = [x for x in document.values() if isinstance(x, list) and is_nested(x[:1])]
    plain = {key: x for key, x in document.items() if not is_nested(x) and x != []}
    firsts = (x[0] if isinstance(x, list) else x for x in plain.values())
    single = [key for key, x in plain.items() if not isinstance(x, list)]
    is_named = best_named(plain, IMAGE_NAMES[:2]) or best_named(
        single, ["(image|img|photo)(id|url)"]
    )
    names_an_image = is_named or any(map(is_image_name, map(str, firsts)))
    return not names_an_image and any(not read_chat(entries) for entries in lists)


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
    """Return a value as a CSV export would hold it."""
    if isinstance(value, list | tuple):
        texts = _texts(value)
        if len(texts) == 1 and isinstance(texts[0], str) and is_image_name(texts[0]):
            return texts[0]
        return json.dumps(texts, ensure_ascii=False) if texts else ""
    is_missing = value is None or value != value  # pandas writes NaN.
    return "" if is_missing else str(int_if_integral(value))


def _texts(items: Iterable[Any]) -> list[Any]:
    """Return the text in nested lists, without their other values."""
    kept = (_texts(item) if isinstance(item, list) else item for item in items)
    return [item for item in kept if item and isinstance(item, str | list)]
