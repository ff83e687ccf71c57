"""The encoder-decoder that turns regions into words."""

import inspect
from typing import Any, Self

import keras
from keras import ops

from mtsm.decoding.stepping import StepFunction
from mtsm.errors import ModelError, SettingsError
from mtsm.layers.base import Tensor
from mtsm.layers.packing import Packing
from mtsm.models.encoder import Encoder
from mtsm.models.fitting.callbacks import arranged
from mtsm.models.fitting.teacher_forced_model import TeacherForcedModel
from mtsm.models.inputs import Inputs, require_regions
from mtsm.models.saving.migrations import LoadsFlatWeights
from mtsm.models.subclassing import (
    accepted_arguments,
    is_registered,
    overridden_names,
    override_depth,
    overrides,
    own_arguments,
)
from mtsm.models.summary import print_summary
from mtsm.settings.groups import DecodeSettings, ModelSettings
from mtsm.settings.presets import get_preset
from mtsm.settings.seams import DECODERS, SHIPPED, SHIPPED_RUN, resolve
from mtsm.text.tokenizer import Tokenizer, restore_tokenizer

_GENERATION = "encode", "step", "step_function", "generate"  # What captions come from.
_TRAINING_HOOKS = {"train_step", "test_step", "compute_loss", "compute_metrics", "metrics"}
_TRAINING_HOOKS |= {"reset_metrics", "compile", "fit", "evaluate", "get_config", "from_config"}


@keras.saving.register_keras_serializable(package="mtsm")
class Captioner(LoadsFlatWeights, TeacherForcedModel):
    """An encoder over an image's regions, run once for all captions and beams, and a decoder.

    It takes `features` (images, regions, width), `boxes` (images, regions, 4), `region_mask`
    (images, regions) and `token_ids` (images, captions, length), and returns next-word logits
    (images, captions, length, vocabulary), which are zero at padding.

    A subclass changes what the decoder sees by overriding `encode`. To be saved, it is registered
    with `keras.saving.register_keras_serializable`.

    Args:
        vocabulary: The tokenizer, which is saved with the model.
        settings: The `model` group of settings.
        decoding: The `decode` group: the defaults of `generate`.

    Example:

    ```python
    model = mtsm.Captioner.from_preset("mtsm-small", vocabulary, dropout=0.2)
    model.compile(optimizer=keras.optimizers.Adam(1e-4))
    model.fit(mtsm.make_batches(dataset.split("train"), store, vocabulary), shuffle=False)
    ```
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls, *args, **kwargs)
        # Keras keeps a subclass's arguments by itself only if all are plain values.
        vars(model)["_own_arguments"] = own_arguments(cls, Captioner, args, kwargs)
        return model

    def __init__(
        self,
        vocabulary: Tokenizer,
        settings: ModelSettings,
        decoding: DecodeSettings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})  # Boxes keep their float32.
        self.vocabulary, self.settings = vocabulary, settings
        self.decoding = decoding or DecodeSettings()
        self.encoder = Encoder(settings, dtype=self.dtype_policy, name="encoder")
        self.decoder = resolve(DECODERS.require(settings.decoder_name))(
            settings, vocabulary, self.encoder.dropout, dtype=self.dtype_policy, name="decoder"
        )
        self.built = not overrides(type(self), Captioner, "build")

    @classmethod
    def from_preset(
        cls, name: str, vocabulary: Tokenizer | None = None, *, dtype: Any = None, **changes: Any
    ) -> Self:
        """Return a shipped model with its trained weights, or a preset's untrained model.

        Args:
            name: "paper", "pretrained" or "general", or else a preset.
            vocabulary: Of an untrained model. A shipped one has its own.
            dtype: A Keras policy, such as "mixed_float16".
            **changes: To the `model` settings. A shipped model takes only its dropout rates.
        """
        if name in SHIPPED:
            return cls._from_shipped(name, vocabulary, dtype, changes)
        settings = get_preset(name).override_group("model", changes)
        if vocabulary is None:
            raise SettingsError(
                f"{name} is a preset, which has no weights and needs a vocabulary, such as "
                f"`mtsm.Vocabulary.build(captions)`. These are trained: {', '.join(SHIPPED)}."
            )
        return cls(vocabulary, settings.model, settings.decode, dtype=dtype)

    @classmethod
    def _from_shipped(
        cls, name: str, vocabulary: Tokenizer | None, dtype: Any, changes: dict[str, Any]
    ) -> Self:
        run = resolve(SHIPPED_RUN)(name)
        settings, trained = run.read_settings().override_group("model", changes), run.read_model()
        fixed = sorted(changes.keys() - {"dropout", "feature_dropout"})
        if vocabulary not in (None, trained.vocabulary):
            fixed.append("the vocabulary")
        if fixed:
            raise SettingsError(
                f"The weights of {name} fix {' and '.join(fixed)}. To add words, use `mtsm train "
                f"--from {name}`. For another shape, start from a preset."
            )
        model = cls(trained.vocabulary, settings.model, settings.decode, dtype=dtype)
        model.encoder.set_weights(trained.encoder.get_weights())
        model.decoder.set_weights(trained.decoder.get_weights())
        return model

    def copy(self, dtype: Any = "float32") -> "Captioner":
        """Return a model with the same weights and no optimiser, that computes in `dtype`."""
        self.build_layers()
        if self._has_own_model():
            twin = self.from_config(self.get_config() | {"dtype": dtype})
            twin.vocabulary = self.vocabulary  # It may be of a subclass that has no name.
        else:
            twin = Captioner(self.vocabulary, self.settings, self.decoding, dtype=dtype)
            twin.build_layers()
        twin.set_weights(self.get_weights())
        return twin

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As Keras's, on dictionaries whose `token_ids` hold the targets, so there is no `y`.

        It unlearns detailed captions, so they are then refused.
        """
        given = inspect.signature(super().fit).bind(*args, **kwargs).arguments
        given["callbacks"] = arranged(
            given.get("callbacks"), self.optimizer if self.compiled else None
        )
        require_regions(given.get("x"), given.get("y"))
        self.forget_styles()
        return super().fit(**given)

    def forget_styles(self) -> None:
        """Note that training on sentences alone has begun."""
        self.decoding = self.decoding.changed(style="sentence", learnt_styles="sentence")

    @property
    def feature_width(self) -> int:
        return self.settings.feature_width

    def call(self, inputs: Inputs, training: bool = False) -> Tensor:
        token_ids = inputs["token_ids"]
        rows = _one_row_a_caption(token_ids)
        packing = Packing(rows != self.vocabulary.special_ids.pad)
        logits = self.packed_logits(inputs, rows, packing, training)
        return ops.reshape(packing.unpack(logits), (*ops.shape(token_ids), len(self.vocabulary)))

    def encode(self, inputs: Inputs, training: bool = False) -> Any:
        """Return the decoder's memory of the images."""
        features = self.checked_features(inputs)
        regions = self.encoder(features, inputs["boxes"], inputs["region_mask"], training=training)
        prompt = {
            name: inputs[name] for name in self.prompt_inputs(DecodeSettings()) if name in inputs
        }
        return self.decoder.project_memory(regions._replace(prompt=prompt or None))

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        return self.decoder.prompt_inputs(decoding)

    def packed_logits(
        self, inputs: Inputs, token_ids: Tensor, words: Packing, training: bool = False
    ) -> Tensor:
        """Return logits (tokens, vocabulary) for the `words` of `token_ids` (rows, length)."""
        memory = self.encode(inputs, training)
        return self.decoder(token_ids, memory=memory, packing=words, training=training)

    def teacher_force(self, inputs: Inputs, training: bool = False) -> tuple[Tensor, Tensor]:
        """Return the real tokens after the start token, and the logits that predict them."""
        rows, pad_id = _one_row_a_caption(inputs["token_ids"]), self.vocabulary.special_ids.pad
        previous, targets = rows[:, :-1], rows[:, 1:]
        packing = Packing(targets != pad_id)
        # A subclass's layers need Keras's call context, for `training` and `add_loss`.
        if not overrides(type(self), Captioner, "call", "encode"):
            return packing.pack(targets), self.packed_logits(inputs, previous, packing, training)
        shape = *ops.shape(inputs["token_ids"])[:-1], packing.length
        token_ids = ops.reshape(ops.where(packing.mask, previous, pad_id), shape)
        logits = self({**inputs, "token_ids": token_ids}, training=training)
        logits = ops.reshape(logits, (packing.batch, packing.length, len(self.vocabulary)))
        return packing.pack(targets), packing.pack(logits)

    def step_logits(self, inputs: Inputs, token_ids: Tensor, words: Packing) -> Tensor:
        """Return, from one pass, the logits that `step` gives for each of the `words`."""
        return self.decoder.step_logits(token_ids, self.encode(inputs), words)

    def attention_weights(self, inputs: Inputs) -> Tensor | None:
        token_ids = inputs["token_ids"]
        weights = self.decoder.attention_weights(_one_row_a_caption(token_ids), self.encode(inputs))
        return None if weights is None else ops.reshape(weights, (*ops.shape(token_ids), -1))

    def empty_caches(self, rows: Tensor) -> Any:
        return self.decoder.empty_cache(rows)

    def step(
        self, memories: Any, token_ids: Tensor, position: Tensor, caches: Any
    ) -> tuple[Tensor, Any]:
        return self.decoder.step(memories, token_ids, position, caches)

    def step_function(self, inputs: Inputs) -> StepFunction:
        if overrides(type(self), Captioner, "step"):
            return super().step_function(inputs)
        return self.decoder.step_function(self.encode(inputs))

    def prepare_generation(self) -> None:
        if override_depth(type(self), "call") < override_depth(type(self), *_GENERATION):
            raise ModelError(
                f"{type(self).__name__} overrides `call`, which captioning does not run, so its "
                "captions would not be the trained model's. Override `encode` instead: training, "
                "captioning and export all go through it."
            )
        self.build_layers()

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """As Keras's. Shapes are (images, regions, …) and (images, captions, length, …)."""
        self.build_layers()
        rows = self.encoder.summary_rows() + self.decoder.summary_rows()
        others = [layer for layer in self.layers if layer not in (self.encoder, self.decoder)]
        print_summary(self, rows, others, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        own = {} if overrides(type(self), Captioner, "get_config") else self._own_arguments
        return own | {
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "vocabulary": self.vocabulary.get_config(),
            "settings": self.settings.model_dump(),
            "decoding": self.decoding.model_dump(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        objects: dict[str, Any] = {
            "vocabulary": restore_tokenizer(config["vocabulary"]),
            "settings": ModelSettings.model_validate(config["settings"]),
            "decoding": DecodeSettings.model_validate(config["decoding"]),
        }
        model = cls(**accepted_arguments(cls, config | objects))
        model.decoding = objects["decoding"]
        model.build_layers()
        return model

    def _has_own_model(self) -> bool:
        """Say whether a copy must keep the class. One that only logs, say, needs no registering."""
        if is_registered(type(self)):
            return type(self) is not Captioner
        changed = overridden_names(type(self), Captioner) - _TRAINING_HOOKS
        in_parts = len(self.encoder.weights) + len(self.decoder.weights)
        has_parts = len(self.layers) > 2 or len(self.weights) > in_parts
        return has_parts or any(not name.startswith("_") for name in changed)


def _one_row_a_caption(token_ids: Tensor) -> Tensor:
    return ops.reshape(ops.cast(token_ids, "int32"), (-1, ops.shape(token_ids)[-1]))
