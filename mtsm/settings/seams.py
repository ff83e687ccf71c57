"""The tables of backbones, tokenizers, decoders, metrics, runtimes and writers.

They hold import paths, resolved on use, so that reading settings imports no TensorFlow. A stored
run holds names alone, so opening one never imports what its files ask for.
"""

import importlib
import os
import pkgutil
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from mtsm.errors import SettingsError

Target = str | type  # A class, or its import path as "package.module:Class".
Entry = TypeVar("Entry")

PLUGINS = "MTSM_PLUGINS"  # The environment's list of modules that register things.


class Checkpoint(NamedTuple):
    """A backbone's class, and what the settings must know without importing it."""

    network: Target
    revision: str
    width: int
    licence: str | None = None
    resize: str = "bicubic"  # The filter that it was trained with.


class RuntimeEntry(NamedTuple):
    """A runtime's class, and what leads to it.

    Attributes:
        mark: The file that marks a folder which it opens. Its class then takes the folder.
    """

    runtime: Target
    mark: str | None = None


class WriterEntry(NamedTuple):
    """A writer's class, and the option of `mtsm caption` that has its name.

    Attributes:
        after_check: The class that takes its place with `--check`.
    """

    writer: Target
    help: str
    takes_file: bool = False
    after_check: Target | None = None


class Table(Mapping[str, Entry]):
    """The package's own entries, and those that users have registered."""

    def __init__(self, kind: str, built_in: dict[str, Entry]) -> None:
        self.kind, self.built_in = kind, built_in
        self.registered: dict[str, Entry] = {}

    def __getitem__(self, name: str) -> Entry:
        return self.built_in[name] if name in self.built_in else self._with_plugins()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._with_plugins())

    def __len__(self) -> int:
        return len(self._with_plugins())

    def register(self, name: str, entry: Entry) -> None:
        """Add an entry. A user's own may be replaced, as when a notebook's cell runs again."""
        if name in self.built_in:
            raise SettingsError(f"mtsm has a {self.kind} called {name!r}. Choose another name.")
        self.registered[name] = entry

    def require(self, name: str) -> Entry:
        """Return an entry, or raise an error that lists the others."""
        if name not in self:
            raise SettingsError(
                f"there is no {self.kind} {name!r}: choose from {', '.join(self)}, or import the "
                f"module that registers it (for a command, name the module in {PLUGINS})"
            )
        return self[name]

    def _with_plugins(self) -> dict[str, Entry]:
        import_plugins()
        return self.built_in | self.registered


_RESNET, _DINOV2 = "mtsm.vision.backbones.resnet:ResNet", "mtsm.vision.backbones.dinov2:Dinov2"
APACHE = "Apache 2.0"
LITERT_MANIFEST = "litert.json"
PRECISIONS = "float32", "mixed_bfloat16", "mixed_float16", "int8"
# It gives an extractor's regions in int8. The layers of the package do not know the runtimes.
INT8_EXTRACTOR = "mtsm.runtimes.litert.extractor:in_int8"
# The trained captioners that come with the package, and what gives one's run folder.
GENERAL, PRETRAINED, PAPER = SHIPPED = "general", "pretrained", "paper"
SHIPPED_RUN = "mtsm.runs.folder:RunFolder.shipped"
FIT_CAPTIONER = "mtsm.training.fitting:fit_captioner"
# What a `.keras` file may name beside `mtsm.layers`, which tells Keras of them.
KERAS_CLASSES = (
    *("mtsm.models.captioner:Captioner", "mtsm.models.tuned_captioner:TunedCaptioner"),
    *("mtsm.models.encoder:Encoder", "mtsm.vision.region_extractor:RegionExtractor"),
    *("mtsm.training.engine.schedules:EpochDecay", "mtsm.training.engine.schedules:Warmup"),
    "mtsm.models.fitting.loss:CaptionLoss",
)
SIGLIP = "google/siglip2-base-patch16-224"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMOLVLM_500M = "HuggingFaceTB/SmolVLM-500M-Instruct"

BACKBONES = Table(
    "backbone",
    {
        "microsoft/resnet-50": Checkpoint(
            _RESNET, "34c2154c194f829b11125337b98c8f5f9965ff19", 2048, APACHE
        ),
        "facebook/dinov2-small": Checkpoint(
            _DINOV2, "ed25f3a31f01632728cabb09d1542f84ab7b0056", 384, APACHE
        ),
        "facebook/dinov2-base": Checkpoint(
            _DINOV2, "f9e44c814b77203eaa57a6bdbbd535f21ede1415", 768, APACHE
        ),
        SIGLIP: Checkpoint(
            "mtsm.vision.backbones.siglip:Siglip",
            "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
            768,
            APACHE,
            "bilinear",
        ),
        SMOLVLM: Checkpoint(
            "mtsm.vision.backbones.smolvlm:SmolVlmTower",
            "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
            576,
            APACHE,
            "lanczos3",
        ),
        SMOLVLM_500M: Checkpoint(
            "mtsm.vision.backbones.smolvlm:SmolVlmTower",
            "753c1752602b5e739af7a7fa6947a635051897a3",
            960,
            APACHE,
            "lanczos3",
        ),
    },
)
TOKENIZERS = Table[Target](
    "tokenizer",
    {"words": "mtsm.text.vocabulary:Vocabulary", "subwords": "mtsm.text.subwords:Subwords"},
)
DECODERS = Table[Target](
    "decoder",
    {
        "transformer": "mtsm.models.decoders.transformer:TransformerDecoder",
        "unmasked": "mtsm.models.decoders.unmasked:UnmaskedDecoder",
        "language_model": "mtsm.models.decoders.language_model:LanguageModelDecoder",
    },
)
METRICS = Table[Target](
    "metric",
    {
        "BLEU-1": "mtsm.metrics.coco:Bleu1",
        "BLEU-2": "mtsm.metrics.coco:Bleu2",
        "BLEU-3": "mtsm.metrics.coco:Bleu3",
        "BLEU-4": "mtsm.metrics.coco:Bleu4",
        "METEOR": "mtsm.metrics.coco:Meteor",
        "ROUGE-L": "mtsm.metrics.coco:RougeL",
        "CIDEr": "mtsm.metrics.coco:CiderD",
        "SPICE": "mtsm.metrics.spice:Spice",
        "match": "mtsm.evaluation.match_metric:Match",
    },
)
# The metrics that can be rewards, by each `spelling` that `scst.reward` may use.
REWARDS = Table(
    "reward",
    {
        **dict.fromkeys(["cider", "ciderd"], "CIDEr"),
        **dict.fromkeys(["bleu", "bleu4"], "BLEU-4"),
        **dict.fromkeys(["rouge", "rougel"], "ROUGE-L"),
        "match": "match",
    },
)
RUNTIMES = Table(
    "runtime",
    {
        "keras": RuntimeEntry("mtsm.runtimes.keras:KerasRuntime"),
        "litert": RuntimeEntry("mtsm.runtimes.litert.folder:LiteRtFolder", LITERT_MANIFEST),
        # Nothing leads here but `--server` and `Client`: a mistyped model must not upload photos.
        "tf-serving": RuntimeEntry("mtsm.runtimes.tf_serving.client:TfServing"),
    },
)
# In the order in which they get a result.
WRITERS = Table(
    "writer",
    {
        "sidecars": WriterEntry(
            "mtsm.outputs.sidecars:Sidecars", "Also write dog.txt beside dog.jpg."
        ),
        "xmp": WriterEntry(
            "mtsm.outputs.metadata:XmpSidecars", "Also write dog.jpg.xmp, which photo apps read."
        ),
        "embed": WriterEntry(
            "mtsm.outputs.metadata:Embedded", "Also write into each photo's own metadata."
        ),
        "csv": WriterEntry(
            "mtsm.outputs.table:CaptionTable", "Also write a table for a spreadsheet.", True
        ),
        "html": WriterEntry(
            "mtsm.outputs.gallery:Gallery",
            "Also write a gallery that shows the attention.",
            True,
            after_check="mtsm.outputs.review:ReviewPage",
        ),
    },
)


def register_backbone(name: str, backbone: Target, *, width: int, revision: str = "main") -> None:
    """Let `features.backbone` name a subclass of `mtsm.Backbone`.

    Args:
        name: Its Hugging Face repository, or any name if it gets its weights elsewhere.
        backbone: The class, or its import path as "module:Class".
        width: Of its features. Naming the backbone sets `model.feature_width` to this.
        revision: Of its repository.

    Example:

    ```python
    mtsm.register_backbone("colours", "my_parts:Colours", width=6)  # Imported when first used.
    mtsm.Settings().override({"features.backbone": "colours"}).model.feature_width  # 6
    ```
    """
    BACKBONES.register(name, Checkpoint(backbone, revision, width))


def register_tokenizer(name: str, tokenizer: Target) -> None:
    """Let `text.tokenizer` name a subclass of `mtsm.Tokenizer`.

    Args:
        name: Runs store this name, so it must be registered again before they are loaded.
        tokenizer: The class, or its import path as "module:Class".

    Example:

    ```python
    class Words(mtsm.Vocabulary):
        def to_ids(self, captions):
            return super().to_ids(text.replace("&", "and") for text in captions)


    mtsm.register_tokenizer("my-words", Words)
    Words(["cat", "and", "dog"]).settings.tokenizer  # "my-words"
    ```
    """
    TOKENIZERS.register(name, tokenizer)


def register_decoder(name: str, decoder: Target) -> None:
    """Let `model.decoder` name a subclass of `mtsm.Decoder`.

    Args:
        name: Runs store this name, so it must be registered again before they are loaded.
        decoder: The class, or its import path as "module:Class".

    Example:

    ```python
    mtsm.register_decoder("recurrent", "my_parts:Recurrent")  # Imported when first used.
    settings = mtsm.get_preset("mtsm-small").override({"model.decoder": "recurrent"})
    ```
    """
    DECODERS.register(name, decoder)


def register_metric(name: str, metric: Target, *, reward: bool = True) -> None:
    """Add a subclass of `mtsm.Metric` to all scores.

    Args:
        name: Its key in `Scores`, of letters, digits and hyphens.
        metric: The class, or its import path as "module:Class".
        reward: Whether `scst.reward` can name it too.

    Example:

    ```python
    class Short(mtsm.Metric):
        def score(self, corpus):
            values = [len(caption.split()) <= 10 for caption in corpus.captions]
            return np.mean(values), values


    mtsm.register_metric("Short", Short)
    mtsm.score({1: "A dog."}, {1: ["A dog runs."]}, use_java=False)["Short"]  # 100.0
    ```
    """
    taken = {"custom", "loss", *REWARDS.built_in, *map(spelling, METRICS.built_in)}
    if not re.fullmatch(r"[^\W\d]\w*(-\w+)*", name) or spelling(name) in taken:
        raise SettingsError(
            f"A metric cannot be called {name!r}. Use letters, digits and hyphens, and none of "
            f"mtsm's own names: {', '.join(sorted(taken))}."
        )
    if reward:
        REWARDS.register(spelling(name), name)
    METRICS.register(name, metric)


def import_plugins() -> None:
    """Import the modules that the environment names."""
    for module in os.environ.get(PLUGINS, "").replace(",", " ").split():
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:  # The latter is for a path such as ./a.py.
            raise SettingsError(
                f"{PLUGINS} names {module!r}, which cannot be imported ({error}). It takes "
                "the names of modules that are installed, or in a folder on PYTHONPATH"
            ) from error


def spelling(name: str) -> str:
    """Return a metric's name without what users type in several ways: case, - and _."""
    return re.sub(r"(?<=\w)[-_]", "", name.strip().lower())


def resolve(target: Target) -> Any:
    """Return the class of a table's entry."""
    return pkgutil.resolve_name(target) if isinstance(target, str) else target
