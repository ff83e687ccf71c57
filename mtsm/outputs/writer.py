"""The writer seam: one output of a job."""

from pathlib import Path
from typing import Any, NamedTuple

from mtsm.inference.caption import Result
from mtsm.settings.groups import DecodeSettings


class JobOptions(NamedTuple):
    """What a job's writers all follow.

    Attributes:
        check: Captions have a `match` and a `review`.
        with_candidates: Each of an image's captions is written, and not only the best.
    """

    skip_existing: bool = False
    check: bool = False
    with_candidates: bool = False


class Writer:
    """A subclass writes `add`, and gets a line in `WRITERS`.

    Args:
        path: Its file, if its option takes one.
    """

    def __init__(self, path: Any, options: JobOptions) -> None:
        self.path: Path = path
        self.options = options

    def wishes(self, decoding: DecodeSettings) -> dict[str, Any]:
        """Return the options of `caption` that it would use, if the runtime has them."""
        return {}

    def has_caption(self, name: str) -> bool:
        """Say whether the image had a caption here before the job."""
        return False

    def add(self, name: str, result: Result) -> None:
        """Take an image's caption or error. To fail this image alone, raise ImageError."""
        raise NotImplementedError

    def finish(self, is_whole: bool) -> None:
        """Write what is left. A job is whole unless it was stopped or an image failed."""
