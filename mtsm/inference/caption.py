"""What a captioner, or a server, says of one image."""

import dataclasses
import io
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from mtsm.concepts.recognition import Concept
from mtsm.errors import ImageError
from mtsm.images import drawing
from mtsm.images.loading import ImageSource, load_image
from mtsm.runtimes.runtime import Attention, Word
from mtsm.vision.regions import Regions


class Candidate(NamedTuple):
    """One of an image's captions, and its log-probability with the end token."""

    text: str
    score: float


@dataclasses.dataclass(frozen=True)
class Caption:
    """An image's caption, with the regions that it came from.

    In a notebook it shows itself as its `picture`.

    Attributes:
        text: The caption.
        score: Its log-probability, with the end token.
        regions: What the model saw.
        candidates: The best `num_captions` captions, this one first.
        attention: If `caption` was given `attention=True`.
        image: The image's file, or a small copy of one that had none.
        truncated: Whether the caption reached `decode.max_length`, and so was cut off.
        match: With `check=True`, its `mtsm.match`.
        review: With `check=True`, whether a person should look.
        words: Each with its `probability`, and a noun with its `support`. A server gives none.
        keywords: With `keywords=True`: the sure concepts and their broader terms, at most 20.
        concepts: What was recognised, as `{"name", "confidence"}`, the surest first. It is None
            unless the model takes hints, or `keywords`, `concepts` or `check` was given.
        support: With those too: the least probability, among its nouns, of being in the image.

    Example:

    ```python
    caption = mtsm.load("run/").caption("dog.jpg", attention=True)[0]
    caption.picture().save("attention.png")
    ```
    """

    text: str
    score: float
    regions: Regions = dataclasses.field(repr=False, compare=False)
    candidates: tuple[Candidate, ...] = dataclasses.field(default=(), repr=False)
    attention: Attention | None = dataclasses.field(default=None, repr=False, compare=False)
    image: Path | bytes | None = dataclasses.field(default=None, repr=False, compare=False)
    truncated: bool = dataclasses.field(default=False, repr=False)
    match: float | None = dataclasses.field(default=None, repr=False)
    review: bool | None = dataclasses.field(default=None, repr=False)
    words: tuple[Word, ...] = dataclasses.field(default=(), repr=False, compare=False)
    keywords: list[str] | None = dataclasses.field(default=None, repr=False, hash=False)
    concepts: list[Concept] | None = dataclasses.field(default=None, repr=False, compare=False)
    support: float | None = dataclasses.field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    def picture(self, image: ImageSource | None = None) -> Image.Image:
        """Return the image with its boxes, the caption, and any attention, word by word."""
        if (image := self.image if image is None else image) is None:
            raise ImageError("This caption does not hold its image. Pass the image to `picture`.")
        photo, boxes = drawing.fit(load_image(image)), self.regions.boxes
        tiles = [
            (word.strip(), drawing.draw_attention(photo, boxes, weights))
            for word, weights in zip(*self.attention or ((), ()), strict=True)
        ]
        return drawing.sheet(self.regions.picture(photo), self.text, tiles)

    def _repr_png_(self) -> bytes | None:
        try:
            self.picture().save(file := io.BytesIO(), "PNG")
        except ImageError:
            return None  # The notebook shows the text.
        return file.getvalue()


Result = Caption | ImageError  # One bad image does not stop the others.
