"""Extraction as an Apache Beam pipeline, whose workers write straight into one store."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners import create_runner
from apache_beam.utils.shared import Shared

from mtsm.datasets.dataset import Example
from mtsm.errors import SettingsError, StoreError
from mtsm.features.filling import Chunk, ShardWriter
from mtsm.features.store import FeatureStore
from mtsm.settings.groups import FeatureSettings
from mtsm.utils.files import scratch_folder, write_text
from mtsm.vision.region_extractor import RegionExtractor

logger = logging.getLogger(__name__)


def parse_options(arguments: Sequence[str]) -> PipelineOptions:
    """Return Beam's options, if they name a runner that exists."""
    try:
        options = PipelineOptions(list(arguments))
        standard = options.view_as(StandardOptions)
        # DirectRunner downloads Prism if it can, and that ignores --direct_num_workers.
        if (standard.runner or "direct").lower().removesuffix("runner") == "direct":
            standard.runner = "FnApiRunner"
        create_runner(standard.runner)
        options.get_all_options()
    except (ValueError, ImportError, SystemExit) as error:
        raise SettingsError(f"Beam cannot use these options: {error}") from None
    return options


def run_pipeline(chunks: list[Chunk], store: FeatureStore, options: PipelineOptions) -> None:
    """Extract the chunks on the runner's workers, and wait for them."""
    try:
        # The list goes by file: in the job's graph, a large one outgrows a remote runner's limit.
        with scratch_folder(store.path.absolute()) as folder:
            write_chunks(chunks, folder / "chunks.jsonl")
            with beam.Pipeline(options=options) as pipeline:
                add_extraction(pipeline, folder / "chunks.jsonl", store)
    except Exception as error:  # Each runner wraps a worker's error in a type of its own.
        cause = str(error).strip().rpartition("\n")[2]
        raise StoreError(
            f"The pipeline failed: {cause}\nIts output is kept, so the same command resumes it."
        ) from error


def write_chunks(chunks: list[Chunk], path: Path) -> None:
    """Write a line for each chunk that has images: their paths, by key."""
    paths = ({key: str(one.path.absolute()) for key, one in chunk.items()} for chunk in chunks)
    write_text(path, "".join(json.dumps(chunk) + "\n" for chunk in paths if chunk))


def add_extraction(pipeline: beam.Pipeline, chunks: Path, store: FeatureStore) -> None:
    """Add the steps that read the file of chunks, spread them over the workers and extract them."""
    lines = pipeline | beam.Create([str(chunks)]) | beam.FlatMap(_read_lines) | beam.Reshuffle()
    lines | beam.ParDo(Extract(store.path.absolute(), store.settings))


def _read_lines(path: str) -> list[str]:
    _require_mounted(Path(path).parents[1])
    return Path(path).read_text(encoding="utf-8").splitlines()


def _require_mounted(store: Path) -> None:
    if not store.is_dir():
        raise StoreError(f"A worker cannot see {store}. Mount it on all, at that path.")


@dataclasses.dataclass
class _Worker:
    """What the threads of one worker process share."""

    extractor: RegionExtractor
    store: FeatureStore


class Extract(beam.DoFn):
    """Extracts chunks of images, and flushes their regions to the store when its bundle ends.

    A bundle that is retried writes its images a second time, which a store allows.
    """

    def __init__(self, path: Path, settings: FeatureSettings) -> None:
        self.path, self.settings, self.shared = path, settings, Shared()

    def setup(self) -> None:
        self.worker = self.shared.acquire(self._load)

    def start_bundle(self) -> None:
        self.writer = ShardWriter(self.worker.store)

    def process(self, line: str, *args: Any, **kwargs: Any) -> None:
        paths = json.loads(line).items()
        chunk = {key: Example(path, path, None, (), Path(path)) for key, path in paths}
        self.writer.extract([chunk], self.worker.extractor)

    def finish_bundle(self) -> None:
        self.writer.flush()

    def _load(self) -> _Worker:
        _require_mounted(self.path)
        logger.info("Loading the networks.")
        extractor = RegionExtractor(self.settings)
        extractor.graph  # noqa: B018 (Trace now, before two threads race to do it.)
        store = FeatureStore(self.path, self.settings)
        store.use_source(extractor.source_digest())
        return _Worker(extractor, store)
