"""Training captions that are something else than a sentence."""

from collections.abc import Iterable

from mtsm.settings.groups import Style


class Detailed(str):
    """A few sentences."""

    style = "detailed"


class Keywords(str):
    """Words with commas between them."""

    style = "keywords"


def style_of(caption: str) -> Style:
    """Return the style that a training caption teaches."""
    return getattr(caption, "style", "sentence")


def styles_of(captions: Iterable[str]) -> list[Style]:
    """Return those that some captions teach."""
    return sorted({"sentence", *map(style_of, captions)})
