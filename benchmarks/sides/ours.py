"""mtsm's side of the benchmark, through the public interface that every release has."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mtsm  # First, since it chooses TensorFlow's defaults.

# isort: split
import keras
import numpy as np
import tensorflow as tf

from sides import workload
from sides.workload import Batch, Clock


class Side:
    """Each row's method times each of its inputs."""

    def __init__(self, precision: str, threads: int, preset: str = "mtsm") -> None:
        if threads:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
        self.precision, self.preset = precision, preset
        self.dtype = "float32" if precision == "int8" else precision
        vocabulary = mtsm.Vocabulary(f"word{index}" for index in range(workload.WORDS))
        self.model = mtsm.Captioner.from_preset(preset, vocabulary, dtype=self.dtype)
        self.model.compile(optimizer=keras.optimizers.Adam(1e-5))
        self.model.decoding = self.model.decoding_with(
            min_length=workload.LENGTH, max_length=workload.LENGTH
        )

    def cross_entropy(self, batches: list[Batch], clock: Clock) -> None:
        spec = self.model.region_specs() | {"token_ids": tf.TensorSpec([None] * 3, tf.int32)}
        data = tf.data.Dataset.from_generator(lambda: iter(batches), output_signature=spec)
        timer = keras.callbacks.LambdaCallback(
            on_train_batch_begin=clock.start, on_train_batch_end=clock.stop
        )
        steps = len(batches)
        self.model.fit(data, steps_per_epoch=steps, callbacks=[timer], shuffle=False, verbose=0)

    def beam_search(self, batches: list[Batch], clock: Clock) -> None:
        extractor = mtsm.RegionExtractor.from_preset(self.preset, precision=self.dtype)
        runtime: Any = (captioner := mtsm.ImageCaptioner(extractor, self.model)).runtime
        if self.precision == "int8":  # Only a run is converted, and the decoder alone is timed.
            with tempfile.TemporaryDirectory() as folder:
                captioner.extractor = mtsm.RegionExtractor.from_preset(
                    self.preset, boxes=False, grid=1
                )
                mtsm.save(captioner, folder)
                runtime = mtsm.load(folder, precision="int8").runtime
        names, beams = (
            ("features", "boxes", "region_mask"),
            runtime.request(beam_size=workload.BEAMS),
        )
        regions = [{name: batch[name] for name in names} for batch in batches]
        clock.each(lambda inputs: np.asarray(runtime.search(inputs, beams)[0]), regions)

    def scst(self, batches: list[Batch], clock: Clock) -> None:
        with tempfile.TemporaryDirectory() as folder:
            dataset, store = self._stored(batches, Path(folder))
            trainer = mtsm.SelfCriticalTrainer(self.model, dataset, store, samples=workload.SAMPLES)
            steps = np.arange(len(dataset)).reshape(len(batches), -1).tolist()
            clock.each(lambda images: trainer.train_step(images, (images[0], 0)), steps)

    def regions(self, groups: Sequence[list[Path]], clock: Clock) -> None:
        extractor = mtsm.RegionExtractor.from_preset(self.preset, precision=self.precision)
        clock.each(extractor.extract, groups)

    def captions(self, runs: Sequence[tuple[str, list[Path]]], clock: Clock) -> None:
        captioner = mtsm.load(runs[0][0], precision=self.precision)
        clock.each(captioner.caption, [paths for _, paths in runs])

    def matmul(self, runs: range, clock: Clock) -> None:
        matrix = tf.random.normal([workload.MATRIX_SIZE] * 2, dtype=self.model.compute_dtype)
        clock.each(lambda _: matrix @ matrix, runs)

    def _stored(self, batches: list[Batch], folder: Path) -> tuple[mtsm.Dataset, mtsm.FeatureStore]:
        imported = mtsm.Settings().override({"features.imported": "generated"})
        store = mtsm.FeatureStore(folder, imported.features)
        examples: list[mtsm.Example] = []
        regions = {}
        for batch in batches:
            for features, boxes, mask, token_ids in zip(*batch.values(), strict=True):
                name, count = str(len(examples)), mask.sum()
                captions = tuple(map(self.model.vocabulary.decode, token_ids))
                examples.append(mtsm.Example(name, name, "train", captions, Path(name)))
                regions[name] = mtsm.Regions(
                    boxes[mask], [""] * count, np.ones(count), features[mask]
                )
        store.add(regions)
        return mtsm.Dataset(tuple(examples), "table", folder), store
