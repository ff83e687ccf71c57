"""One self-contained page on which a person corrects captions, and saves them as a data set."""

from collections.abc import Iterator
from typing import Any

from mtsm.images.stored_caption import UNKNOWN_MODEL, Author, StoredCaption
from mtsm.inference.caption import Caption
from mtsm.outputs.caption_pages import REVIEW_SIDE, CaptionPage, Item
from mtsm.outputs.page import render_page
from mtsm.runtimes.runtime import DOUBTFUL_BELOW
from mtsm.settings.groups import DecodeSettings


class ReviewPage(CaptionPage):
    """The writer of `--html` with `--check`. The doubtful captions come first."""

    side = REVIEW_SIDE

    def wanted_options(self, decoding: DecodeSettings) -> dict[str, Any]:
        is_chosen = self.options.with_candidates or decoding.is_sampling
        return {} if is_chosen else {"num_captions": decoding.beam_size}

    def render(self, items: list[Item]) -> Iterator[str]:
        pairs = [(item, item.result) for item in items if isinstance(item.result, Caption)]
        pairs.sort(key=lambda pair: _certainty(pair[1]))
        rows = [
            {"path": item.name, "photo": item.photo, "author": item.author} | row_of(caption)
            for item, caption in pairs
        ]
        return render_page(
            "review.html",
            ("rows.js", "review.js"),
            items=rows,
            doubtful_below=DOUBTFUL_BELOW,
            pictures=(str(item.picture) for item, _ in pairs),
            failures=[item for item in items if not isinstance(item.result, Caption)],
        )


def row_of(caption: Caption) -> dict[str, Any]:
    """Return what `rows.js` shows of a caption. `record` marks its keywords as the model's."""
    generated = StoredCaption.generated(caption.text, caption.keywords, UNKNOWN_MODEL)
    return {
        "caption": caption.text,
        "others": [other.text for other in caption.candidates[1:]],
        "match": caption.match and round(caption.match, 3),
        "support": caption.support,
        "review": bool(caption.review),
        "truncated": caption.truncated,
        "words": [[x.text, round(x.probability, 3), x.support] for x in caption.words],
        "keywords": caption.keywords,
        "record": str(Author(keywords=generated.author.keywords)),
    }


def _certainty(caption: Caption) -> tuple[bool, float, float]:
    """A caption without a known noun has only its match to go by."""
    support = DOUBTFUL_BELOW if caption.support is None else caption.support
    return not caption.review, support, caption.match or 0
