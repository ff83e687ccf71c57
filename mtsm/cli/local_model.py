"""What `mtsm caption` captions with when it has no server: runs, or a LiteRT folder."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.errors import ImageError
from mtsm.images.loading import load_image, size_in_memory
from mtsm.models.caption import Caption, Result
from mtsm.models.image_captioner import BaseCaptioner, caption_regions, check_request
from mtsm.models.reranking import Reranker
from mtsm.serving.litert.manifest import Manifest, find_folder
from mtsm.utils.collector import collector_paused
from mtsm.utils.files import PathLike
from mtsm.utils.iteration import chunked, prefetched

_BATCH_SIZE = 16
_MAX_EAGER_IMAGES = 3  # For more images, tracing the graphs saves more time than it takes.


class LocalModel:
    """Reads the settings at once, and the networks when the first good image needs them.

    TensorFlow takes seconds to load, so a bad image or option is reported without loading it.
    """

    def __init__(self, runs: Sequence[PathLike], precision: str | None) -> None:
        self._runs, self._precision = runs, precision
        self._captioner: BaseCaptioner | None = None
        folders = [mtsm.RunFolder.find(run) for run in runs]
        self._litert = next(filter(None, (find_folder(one.path) for one in folders)), None)
        if self._litert:
            self.settings = self._exported_settings(self._litert)
        else:
            self.settings, *_ = [folder.read_settings() for folder in folders]

    def caption_each(
        self,
        changes: dict[str, Any],
        prefix: str | None,
        for_gallery: bool,
        rerank: bool,
        names: Iterable[str],
    ) -> Iterator[Result]:
        """Yield each file's caption or error. The next files are decoded meanwhile."""
        first = list(itertools.islice(names := iter(names), _MAX_EAGER_IMAGES + 1))
        arrays = map(self._read, itertools.chain(first, names))
        batches, are_few = (
            chunked(arrays, _BATCH_SIZE, size_in_memory),
            len(first) <= _MAX_EAGER_IMAGES,
        )
        # One of a few may be a pipe, and Ctrl-C cannot stop a thread that waits on it.
        for batch in batches if are_few else prefetched(batches):
            captions: Iterator[Caption] = iter(())
            if images := [image for image in batch if not isinstance(image, ImageError)]:
                captioner = self._captioner = self._captioner or self._load(changes)
                is_eager = are_few and self._suits_eager(captioner)
                with _eagerly() if is_eager else contextlib.nullcontext():
                    captions = iter(_caption(captioner, images, for_gallery, prefix, rerank))
            yield from (one if isinstance(one, ImageError) else next(captions) for one in batch)

    def _exported_settings(self, folder: Path) -> "mtsm.Settings":
        if len(self._runs) > 1:
            raise click.UsageError(f"{folder} is a LiteRT folder, and an ensemble takes runs.")
        settings = Manifest.read(folder).settings
        if self._precision not in (None, "auto", settings.features.precision):
            raise click.UsageError(
                f"{folder} was exported in {settings.features.precision}. Export it again, or "
                "leave out --precision."
            )
        return settings

    def _read(self, name: str) -> Any:
        try:
            return load_image(name, self.settings.features.decoded_side)
        except ImageError as error:
            return error

    @collector_paused()
    def _load(self, changes: dict[str, Any]) -> BaseCaptioner:
        if not self._litert:
            return options.load_runs(self._runs, changes, self._precision)
        captioner = mtsm.load_litert(self._litert)
        captioner.model.decoding = self.settings.override(changes).decode
        return captioner

    def _suits_eager(self, captioner: BaseCaptioner) -> bool:
        # In 16 bits, a graph's fused ops would round differently.
        is_float32 = captioner.extractor.settings.precision == "float32"
        # A prompt may ask for hundreds of tokens, which are slow without a graph.
        return not self._litert and is_float32 and captioner.searcher.decoding.prompt is None


def _caption(
    captioner: BaseCaptioner, images: list[Any], for_gallery: bool, prefix: str | None, rerank: bool
) -> list[Caption]:
    match = mtsm.match if rerank else None
    if for_gallery:  # Only a gallery needs the previews that `caption` makes.
        return captioner.caption(images, attention=True, prefix=prefix, rerank=match)
    check_request(captioner.searcher, prefix, match)
    regions, reranker = captioner.extractor.extract(images), match and Reranker(match, images)
    return caption_regions(captioner.searcher, regions, prefix=prefix, reranker=reranker)


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    import tensorflow as tf

    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        with collector_paused():
            yield
    finally:
        tf.config.run_functions_eagerly(was_eager)
