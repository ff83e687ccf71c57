"""Parquet files, with the images inside as Hugging Face writes them, or with their names."""

from pathlib import Path
from typing import Any

from mtsm.datasets.formats.image_columns import choose_image_column
from mtsm.datasets.formats.json_files import require_depth
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import require_size
from mtsm.datasets.tables.table import is_caption_name
from mtsm.errors import DatasetError
from mtsm.images.containers import open_parquet

_BATCH_ROWS = 256


def read(path: Path, options: ReadOptions) -> tuple[str | None, list[dict[str, Any]]]:
    """Return the column that holds images, if one does, and each row without any bytes.

    In that column, a row has the name that the file gives its image, or None.
    """
    import pyarrow

    try:
        return _read(open_parquet(path), path, options)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise DatasetError(
            f"{path} is damaged, or is not a Parquet file ({error!s:.200})."
        ) from None


def _read(file: Any, path: Path, options: ReadOptions) -> tuple[str | None, list[dict[str, Any]]]:
    leaves = list(file.schema)
    require_depth(path, max((leaf.path.count(".") for leaf in leaves), default=0))
    binary = [
        x for x in leaves if x.physical_type == "BYTE_ARRAY" and x.logical_type.type == "NONE"
    ]
    names = [n for n in file.schema_arrow.names if any(_is_under(x.path, n) for x in binary)]
    column = choose_image_column(
        every := file.schema_arrow.names, names, options.image_column, path
    )
    binary = [x for x in binary if not (x.path != column and is_caption_name(x.path))]
    # Lists of numbers are embeddings or boxes, which can be far larger than the captions.
    wanted = [
        leaf.path
        for leaf in leaves
        if leaf not in binary
        and (leaf.physical_type in ("BYTE_ARRAY", "BOOLEAN") or not leaf.max_repetition_level)
    ]
    rows: list[dict[str, Any]] = []
    size = 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False):
        require_size(path, size := size + batch.nbytes + batch.num_rows)
        found = batch.to_pylist(maps_as_pydicts="lossy")
        rows += ({name: _decoded(row.get(name)) for name in every} for row in found)
    return column, [row | {column: _name_in(row.get(column))} if column else row for row in rows]


def _is_under(leaf: str, column: str) -> bool:
    return leaf == column or leaf.startswith(f"{column}.")


def _decoded(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value  # Text without its annotation.


def _name_in(value: Any) -> Any:
    if isinstance(value, list):
        return _name_in(value[0]) if len(value) == 1 else list(map(str, range(len(value))))
    return value.get("path") if isinstance(value, dict) else None
