"""What a caller may ask of `caption`, besides the `decode` settings."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from mtsm.errors import SettingsError
from mtsm.inference.reranking import Rerank


@dataclasses.dataclass(frozen=True)
class CaptionOptions:
    """The keyword arguments of `ImageCaptioner.caption` and `caption_each`.

    Attributes:
        attention: Each caption also says which regions each of its words attended to.
        prefix: The captions' first words: one text, or one for each image.
        prompt: An instruction to a language model: one text, or one for each image.
        rerank: Orders each image's beams or samples: `mtsm.match`, or a function like it.
        check: Each caption also gets its `match` and `review`.
        keywords: Each caption also gets its `keywords`.
        concepts: Names of your own for the recogniser, such as a shop's products.
        prepend: Text that goes before each finished caption, unseen by the model.
        changes: The other arguments, which are `decode` settings such as `style` or `beam_size`.
    """

    attention: bool = False
    prefix: str | Sequence[str] | None = None
    prompt: str | Sequence[str] | None = None
    rerank: Rerank | None = None
    check: bool = False
    keywords: bool = False
    concepts: Sequence[str] | None = None
    prepend: str | None = None
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.prepend, str | None):
            raise SettingsError(f"`prepend` is a text, not {self.prepend!r}.")

    @classmethod
    def of(cls, **arguments: Any) -> Self:
        """Return the options that these keyword arguments give."""
        names = {field.name for field in dataclasses.fields(cls)} - {"changes"}
        own = {name: arguments.pop(name) for name in names & arguments.keys()}
        return cls(**own, changes=arguments)
