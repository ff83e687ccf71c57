"""One self-contained page on which a person corrects captions, and saves them as a data set."""

from collections.abc import Sequence
from pathlib import Path

from mtsm.errors import ImageError
from mtsm.models.caption import Caption, Result
from mtsm.report.gallery import thumbnail_url
from mtsm.report.page import write_page

_SIDE = 320  # About 20 kB, so that 5,000 pictures make a file that a browser opens at once.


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
