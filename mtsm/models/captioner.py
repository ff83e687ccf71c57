"""The encoder-decoder that turns regions into words."""

import functools
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from mtsm.config import DecodeSettings, ModelSettings, Settings
from mtsm.decoding.beam_search import Candidates, beam_search
from mtsm.layers.base import Tensor, layer_norm
from mtsm.layers.box_geometry import BoxGeometry
from mtsm.layers.cross_attention import Memory
from mtsm.layers.decoder_block import DecoderBlock
from mtsm.layers.encoder_block import EncoderBlock
from mtsm.layers.feature_stem import FeatureStem
from mtsm.layers.geometric_attention import GeometricAttention
from mtsm.layers.packing import Packing
from mtsm.layers.self_attention import Cache, SelfAttention
from mtsm.layers.word_embedding import WordEmbedding
from mtsm.models.teacher_forced_model import Inputs, TeacherForcedModel
from mtsm.presets import get_preset
from mtsm.text.vocabulary import PAD_ID, Vocabulary

_MIXERS = {"geometric": GeometricAttention, "attention": SelfAttention}


@keras.saving.register_keras_serializable(package="mtsm")
class Captioner(TeacherForcedModel):
    """A transformer over an image's regions, which it encodes once for all captions and beams.

    It takes `features` (images, regions, width), `boxes` (images, regions, 4), `region_mask`
    (images, regions) and `token_ids` (images, captions, length), and returns next-word logits
    (images, captions, length, vocabulary), which are zero at padding.

    Args:
        vocabulary: Saved with the model.
        settings: The `model` group of settings.
        decoding: The `decode` group: the defaults of `generate`.

    Example:

    ```python
    model = mtsm.Captioner.from_preset("mtsm-small", vocabulary, dropout=0.2)
    model.compile(optimizer=keras.optimizers.Adam(1e-4))
    model.fit(mtsm.make_batches(dataset.split("train"), store, vocabulary), epochs=10)
    ```
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        settings: ModelSettings,
        decoding: DecodeSettings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})  # Boxes keep their float32.
        self.vocabulary, self.settings = vocabulary, settings
        self.decoding = decoding or DecodeSettings()
        width, heads, policy = settings.width, settings.num_heads, self.dtype_policy
        block: dict[str, Any] = settings.model_dump(
            include={"inner_width", "dropout", "norm_first"}
        )
        block["dtype"] = policy

        def final_norm() -> keras.Layer:
            # With normalisation first, the last block's sum has had none.
            if settings.norm_first:
                return layer_norm(width, policy)
            return keras.layers.Identity(dtype=policy)

        self.dropout = keras.layers.Dropout(settings.dropout, dtype=policy)
        self.geometry = BoxGeometry()
        self.stem = FeatureStem(
            settings.feature_width,
            width,
            settings.feature_norm,
            settings.feature_dropout,
            dtype=policy,
        )
        self.encoder = [
            EncoderBlock(_MIXERS[settings.encoder_mixer](width, heads, dtype=policy), **block)
            for _ in range(settings.encoder_layers)
        ]
        self.encoder_norm = final_norm()
        self.embedding = WordEmbedding(
            len(vocabulary), width, settings.tie_embeddings, dtype=policy
        )
        self.decoder = [
            DecoderBlock(SelfAttention(width, heads, causal=True, dtype=policy), heads, **block)
            for _ in range(settings.decoder_layers)
        ]
        self.decoder_norm = final_norm()
        self.built = True

    @classmethod
    def from_preset(
        cls, name: str, vocabulary: Vocabulary, *, dtype: Any = None, **changes: Any
    ) -> "Captioner":
        """Return a preset's untrained model, with any of its `model` settings changed."""
        settings = get_preset(name).override_group("model", changes)
        return cls(vocabulary, settings.model, settings.decode, dtype=dtype)

    def call(self, inputs: Inputs, training: bool = False) -> Tensor:
        token_ids = inputs["token_ids"]
        words = Packing(_one_row_a_caption(token_ids) != PAD_ID)
        logits = self.packed_logits(inputs, _one_row_a_caption(token_ids), words, training)
        return ops.reshape(words.unpack(logits), (*ops.shape(token_ids), len(self.vocabulary)))

    def encode(self, inputs: Inputs, training: bool = False) -> list[Memory]:
        """Return what each decoder block attends to."""
        features = self._features(inputs)
        regions = Packing(inputs["region_mask"])
        # Padding may hold anything, and a NaN would outlast the mask.
        boxes = ops.where(regions.mask[..., None], ops.cast(inputs["boxes"], "float32"), 0.0)
        geometry = self.geometry(boxes)
        x = self.dropout(self.stem(regions.pack(features), training=training), training=training)
        for block in self.encoder:
            x = block(x, packing=regions, geometry=geometry, training=training)
        x = self.encoder_norm(x)
        return [block.cross_attention.remember(x, regions) for block in self.decoder]

    def packed_logits(
        self, inputs: Inputs, token_ids: Tensor, words: Packing, training: bool = False
    ) -> Tensor:
        """Return logits (tokens, vocabulary) for the `words` of `token_ids` (rows, length)."""
        memories = self.encode(inputs, training)
        x = self.dropout(self.embedding(words.pack(token_ids), words.positions), training=training)
        for block, memory in zip(self.decoder, memories, strict=True):
            x = block(x, memory, packing=words, training=training)
        return self.embedding.logits(self.decoder_norm(x))

    def teacher_force(self, inputs: Inputs, training: bool = False) -> tuple[Tensor, Tensor]:
        """Return the real tokens after the start token, and the logits that predict them."""
        token_ids = _one_row_a_caption(inputs["token_ids"])
        targets = token_ids[:, 1:]
        words = Packing(targets != PAD_ID)
        return words.pack(targets), self.packed_logits(inputs, token_ids[:, :-1], words, training)

    def empty_caches(self, rows: Tensor) -> list[Cache]:
        """Return the decoding state before the first word."""
        return [block.mixer.empty_cache(rows) for block in self.decoder]

    def step(
        self, memories: list[Memory], token_ids: Tensor, position: Tensor, caches: list[Cache]
    ) -> tuple[Tensor, list[Cache]]:
        """Take one token for each row (images × beams), and return logits and the new state."""
        x = self.embedding(token_ids, ops.convert_to_tensor(position))
        longer = []
        for block, memory, cache in zip(self.decoder, memories, caches, strict=True):
            x, cache = block.step(x, memory, cache)
            longer.append(cache)
        return self.embedding.logits(self.decoder_norm(x)), longer

    def generate(
        self,
        inputs: Inputs,
        beam_size: int | None = None,
        max_length: int | None = None,
        min_length: int | None = None,
        length_penalty: float | None = None,
    ) -> Candidates:
        """Return `beam_size` captions for each image. What is left out comes from `decoding`."""
        given = {
            "beam_size": beam_size,
            "max_length": max_length,
            "min_length": min_length,
            "length_penalty": length_penalty,
        }
        changes = {key: value for key, value in given.items() if value is not None}
        decoding = Settings(decode=self.decoding).override_group("decode", changes).decode
        result: Candidates = self._search(
            self._features(inputs),
            ops.cast(inputs["boxes"], "float32"),
            ops.cast(inputs["region_mask"], "bool"),
            *(getattr(decoding, key) for key in given),
        )
        return result

    def _features(self, inputs: Inputs) -> Tensor:
        features = ops.cast(inputs["features"], "float32")
        if features.shape[-1] != self.settings.feature_width:
            raise ValueError(
                f"The features are {features.shape[-1]} wide, and model.feature_width is "
                f"{self.settings.feature_width}."
            )
        return features

    @functools.cached_property
    def _search(self) -> Any:
        def search(
            features: Tensor,
            boxes: Tensor,
            region_mask: Tensor,
            beam_size: Tensor,
            max_length: Tensor,
            min_length: Tensor,
            length_penalty: Tensor,
        ) -> Candidates:
            images = tf.shape(features)[0]
            memories = self.encode(
                {"features": features, "boxes": boxes, "region_mask": region_mask}
            )
            step = functools.partial(self.step, memories)
            caches = self.empty_caches(images * beam_size)
            return beam_search(
                step, caches, images, beam_size, min_length, max_length, length_penalty
            )

        # Every size is a tensor, so one trace serves all batches and settings.
        signature = [
            tf.TensorSpec((None, None, self.settings.feature_width)),
            tf.TensorSpec((None, None, 4)),
            tf.TensorSpec((None, None), tf.bool),
            *[tf.TensorSpec((), tf.int32)] * 3,
            tf.TensorSpec(()),
        ]
        return tf.function(search, input_signature=signature, autograph=False)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "vocabulary": self.vocabulary.get_config(),
            "settings": self.settings.model_dump(),
            "decoding": self.decoding.model_dump(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Captioner":
        parts: dict[str, Any] = {
            "vocabulary": Vocabulary.from_config(config["vocabulary"]),
            "settings": ModelSettings.model_validate(config["settings"]),
            "decoding": DecodeSettings.model_validate(config["decoding"]),
        }
        return cls(**config | parts)


def _one_row_a_caption(token_ids: Tensor) -> Tensor:
    return ops.reshape(ops.cast(token_ids, "int32"), (-1, ops.shape(token_ids)[-1]))
