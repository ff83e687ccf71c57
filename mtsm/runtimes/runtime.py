"""The runtime seam: where the networks run, and what a caller may ask of them there."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtsm.errors import ImageError, RunError, SettingsError
from mtsm.images.loading import ImageSource
from mtsm.settings.groups import DecodeSettings, Off
from mtsm.vision.regions import IMAGES_AT_ONCE, Extractor, Regions

DOUBTFUL_BELOW = 0.7  # A noun's support.


class Request(NamedTuple):
    """What a search is asked for.

    Attributes:
        decoding: The runtime's settings with the caller's `changes`.
        prefixes, prompts: One for each image of a batch, or none.
    """

    decoding: DecodeSettings
    changes: Mapping[str, Any]
    prefixes: Sequence[str] = ()
    prompts: Sequence[str] = ()


class Word(NamedTuple):
    """A caption's text between two spaces, and the model's probability of it at that place.

    Attributes:
        support: For a noun that the recogniser knows, its probability of being in the image.
    """

    text: str
    probability: float
    support: float | None = None

    @property
    def is_doubtful(self) -> bool:
        """Whether it names something that the image hardly supports."""
        return self.support is not None and self.support < DOUBTFUL_BELOW


class Hypothesis(NamedTuple):
    """A beam or a sample. A server keeps the tokens to itself."""

    text: str
    score: float
    truncated: bool
    token_ids: Sequence[int] = ()
    words: tuple[Word, ...] = ()


class Generated(NamedTuple):
    """An image's regions, and its hypotheses with the best first."""

    regions: Regions
    hypotheses: Sequence[Hypothesis]


class Attention(NamedTuple):
    """Where a model looked as it chose each word.

    Attributes:
        words: With the spaces before them, so that they join to the caption.
        weights: (words, regions). Each row adds up to 1.
    """

    words: tuple[str, ...]
    weights: np.ndarray


class Runtime:
    """A subclass writes `read` and `generate`, and gets a line in `RUNTIMES`.

    Attributes:
        name: What messages call it.
        options: What a caller may set, of `prefix`, `prompts`, `rerank`, `keywords`, `concepts`,
            `precision` and the decode settings.
        fixed: The values of the options that cannot be changed, where it knows them.
        hint: What a caller can do about an option that it refuses.
        precision: The embedder computes in it too.
        image_tower: The embedder's, if the runtime has its own copy.
        total_images: How many it will ever get, if its caller knows.
        on_progress: It may call this with each number of a batch's images that are nearly done.
    """

    name = "This runtime"
    options: frozenset[str] = frozenset()
    fixed: Mapping[str, Any] = {}
    hint = "Caption with the run."
    decoding = DecodeSettings()
    precision = "float32"
    image_tower: Extractor | None = None
    batch_size = IMAGES_AT_ONCE
    total_images: float = math.inf
    on_progress: Callable[[int], object] = int

    def require(self, **options: Any) -> None:
        """Refuse the options that it cannot follow."""
        given = (name for name, x in options.items() if x not in (None, self.fixed.get(name)))
        if refused := [name for name in given if name not in self.options]:
            raise SettingsError(f"{self.name} does not take {' or '.join(refused)}. {self.hint}")

    def request(
        self, prefixes: Sequence[str] = (), prompts: Sequence[str] = (), **changes: Any
    ) -> Request:
        """Return the request for these texts and `decode` settings, unless it cannot be met."""
        decoding = self.decoding.changed(**changes)
        typed = decoding.model_dump(exclude_none=True)  # A value may have come as text.
        changes = {name: typed.get(name, Off.OFF) for name, x in changes.items() if x is not None}
        self.require(prefix=prefixes or None, prompts=prompts or None, **changes)
        self.prepare(request := Request(decoding, changes, prefixes, prompts))
        return request

    def prepare(self, request: Request) -> None:
        """Raise now what the model would raise after the extraction."""

    def read(self, source: ImageSource) -> Any:
        """Return an image as `generate` takes it, or raise ImageError. It may be on any thread."""
        raise NotImplementedError

    def generate(self, images: Sequence[Any], request: Request) -> Sequence[Generated | ImageError]:
        """Caption a batch, and return each image's result."""
        raise NotImplementedError

    def attention(self, found: Sequence[Generated], request: Request) -> Sequence[Attention | None]:
        """Return the attention of each image's first hypothesis, if it can be had."""
        return [None] * len(found)

    def keras_networks(self) -> tuple[Any, Any]:
        """Return the Keras model and extractor."""
        raise RunError(f"{self.name} has no Keras model. Load its run in float32.")
