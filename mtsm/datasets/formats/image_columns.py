"""Which column holds the images themselves, where masks and embeddings are binary too."""

from collections.abc import Sequence

from mtsm.datasets.tables.table import IMAGE_NAMES, best_named, is_caption_name
from mtsm.errors import DatasetError

_CONTENT_NAMES = (*IMAGE_NAMES, "jpe?g|png|webp|(image|img)?(bytes|data|content)")


def choose_image_column(
    names: Sequence[str], binary: Sequence[str], given: str | int | None, source: object
) -> str | None:
    """Return one of the `binary` columns, or None if another column names the image's file."""
    if given is not None:
        by_number = dict(zip(map(str, range(1, len(names) + 1)), names, strict=True))
        chosen = str(given) if given in names else by_number.get(str(given))
        return chosen if chosen in binary else None
    candidates = best_named(binary, _CONTENT_NAMES)
    if not candidates and not best_named(names, IMAGE_NAMES[1:2]):
        candidates = [name for name in binary if not is_caption_name(name)]
    if len(candidates) > 1:
        raise DatasetError(
            f"In {source}, {', '.join(map(repr, candidates))} could hold the image. Choose with "
            "--image-column."
        )
    return next(iter(candidates), None)
