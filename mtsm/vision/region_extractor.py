"""Images to regions: DETR's boxes or grid cells, each described by a backbone."""

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mtsm.errors import ImageError, SettingsError
from mtsm.images.loading import ImageSource, as_sources
from mtsm.settings.groups import FeatureSettings
from mtsm.settings.presets import get_preset
from mtsm.settings.seams import BACKBONES, INT8_EXTRACTOR, SHIPPED, SHIPPED_RUN, resolve
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.backbone import load_backbone
from mtsm.vision.batching import extract_in_batches
from mtsm.vision.changed_weights import ChangedWeights
from mtsm.vision.detr_weights import load_detr
from mtsm.vision.layout import (
    GRID_CELL_ID,
    WHOLE_IMAGE_ID,
    count_slots,
    regions_without_boxes,
    select_regions,
)
from mtsm.vision.padding import Extent, padded_sides, round_up
from mtsm.vision.pooling import pool_boxes
from mtsm.vision.preprocessing import crop_pixels, detector_pixels, pad_sides, square_images
from mtsm.vision.regions import GRID_CELL, WHOLE_IMAGE, Extractor, Regions
from mtsm.vision.top_blocks import require_tunable, token_layout
from mtsm.vision.weights_digest import Weights, digest, source_hash

_CROP_COUNTS = [0, 1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]

logger = logging.getLogger(__name__)


@keras.saving.register_keras_serializable(package="mtsm")
class RegionExtractor(keras.layers.Layer):
    """A backbone and, if boxes are wanted, a detector. Weights are fetched when needed.

    As a layer it takes uint8 images of one size, (images, height, width, 3), and returns `boxes`,
    `labels` (class ids), `probabilities` and `features`, padded with zeros, with `num_regions` and
    `region_mask`. A `Captioner` takes that dictionary as it is.

    Args:
        settings: The `features` group of settings.
        changed_weights: What an earlier extractor's `changed_weights` returned.
        trainable: Whether Keras trains the networks, as a part of a model of yours.

    Example:

    ```python
    extractor = mtsm.RegionExtractor.from_preset("mtsm-small", threshold=0.9)
    extractor.extract(["dog.jpg"])[0].labels[0]  # 'whole image'
    ```
    """

    def __init__(
        self,
        settings: FeatureSettings | Mapping[str, Any],
        *,
        changed_weights: Weights | None = None,
        trainable: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(trainable=trainable, **kwargs)
        self._changes = ChangedWeights(changed_weights or {})
        self.settings = settings = FeatureSettings.model_validate(settings)
        self._detector_files = Pretrained(settings.detector, settings.detector_revision)
        self._backbone_files = Pretrained(settings.backbone, settings.backbone_revision)

    @classmethod
    def from_preset(
        cls, name: str, *, trainable: bool = False, **changes: Any
    ) -> "RegionExtractor":
        """Return the extractor of a preset or a shipped model.

        Args:
            name: A preset, or "paper", "pretrained" or "general".
            trainable: As for the class.
            **changes: To the `features` settings.
        """
        settings = (
            resolve(SHIPPED_RUN)(name).read_settings() if name in SHIPPED else get_preset(name)
        )
        return cls(settings.override_group("features", changes).features, trainable=trainable)

    def build(self, input_shape: Any = None) -> None:
        if self.built:  # Loading the networks again would lose what has been changed in them.
            return
        if self.settings.imported:
            raise ImageError(
                f"This model was trained on imported features ({self.settings.imported!r}), and "
                "mtsm lacks the network that made them, so it cannot take raw images. Import "
                "their features, and use `mtsm evaluate --features`; or train on images."
            )
        networks, precision = {}, self.settings.precision
        if precision == "int8" and self.trainable:
            raise SettingsError("An extractor in int8 has no gradients. Train in float32.")
        if precision == "int8" and (reason := self.settings.litert_obstacle):
            logger.warning("The extractor runs in float32, and not in int8: %s.", reason)
        precision = "float32" if precision == "int8" else precision  # As a layer, it is in Keras.
        if self.settings.boxes:
            self.detector = networks["detector"] = load_detr(self._detector_files, precision)
        self.backbone = networks["backbone"] = load_backbone(self._backbone_files, precision)
        self._check_sizes()
        if schedule := self.settings.merging_schedule:
            self.backbone.use_token_merging(schedule)
        if self.settings.trained_layers:
            require_tunable(self.settings, self.backbone)
        for network in networks.values():
            network.trainable = self.trainable
        self._changes.watch(networks)

    def call(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        if self.settings.boxes:
            regions = self.detect(*self.detector_input(images))
        else:
            regions = regions_without_boxes(tf.shape(images)[0], self._layout)
        features = self.region_features(images, regions)
        return regions | {"features": features, "region_mask": _region_mask(regions)}

    def detector_input(self, images: tf.Tensor) -> tuple[tf.Tensor, Extent]:
        """Return the images resized and padded for `detect`, and their extent without padding."""
        sizes = self.settings.detector_size, self.settings.detector_max_size
        pixels = self.detector.backbone.normalize(detector_pixels(images, *sizes))
        return pad_sides(pixels, padded_sides(*sizes)), Extent.of(pixels)

    def detect(self, padded: tf.Tensor, extent: Extent) -> dict[str, tf.Tensor]:
        """Return what `call` does, without `features` and `region_mask`."""
        return select_regions(**self.detector(padded, extent=extent), settings=self.settings)

    def region_features(self, images: tf.Tensor, regions: dict[str, tf.Tensor]) -> tf.Tensor:
        """Return the `features` of these regions."""
        settings = self.settings
        if settings.trained_layers:  # The model has the top blocks, and pools their output.
            pixels = self.backbone.normalize(self.square(images))
            return self.backbone.frozen_blocks(pixels, settings.trained_layers)
        boxes, labels = regions["boxes"], regions["labels"]
        is_real = _region_mask(regions)
        is_box = is_real & (labels >= 0)
        has_crops = settings.boxes and settings.box_features == "crops"
        if has_crops and not settings.grid:  # The whole image gets a pass only if it is a region.
            features = self._from_crops(images, boxes, is_real & ~is_box, settings.image_size)
        else:
            is_pooled = is_real & ~is_box if has_crops else is_real
            features = tf.where(is_pooled[..., None], self._from_one_pass(images, regions), 0.0)
        if has_crops:
            features += self._from_crops(images, boxes, is_box, settings.crop_size)
        return features

    def square(self, images: Any) -> tf.Tensor:
        """Return whole images at the size that the backbone sees them."""
        return square_images(images, self.square_side, self.settings.resize)

    def extract(self, images: ImageSource | Iterable[ImageSource]) -> list[Regions]:
        """Return the regions of each path, encoded image, PIL image or array, in order."""
        if self.settings.precision == "int8" and not self.settings.litert_obstacle:
            return self._in_int8().extract(as_sources(images))
        return extract_in_batches(self, images)

    def changed_weights(self) -> dict[str, np.ndarray]:
        """Return the weights that differ from the pretrained ones."""
        return self._changes.read()

    def store_settings(self) -> FeatureSettings:
        """Return the settings of its feature store. Changed weights need a store of their own."""
        return self.settings.with_changed_weights(digest(self.changed_weights()))

    def source_digest(self) -> str:
        """Return a hash of what no revision pins: a model folder, or a registered backbone."""
        found = self._backbone_files.folder_digest()
        if self.settings.boxes:
            found += self._detector_files.folder_digest()
        if self.settings.backbone not in BACKBONES.built_in and self.settings.backbone in BACKBONES:
            self.build(None)
            found += self._changes.pretrained_digest
            with contextlib.suppress(OSError, TypeError):  # A class from a prompt has no source.
                found += inspect.getsource(resolve(BACKBONES[self.settings.backbone].network))
        return source_hash(found)

    def with_precision(self, precision: str) -> "RegionExtractor":
        """Return an extractor with the same weights that computes in `precision`."""
        if precision == self.settings.precision:
            return self
        settings = self.settings.model_dump() | {"precision": precision}
        return RegionExtractor(settings, changed_weights=self.changed_weights())

    @property
    def graph(self) -> Callable[[Any], dict[str, tf.Tensor]]:
        """`call`, traced once for images of any number and size, unless functions run eagerly."""
        self.build(None)
        if tf.config.functions_run_eagerly():
            return lambda images: self.call(tf.convert_to_tensor(images))
        return self._traced_call

    @property
    def square_side(self) -> int:
        """The side that a built extractor squashes a whole image to."""
        return self._whole_patches(self.settings.image_size)

    @property
    def num_slots(self) -> int:
        """The length that a built extractor pads each image's regions to."""
        return count_slots(self.detector.num_queries if self.settings.boxes else 0, self._layout)

    @property
    def label_ids(self) -> range:
        """Every value that a built extractor's `labels` can have."""
        return range(GRID_CELL_ID, self.detector.num_classes if self.settings.boxes else 0)

    def label_name(self, label_id: int) -> str:
        """Return the class name for one of the layer's `labels`."""
        if label_id < 0:
            return WHOLE_IMAGE if label_id == WHOLE_IMAGE_ID else GRID_CELL
        return str(self._detector_files.config["id2label"][str(label_id)])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"settings": self.settings.model_dump()}

    @property
    def _layout(self) -> FeatureSettings:
        settings = self.settings
        return token_layout(settings, self.backbone) if settings.trained_layers else settings

    @property
    def _size_names(self) -> list[str]:
        """The settings that give the sides of the backbone's inputs."""
        has_crops = self.settings.boxes and self.settings.box_features == "crops"
        return ["image_size", "crop_size"][: 1 + has_crops]

    def _in_int8(self) -> Extractor:
        """It holds a copy of the weights, so it is converted again if they have been changed."""
        weights, source = self.changed_weights(), self.source_digest()
        if (key := (digest(weights), source)) != getattr(self, "_int8_key", None):
            self._int8, self._int8_key = (
                resolve(INT8_EXTRACTOR)(self.settings, weights, source),
                key,
            )
        return self._int8

    def _check_sizes(self) -> None:
        settings, size = self.settings, self.backbone.image_size
        for name in self._size_names:
            if size not in (None, getattr(settings, name)):
                raise SettingsError(f"{settings.backbone} needs features.{name}={size}.")

    def _from_one_pass(self, images: tf.Tensor, regions: dict[str, tf.Tensor]) -> tf.Tensor:
        pixels = self.backbone.normalize(self.square(images))
        whole, feature_map = self.backbone.describe(pixels)
        is_whole = regions["labels"][..., None] == WHOLE_IMAGE_ID
        return tf.where(is_whole, whole[:, None], pool_boxes(feature_map, regions["boxes"]))

    def _from_crops(
        self, images: tf.Tensor, boxes: tf.Tensor, chosen: tf.Tensor, size: int
    ) -> tf.Tensor:
        slots = tf.where(chosen)  # (crops, 2): an image and a slot
        sources = tf.cast(slots[:, 0], tf.int32)
        side, resize = self._whole_patches(size), self.settings.resize
        crops = crop_pixels(images, sources, tf.gather_nd(boxes, slots), side, resize)
        crops, shape = self.backbone.normalize(crops), tf.shape(chosen, tf.int64)
        count = tf.shape(crops)[0]
        if _is_for_gpu(self.settings):  # On a CPU the extra crops would cost more than they save.
            crops = tf.pad(crops, [[0, round_up(count, _CROP_COUNTS) - count], *[[0, 0]] * 3])
        features = self._pool(crops)[:count]
        return tf.scatter_nd(slots, features, [shape[0], shape[1], self.backbone.width])

    def _whole_patches(self, size: int) -> int:
        return int(size - size % self.backbone.patch_size)

    @functools.cached_property
    def _traced_call(self) -> Any:
        signature = [tf.TensorSpec((None, None, None, 3), tf.uint8)]
        return tf.function(self.call, autograph=False).get_concrete_function(*signature)

    @functools.cached_property
    def _pool(self) -> Any:
        def pool(crops: tf.Tensor) -> tf.Tensor:
            # oneDNN's fused convolution fails on an empty batch.
            return tf.cond(
                tf.size(crops) > 0,
                lambda: self.backbone.describe(crops)[0],
                lambda: tf.zeros((0, self.backbone.width)),
            )

        # A function of its own, so that the backbone is traced once for both crop sizes.
        signature = [tf.TensorSpec((None, None, None, 3))]
        return tf.function(pool, input_signature=signature, autograph=False)


def _region_mask(regions: dict[str, tf.Tensor]) -> tf.Tensor:
    return tf.sequence_mask(regions["num_regions"], tf.shape(regions["labels"])[1])


def _is_for_gpu(settings: FeatureSettings) -> bool:
    """An export in float16 is for a GPU, wherever it is made."""
    return settings.precision == "mixed_float16" or bool(tf.config.get_visible_devices("GPU"))
