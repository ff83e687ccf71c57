"""Whether a cell names an image that is there. That tells a table's columns apart."""

import functools
from collections.abc import Sequence
from pathlib import Path

from mtsm.datasets.images.names import base_name, folded, without_upload_prefix
from mtsm.datasets.images.numbers import number_in
from mtsm.datasets.tables.cells import names_in
from mtsm.datasets.tables.table import is_image_name
from mtsm.images.finding import IMAGE_SUFFIXES, walk_files
from mtsm.utils.files import is_file
from mtsm.utils.paths import unescaped_name


class KnownImages:
    """The images under some folders, which are listed only if a name is not found at once."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots

    def __call__(self, cell: str) -> bool:
        """Say whether it names one, by its path, stem, number, address or name as an upload."""
        return any(map(self._has, names_in(cell.strip())[:1]))

    def _has(self, name: str) -> bool:
        if is_image_name(name) and any(is_file(root / name) for root in self._roots):
            return True
        base = base_name(name.partition("?")[0] if "://" in name else name)
        spellings = base, unescaped_name(base), without_upload_prefix(base), number_in(base)
        return any(one and folded(one) in self._names for one in spellings)

    @functools.cached_property
    def _names(self) -> set[str]:
        files = (path for root in self._roots for path in walk_files(root))
        images = (path for path in files if path.suffix.lower() in IMAGE_SUFFIXES)
        names = (x for path in images for x in (path.name, path.stem, number_in(path.stem)))
        return set(map(folded, filter(None, names)))
