"""One self-contained page on which a person corrects captions, and saves them as a data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtsm.errors import ImageError
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.gallery import thumbnail_url
from mtsm.outputs.page import Page, write_page
from mtsm.settings.groups import DecodeSettings

_SIDE = 320  # About 20 kB, so that 5,000 pictures make a file that a browser opens at once.


class ReviewPage(Page):
    """The writer of `--html` with `--check`."""

    def wishes(self, decoding: DecodeSettings) -> dict[str, Any]:
        is_chosen = self.options.with_candidates or decoding.is_sampling
        return {} if is_chosen else {"num_captions": decoding.beam_size}

    def write(self) -> None:
        write_review(self.results, self.path)


def write_review(results: Sequence[tuple[str, Result]], out: Path) -> None:
    """Write the checked captions, the doubtful ones first, and the images that failed."""
    checked = [(name, result) for name, result in results if isinstance(result, Caption)]
    checked.sort(key=lambda pair: (not pair[1].review, pair[1].match))
    items = [
        {
            "name": name,
            # The table must find its images from wherever the browser saves it.
            "path": str(Path(name).absolute()),
            "caption": caption.text,
            "others": [other.text for other in caption.candidates[1:]],
            "match": round(caption.match or 0, 3),
            "review": bool(caption.review),
            "truncated": caption.truncated,
        }
        for name, caption in checked
    ]
    write_page(
        out,
        "review.html",
        "review.js",
        items=items,
        pictures=(thumbnail_url(Path(name), _SIDE) for name, _ in checked),
        errors=[str(result) for _, result in results if isinstance(result, ImageError)],
    )
