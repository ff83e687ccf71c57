"""The encoder-decoder that turns regions into words."""

from typing import Any

import keras
from keras import ops

from mtsm.config import DecodeSettings, ModelSettings
from mtsm.decoding.stepping import StepFunction
from mtsm.layers.base import Cache, Tensor
from mtsm.layers.box_geometry import BoxGeometry
from mtsm.layers.cross_attention import Memory
from mtsm.layers.packing import Packing
from mtsm.layers.word_embedding import WordEmbedding
from mtsm.models import parts
from mtsm.models.generator import Generator
from mtsm.models.teacher_forced_model import Inputs, TeacherForcedModel
from mtsm.presets import get_preset
from mtsm.text.vocabulary import PAD_ID, Vocabulary

Memories = list[Memory | None]


@keras.saving.register_keras_serializable(package="mtsm")
class Captioner(Generator, TeacherForcedModel):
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
        policy = self.dtype_policy
        self.dropout = keras.layers.Dropout(settings.dropout, dtype=policy)
        self.geometry = BoxGeometry()
        self.stem = parts.stem(settings, policy)
        self.encoder = parts.encoder_blocks(settings, policy)
        self.encoder_norm = parts.final_norm(settings, policy)
        self.embedding = WordEmbedding(
            len(vocabulary), settings.width, settings.tie_embeddings, dtype=policy
        )
        self.decoder = parts.decoder_blocks(settings, policy)
        self.decoder_norm = parts.final_norm(settings, policy)
        self.built = True

    @classmethod
    def from_preset(
        cls, name: str, vocabulary: Vocabulary, *, dtype: Any = None, **changes: Any
    ) -> "Captioner":
        """Return a preset's untrained model, with any of its `model` settings changed."""
        settings = get_preset(name).override_group("model", changes)
        return cls(vocabulary, settings.model, settings.decode, dtype=dtype)

    def copy(self, dtype: Any = "float32") -> "Captioner":
        """Return a model with the same weights and no optimiser, that computes in `dtype`."""
        twin = Captioner(self.vocabulary, self.settings, self.decoding, dtype=dtype)
        twin.set_weights(self.get_weights())
        return twin

    @property
    def feature_width(self) -> int:
        return self.settings.feature_width

    def call(self, inputs: Inputs, training: bool = False) -> Tensor:
        token_ids = inputs["token_ids"]
        words = Packing(_one_row_a_caption(token_ids) != PAD_ID)
        logits = self.packed_logits(inputs, _one_row_a_caption(token_ids), words, training)
        return ops.reshape(words.unpack(logits), (*ops.shape(token_ids), len(self.vocabulary)))

    def encode(self, inputs: Inputs, training: bool = False) -> Memories:
        """Return what each decoder block attends to."""
        features = self.checked_features(inputs)
        regions = Packing(inputs["region_mask"])
        geometry = None
        if self.settings.encoder_mixer == "geometric":
            # Padding may hold anything, and a NaN would outlast the mask.
            boxes = ops.where(regions.mask[..., None], ops.cast(inputs["boxes"], "float32"), 0.0)
            geometry = self.geometry(boxes)
        x = self.dropout(self.stem(regions.pack(features), training=training), training=training)
        outputs = [x]
        for block in self.encoder:
            outputs.append(
                block(outputs[-1], packing=regions, geometry=geometry, training=training)
            )
        sources = parts.attended_layers(self.settings)
        encoded = {source: self.encoder_norm(outputs[source]) for source in sorted(set(sources))}
        pairs = zip(self.decoder, sources, strict=True)
        return [block.remember(encoded[source], regions) for block, source in pairs]

    def packed_logits(
        self, inputs: Inputs, token_ids: Tensor, words: Packing, training: bool = False
    ) -> Tensor:
        """Return logits (tokens, vocabulary) for the `words` of `token_ids` (rows, length)."""
        memories = self.encode(inputs, training)
        return self.embedding.logits(self._decode(memories, token_ids, words, training))

    def teacher_force(self, inputs: Inputs, training: bool = False) -> tuple[Tensor, Tensor]:
        """Return the real tokens after the start token, and the logits that predict them."""
        token_ids = _one_row_a_caption(inputs["token_ids"])
        targets = token_ids[:, 1:]
        words = Packing(targets != PAD_ID)
        return words.pack(targets), self.packed_logits(inputs, token_ids[:, :-1], words, training)

    def step_logits(self, inputs: Inputs, token_ids: Tensor, words: Packing) -> Tensor:
        """Return, from one pass, the logits that `step` gives for each of the `words`."""
        if not self.settings.sees_ahead:
            return self.packed_logits(inputs, token_ids, words)
        # With no mask, a word can only be kept from its successors by a row of its own.
        places, length = ops.arange(words.length), words.length
        visible = ops.logical_and(words.mask[:, :, None], places[:, None] >= places)
        prefixes = Packing(ops.reshape(visible, (-1, length)))
        x = self._decode(self.encode(inputs), ops.repeat(token_ids, length, axis=0), prefixes)
        last = ops.cumsum(words.positions + 1) - 1
        return self.embedding.logits(ops.take(x, last, axis=0))

    def region_shares(self, inputs: Inputs) -> Tensor:
        token_ids, memories = inputs["token_ids"], self.encode(inputs)
        if not self.settings.sees_ahead:
            return self._shares(memories, token_ids)
        # With no mask, only a pass of its own hides the words that were yet to be chosen.
        prefixes = (token_ids[..., : end + 1] for end in range(token_ids.shape[-1]))
        return ops.stack([self._shares(memories, one)[:, :, -1] for one in prefixes], axis=2)

    def empty_caches(self, rows: Tensor) -> list[Cache]:
        """Return the decoding state before the first word."""
        if self.settings.sees_ahead:
            return [(ops.zeros((rows, 0, 1), "int32"),)]
        return [block.mixer.empty_cache(rows) for block in self.decoder]

    def step(
        self, memories: Memories, token_ids: Tensor, position: Tensor, caches: list[Cache]
    ) -> tuple[Tensor, list[Cache]]:
        """Take one token for each row (images × beams), and return logits and the new state."""
        x, caches = self._advance(memories, token_ids, position, caches)
        return self.embedding.logits(x), caches

    def step_function(self, inputs: Inputs) -> StepFunction:
        if type(self).step is not Captioner.step:
            return super().step_function(inputs)
        memories, output_kernel = self.encode(inputs), self.embedding.output_kernel()
        # In 16 bits, the layers would otherwise cast their weights anew for every word.
        matrices = [w for block in self.decoder for w in block.weights if w.ndim == 2]
        cast = [(matrix, ops.cast(matrix, self.compute_dtype)) for matrix in matrices]

        def step(token_ids: Tensor, position: Tensor, caches: Any) -> tuple[Tensor, list[Cache]]:
            with keras.StatelessScope() as scope:
                for pair in cast:
                    scope.add_update(pair)
                x, caches = self._advance(memories, token_ids, position, caches)
            return self.embedding.logits(x, output_kernel), caches

        return step

    def _advance(
        self, memories: Memories, token_ids: Tensor, position: Tensor, caches: list[Cache]
    ) -> tuple[Tensor, list[Cache]]:
        if self.settings.sees_ahead:
            return self._step_afresh(memories, token_ids, caches[0][0])
        x = self.embedding(token_ids, ops.convert_to_tensor(position))
        longer = []
        for block, memory, cache in zip(self.decoder, memories, caches, strict=True):
            x, cache = block.step(x, memory, cache)
            longer.append(cache)
        return self.decoder_norm(x), longer

    def _step_afresh(
        self, memories: Memories, token_ids: Tensor, earlier: Tensor
    ) -> tuple[Tensor, list[Cache]]:
        """With no mask, a new word changes the earlier ones' keys, so only their ids are kept."""
        prefixes = ops.concatenate([earlier, ops.cast(token_ids, "int32")[:, None, None]], axis=1)
        words = Packing(ops.ones_like(prefixes[..., 0]))
        x = words.unpack(self._decode(memories, prefixes[..., 0], words))
        return x[:, -1], [(prefixes,)]

    def _decode(
        self, memories: Memories, token_ids: Tensor, words: Packing, training: bool = False
    ) -> Tensor:
        x = self.dropout(self.embedding(words.pack(token_ids), words.positions), training=training)
        for block, memory in zip(self.decoder, memories, strict=True):
            x = block(x, memory=memory, packing=words, training=training)
        return self.decoder_norm(x)

    def _shares(self, memories: Memories, token_ids: Tensor) -> Tensor:
        rows = _one_row_a_caption(token_ids)
        words, shares = Packing(rows != PAD_ID), []
        x = self.embedding(words.pack(rows), words.positions)
        for block, memory in zip(self.decoder, memories, strict=True):
            if memory is not None:
                shares.append(block.shares(x, memory, words))
            x = block(x, memory=memory, packing=words)
        return ops.reshape(sum(shares) / len(shares), (*ops.shape(token_ids), -1))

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
        objects: dict[str, Any] = {
            "vocabulary": Vocabulary.from_config(config["vocabulary"]),
            "settings": ModelSettings.model_validate(config["settings"]),
            "decoding": DecodeSettings.model_validate(config["decoding"]),
        }
        return cls(**config | objects)


def _one_row_a_caption(token_ids: Tensor) -> Tensor:
    return ops.reshape(ops.cast(token_ids, "int32"), (-1, ops.shape(token_ids)[-1]))
