"""Parquet files, with the images inside as Hugging Face writes them, or with their names."""

from pathlib import Path
from typing import Any

from mtsm.datasets.json_files import require_depth
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import require_size
from mtsm.datasets.tables.table import IMAGE_NAMES, best_named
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
    column = _image_column(names, path, options)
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
        rows += batch.to_pylist(maps_as_pydicts="lossy")
    return column, [row | {column: _name_in(row.get(column))} if column else row for row in rows]


def _is_under(leaf: str, column: str) -> bool:
    return leaf == column or leaf.startswith(f"{column}.")


def _image_column(names: list[str], path: Path, options: ReadOptions) -> str | None:
    if options.image_column in names:
        return str(options.image_column)
    if len(names) > 1 and len(names := best_named(names, IMAGE_NAMES) or names) > 1:
        raise DatasetError(
            f"In {path}, {', '.join(map(repr, names))} could hold the image. Choose with "
            "--image-column."
        )
    return next(iter(names), None)


def _name_in(value: Any) -> Any:
    if isinstance(value, list):
        return _name_in(value[0]) if len(value) == 1 else list(map(str, range(len(value))))
    return value.get("path") if isinstance(value, dict) else None
