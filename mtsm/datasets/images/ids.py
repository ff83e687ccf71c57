"""Match predictions to reference images, whether the ids are numbers, strings or file names."""

import collections
from collections.abc import Iterable, Iterator, Mapping

from mtsm.datasets.dataset import ImageId
from mtsm.datasets.images.names import folded, without_image_suffix
from mtsm.datasets.images.numbers import number_in
from mtsm.datasets.tables.table import is_image_name
from mtsm.errors import DatasetError


def match_ids(
    predicted: Iterable[ImageId], known: Iterable[ImageId], names: Mapping[ImageId, str]
) -> dict[ImageId, ImageId]:
    """Map predicted ids to known ids, where they match. `names` has the known ids' file names."""
    known, predicted = dict.fromkeys(known), list(predicted)
    matched = {image_id: image_id for image_id in predicted if image_id in known}
    if len(matched) < len(predicted):
        by_text = {str(image_id): image_id for image_id in known}
        folders = {folder for key in known for folder in _parts(names.get(key, key))[-2:-1]}
        ids_by_form = collections.defaultdict(set)
        for image_id in known:
            for form in *_forms(image_id), *_forms(names.get(image_id, image_id)):
                ids_by_form[form].add(image_id)
        for image_id in (key for key in predicted if key not in matched):
            candidates = next(
                (ids_by_form[form] for form in _forms(image_id) if form in ids_by_form), set()
            )
            if str(image_id) in by_text:
                candidates = {by_text[str(image_id)]}
            candidates = {key for key in candidates if _same_file(image_id, names.get(key, key))}
            # `train/1.jpg` is not `test/1.jpg`, but a folder that no reference has is ignored.
            if len(candidates) > 1 or folders.intersection(_parts(image_id)[-2:-1]):
                candidates = {
                    key for key in candidates if _same_folders(image_id, names.get(key, key))
                }
            if len(candidates) > 1:
                first, second = sorted(candidates, key=str)[:2]
                raise DatasetError(
                    f"The prediction for {image_id!r} could be for {first!r} or {second!r}. "
                    "Give it the id that the references have."
                )
            if candidates:
                matched[image_id] = candidates.pop()
    seen: dict[ImageId, ImageId] = {}
    for image_id, match in matched.items():
        if (other := seen.setdefault(match, image_id)) != image_id:
            raise DatasetError(
                f"{other!r} and {image_id!r} are two captions for one image. Keep one."
            )
    return matched


def _parts(image_id: ImageId) -> list[str]:
    text = folded(str(image_id)).strip().replace("\\", "/")
    return [part for part in text.split("/") if part != "."] or [""]


def _forms(image_id: ImageId) -> Iterator[str]:
    """Yield the ways to write an id, the most exact first."""
    parts = _parts(image_id)
    yield from ("/".join(parts[start:]) for start in range(len(parts)))
    stem = without_image_suffix(parts[-1])
    yield stem
    if number := number_in(stem):
        yield number


def _same_file(first: ImageId, second: ImageId) -> bool:
    """Say whether both can name one file. `5.jpg` is not `dog.jpg`, even if its id is 5."""
    are_files = all(is_image_name(str(image_id)) for image_id in (first, second))
    return not are_files or list(_forms(first))[-1] == list(_forms(second))[-1]


def _same_folders(first: ImageId, second: ImageId) -> bool:
    folders = zip(_parts(first)[-2::-1], _parts(second)[-2::-1], strict=False)
    return all(left == right for left, right in folders)
