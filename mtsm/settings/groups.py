"""Typed, frozen, validated settings. The defaults are the papers'."""

import difflib
import enum
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

import pydantic
from pydantic import Field

from mtsm.errors import SettingsError
from mtsm.settings.as_text import explain
from mtsm.settings.rewards import CUSTOM_REWARD, parse_reward
from mtsm.settings.seams import BACKBONES, DECODERS, PRECISIONS, SMOLVLM, TOKENIZERS

Precision = Literal["float32", "mixed_bfloat16", "mixed_float16"]
Style = Literal["sentence", "detailed", "keywords"]  # Only stored models have learnt the last.

MAX_AVOIDED_CHARACTERS = 300
_LARGE_SIDE = 450
_LEAST_KEPT_SIDE = 768  # More than COCO's photos have, so that small boxes lose nothing.


class Off(enum.Enum):
    """A change that turns a setting off, where None would leave it as it is."""

    OFF = enum.auto()


# Stored settings that lack a key take its default, so a released default never changes.


class _Frozen(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class FeatureSettings(_Frozen):
    """How an image becomes regions. A feature store belongs to one set of these."""

    detector: str = "facebook/detr-resnet-50"
    detector_revision: str = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
    detector_size: int = Field(default=800, ge=32)
    detector_max_size: int = Field(default=1333, ge=32)
    threshold: float = Field(default=0.7, ge=0, le=1)
    max_regions: int | None = Field(default=78, ge=1)
    whole_image: bool = False
    boxes: bool = True
    grid: int = Field(default=0, ge=0)
    box_features: Literal["crops", "pooled"] = "crops"
    backbone: str = "microsoft/resnet-50"
    backbone_revision: str = BACKBONES["microsoft/resnet-50"].revision
    crop_size: int = Field(default=224, ge=32)
    image_size: int = Field(default=224, ge=32)
    resize: Literal["bicubic", "bilinear", "lanczos3"] = "bicubic"
    token_merging: str | None = None
    reduced_jpeg: bool = False
    precision: str = "float32"
    imported: str | None = Field(default=None, min_length=1)
    trained_layers: int = Field(default=0, ge=0)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_revision(cls, values: Any) -> Any:
        is_named = isinstance(values, dict) and "backbone" in values
        known = BACKBONES.get(str(values["backbone"])) if is_named else None
        return {"backbone_revision": known.revision} | values if known else values

    @pydantic.field_validator("token_merging")
    @classmethod
    def _one_spelling(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(r"\d+:\d+(,\d+:\d+)*", text.replace(" ", "")):
            raise ValueError("token_merging lists BLOCK:TOKENS, as in 1:768,3:576, or is none")
        return text and ",".join(f"{block}:{count}" for block, count in _schedule(text).items())

    @pydantic.model_validator(mode="after")
    def _known_precision(self) -> Self:
        if self.precision not in PRECISIONS:
            raise ValueError(f"precision is one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        return self

    @pydantic.model_validator(mode="after")
    def _sizes_in_order(self) -> Self:
        if self.detector_size > self.detector_max_size:
            raise ValueError(
                f"detector_size ({self.detector_size}) must not exceed detector_max_size "
                f"({self.detector_max_size})"
            )
        fixed = self.whole_image + self.grid**2
        if self.grid and self.max_regions and self.max_regions < fixed + self.boxes:
            raise ValueError(
                f"max_regions ({self.max_regions}) must be at least {fixed + self.boxes} for a "
                f"grid of {self.grid}×{self.grid}"
            )
        return self

    @property
    def merging_schedule(self) -> dict[int, int]:
        """The tokens that are left after each block that merges some."""
        return _schedule(self.token_merging) if self.token_merging else {}

    @property
    def region_limit(self) -> int | None:
        """The most regions that an image keeps. Blocks that are trained need every token."""
        return None if self.trained_layers else self.max_regions

    @property
    def decoded_side(self) -> int | None:
        """The shorter side that a JPEG may be reduced to as it is decoded. None keeps its size."""
        return self._largest_side if self.reduced_jpeg else None

    @property
    def kept_side(self) -> int:
        """The shorter side that captioning keeps of a large photo, with room to antialias."""
        return max(3 * self._largest_side // 2, _LEAST_KEPT_SIDE)

    @property
    def has_large_images(self) -> bool:
        """Whether one image takes a processor about a second."""
        return self._largest_side > _LARGE_SIDE

    @property
    def litert_obstacle(self) -> str | None:
        """Why LiteRT cannot extract these regions, if it cannot."""
        if self.imported:
            return "its features were imported, so it has no network for images"
        return "it has DETR's boxes, and LiteRT has no op to cut them out" if self.boxes else None

    @property
    def _largest_side(self) -> int:
        return max(self.image_size, self.detector_size) if self.boxes else self.image_size

    def in_effect(self) -> dict[str, Any]:
        """Return the values that decide an image's regions."""
        return self.model_dump(include={"imported", "max_regions"} if self.imported else None)

    def with_changed_weights(self, digest: str | None) -> Self:
        """Return the settings of the store for an extractor whose changed weights have `digest`."""
        revision = f"{self.backbone_revision}+changed-{digest}"
        return self.model_copy(update={"backbone_revision": revision}) if digest else self


def _schedule(text: str) -> dict[int, int]:
    pairs = (part.split(":") for part in text.split(","))
    return dict(sorted((int(block), int(count)) for block, count in pairs))


class TextSettings(_Frozen):
    """How captions become tokens, which of those are kept, and where captions are cut."""

    tokenizer: str = "words"
    min_count: int = Field(default=5, ge=1)
    max_words: int | None = Field(default=None, ge=1)
    max_length: int = Field(default=51, ge=1)
    characters: bool = False
    verbatim: bool = False
    language_model: str = SMOLVLM
    language_model_revision: str = BACKBONES[SMOLVLM].revision

    @pydantic.model_validator(mode="after")
    def _known_tokenizer(self) -> Self:
        TOKENIZERS.require(self.tokenizer)
        return self


class ModelSettings(_Frozen):
    """The shape of a `Captioner`."""

    feature_width: int = Field(default=2048, ge=1)
    width: int = Field(default=512, ge=2, multiple_of=2)
    num_heads: int = Field(default=8, ge=1)
    inner_width: int = Field(default=2048, ge=1)
    encoder_layers: int = Field(default=6, ge=0)
    decoder_layers: int = Field(default=6, ge=1)
    stem: Literal["linear", "normal", "deep", "autoencoder", "identity"] = "linear"
    encoder_mixer: Literal["geometric", "attention", "fully_connected"] = "geometric"
    decoder: str = "transformer"
    decoder_mixer: Literal["attention", "fully_connected", "deep"] = "attention"
    cross_attention: Literal["last", "layerwise"] = "last"
    linked_layers: int | None = Field(default=None, ge=1)
    look_ahead_mask: bool = True
    dropout: float = Field(default=0.1, ge=0, lt=1)
    norm_first: bool = False
    tie_embeddings: bool = False
    feature_norm: bool = False
    feature_dropout: float = Field(default=0.0, ge=0, lt=1)
    adapter_rank: int = Field(default=16, ge=1)

    @pydantic.model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.num_heads:
            raise ValueError(f"num_heads ({self.num_heads}) must divide width ({self.width})")
        if self.stem == "identity" and self.feature_width != self.width:
            raise ValueError(
                f"with the identity stem, feature_width ({self.feature_width}) must equal width "
                f"({self.width})"
            )
        return self

    @pydantic.model_validator(mode="after")
    def _known_decoder(self) -> Self:
        DECODERS.require(self.decoder)
        return self

    @property
    def decoder_name(self) -> str:
        """The decoder's key in its table. Only attention has a causal mask to turn off."""
        has_mask = (self.decoder, self.decoder_mixer) == ("transformer", "attention")
        return "unmasked" if has_mask and not self.look_ahead_mask else self.decoder


class TrainSettings(_Frozen):
    """The cross-entropy stage."""

    epochs: int = Field(default=30, ge=0)
    batch_size: int = Field(default=32, ge=1)
    min_steps: int = Field(default=240, ge=0)
    accumulation_steps: int = Field(default=1, ge=1)
    learning_rate: float = Field(default=1e-5, gt=0)
    schedule: Literal["epoch_decay", "linear"] = "epoch_decay"
    epoch_decay: float = Field(default=0.95, gt=0, le=1)
    warmup: float = Field(default=0.0, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0)
    clip_norm: float | None = Field(default=None, gt=0)
    backbone_layers: int = Field(default=0, ge=0)
    backbone_rate_factor: float = Field(default=0.2, gt=0)
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    patience: int | None = Field(default=5, ge=1)
    keep: Literal["best", "last"] = "best"
    checkpoint_minutes: float = Field(default=5.0, ge=0)
    precision: Precision = "float32"
    xla: bool = False
    distribute: bool = True
    seed: int = Field(default=0, ge=0, lt=2**31)


class ScstSettings(_Frozen):
    """The self-critical stage."""

    epochs: int = Field(default=0, ge=0)
    batch_size: int = Field(default=10, ge=1)
    accumulation_steps: int = Field(default=1, ge=1)
    samples: int = Field(default=5, ge=1)
    temperature: float = Field(default=1.0, gt=0)
    baseline: Literal["greedy", "mean"] = "greedy"
    reward: str = "cider"
    learning_rate: float = Field(default=5e-6, gt=0)
    clip_norm: float | None = Field(default=None, gt=0)
    patience: int | None = Field(default=5, ge=1)

    @pydantic.model_validator(mode="after")
    def _can_be_computed(self) -> Self:
        if self.baseline == "mean" and self.samples < 2:
            raise ValueError("the mean of the other samples needs samples of 2 or more")
        if self.reward != CUSTOM_REWARD:
            parse_reward(self.reward)
        return self


class DecodeSettings(_Frozen):
    """How captions are searched for. Lengths count tokens, without the start and the end."""

    beam_size: int = Field(default=5, ge=1)
    min_length: int = Field(default=1, ge=0)
    max_length: int = Field(default=51, ge=1)
    length_penalty: float = 0.0
    no_repeat_ngram: int | None = Field(default=None, ge=1)
    num_captions: int = Field(default=1, ge=1)
    early_stopping: bool = False
    temperature: float | None = Field(default=None, gt=0)
    top_k: int | None = Field(default=None, ge=1)
    top_p: float | None = Field(default=None, gt=0, le=1)
    seed: int | None = Field(default=None, ge=0, lt=2**31)
    prompt: str | None = None
    adapter_scale: float | None = Field(default=None, ge=0)
    style: Style = "sentence"
    learnt_styles: tuple[Style, ...] = ("sentence",)
    avoid: tuple[str, ...] = ()
    no_loops: bool = False
    whole_sentences: bool = False
    hints: bool = False

    @pydantic.field_validator("learnt_styles", "avoid", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        items = value.split(",") if isinstance(value, str) else value or ()
        return [x.strip() if isinstance(x, str) else x for x in items if str(x).strip()]

    @property
    def is_sampling(self) -> bool:
        """Whether captions are drawn at random, instead of searched for."""
        return any(value is not None for value in (self.temperature, self.top_k, self.top_p))

    @property
    def is_hinted(self) -> bool:
        """Whether each image's prompt names its sure concepts. A user's prompt stays as it is."""
        return self.hints and self.prompt is None

    def changed(self, **changes: Any) -> "DecodeSettings":
        """Return a copy with the changes that are not None."""
        given = {key: value for key, value in changes.items() if value is not None}
        return Settings(decode=self).override_group("decode", given).decode

    @pydantic.model_validator(mode="after")
    def _lengths_in_order(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError(
                f"min_length ({self.min_length}) must not exceed max_length ({self.max_length})"
            )
        return self

    @pydantic.model_validator(mode="after")
    def _can_be_written(self) -> Self:
        if self.style not in (*self.learnt_styles, "sentence"):
            raise ValueError(
                "this model has not learnt detailed captions, or has been fine-tuned without them. "
                "`general` writes them"
                if self.style == "detailed"
                else "keywords are no style of this model. Ask for them with --keywords"
            )
        if self.style != "sentence" and self.prompt is not None:
            raise ValueError("a prompt takes the place of a style. Give one of the two")
        if sum(map(len, self.avoid)) > MAX_AVOIDED_CHARACTERS:
            raise ValueError(f"avoid takes at most {MAX_AVOIDED_CHARACTERS} characters")
        if wrong := [word for word in self.avoid if not any(map(str.isalnum, word))]:
            raise ValueError(f"avoid takes words, and {wrong[0]!r} is none")
        return self


class Settings(_Frozen):
    """Every setting of a run, in groups. It is frozen, and its defaults are the papers'.

    Attributes:
        features: How an image becomes regions.
        text: How captions become tokens.
        model: The shape of the `Captioner`.
        train: The cross-entropy stage.
        scst: The self-critical stage.
        decode: How captions are searched for.

    Example:

    ```python
    settings = mtsm.get_preset("mtsm-small").override({"model.width": 128})
    settings.model.width  # 128
    ```
    """

    features: FeatureSettings = FeatureSettings()
    text: TextSettings = TextSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    scst: ScstSettings = ScstSettings()
    decode: DecodeSettings = DecodeSettings()

    def flatten(self) -> dict[str, Any]:
        """Return every value under its `group.key` name. A list is text, as `--set` takes it."""
        return {
            f"{group}.{key}": (",".join(value) or None) if isinstance(value, tuple) else value
            for group, keys in self.model_dump().items()
            for key, value in keys.items()
        }

    def override(self, changes: Mapping[str, Any]) -> "Settings":
        """Return a copy with `{"group.key": value}` applied. Values may be given as text."""
        values = self.model_dump()
        known = self.flatten()
        backbone = str(changes.get("features.backbone", self.features.backbone))
        if backbone != self.features.backbone:
            values["features"]["token_merging"] = None
        if backbone != self.features.backbone and backbone in BACKBONES:
            del values["features"]["backbone_revision"]  # `FeatureSettings` fills it in.
            values["model"]["feature_width"] = BACKBONES[backbone].width
            values["features"]["resize"] = BACKBONES[backbone].resize
        if "train.backbone_layers" in changes:  # The extractor stops below them.
            values["features"]["trained_layers"] = changes["train.backbone_layers"]
        for name, value in changes.items():
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {close[0]}?" if close else "`mtsm presets` lists them all."
                raise SettingsError(f"There is no setting {name!r}. {hint}")
            group, key = name.split(".")
            is_typed_off = isinstance(value, str) and value.lower() in ("none", "null")
            values[group][key] = None if value is Off.OFF or is_typed_off else value
        try:
            return Settings.model_validate(values)
        except pydantic.ValidationError as error:
            raise SettingsError(explain(error)) from None

    def override_group(self, group: str, changes: Mapping[str, Any]) -> "Settings":
        """Return a copy with `{"key": value}` applied to one group."""
        return self.override({f"{group}.{key}": value for key, value in changes.items()})
