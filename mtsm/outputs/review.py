"""One self-contained page on which a person corrects captions, and saves them as a data set."""

from typing import Any

from mtsm.inference.caption import DOUBTFUL_BELOW, Caption
from mtsm.outputs.caption_pages import REVIEW_SIDE, CaptionPage, Item
from mtsm.outputs.page import render_page
from mtsm.settings.groups import DecodeSettings


class ReviewPage(CaptionPage):
    """The writer of `--html` with `--check`. The doubtful captions come first."""

    side = REVIEW_SIDE

    def wanted_options(self, decoding: DecodeSettings) -> dict[str, Any]:
        is_chosen = self.options.with_candidates or decoding.is_sampling
        return {} if is_chosen else {"num_captions": decoding.beam_size}

    def render(self, items: list[Item]) -> str:
        pairs = [(item, item.result) for item in items if isinstance(item.result, Caption)]
        pairs.sort(key=lambda pair: (not pair[1].review, pair[1].match or 0))
        rows = [
            {
                "path": item.name,
                "photo": item.photo,
                "caption": caption.text,
                "author": item.author,
                "others": [other.text for other in caption.candidates[1:]],
                "match": caption.match and round(caption.match, 3),
                "review": bool(caption.review),
                "truncated": caption.truncated,
                "words": [[word.text, round(word.probability, 3)] for word in caption.words],
            }
            for item, caption in pairs
        ]
        return render_page(
            "review.html",
            "review.js",
            items=rows,
            doubtful_below=DOUBTFUL_BELOW,
            pictures=(item.picture for item, _ in pairs),
            failures=[item for item in items if not isinstance(item.result, Caption)],
        )
