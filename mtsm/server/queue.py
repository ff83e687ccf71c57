"""One thread that captions, in batches, the images of requests that arrive together."""

import collections
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from mtsm.inference.caption import Result
from mtsm.inference.captioner import ImageCaptioner
from mtsm.server.limits import MAX_WAITING_IMAGES, busy

_LINGER_SECONDS = 0.015  # For the others of a burst, and for the clients of the last batch.


class _Work(NamedTuple):
    image: bytes
    options: Mapping[str, Any]
    future: "Future[Result]"


class CaptionQueue:
    """A bounded queue. Cancelling an image's future takes it out, unless its batch has begun.

    Args:
        on_batch: Is called with each batch's size.
    """

    def __init__(self, captioner: ImageCaptioner[Any], on_batch: Callable[[int], object]) -> None:
        self._captioner, self._on_batch = captioner, on_batch
        self._waiting: collections.deque[_Work] = collections.deque()
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    def __len__(self) -> int:
        with self._changed:
            self._waiting = collections.deque(x for x in self._waiting if not x.future.cancelled())
            return len(self._waiting)

    def submit(self, images: Sequence[bytes], options: Mapping[str, Any]) -> "list[Future[Result]]":
        """Take all the images, with these options of `caption_each`, or none."""
        work = [_Work(image, options, Future()) for image in images]
        with self._changed:
            if len(self) + len(work) > MAX_WAITING_IMAGES:
                raise busy()
            self._waiting.extend(work)
            self._changed.notify()
        return [one.future for one in work]

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self.__len__)
            time.sleep(_LINGER_SECONDS)
            self._caption(self._next_batch())

    def _next_batch(self) -> list[_Work]:
        """Return the oldest image, and the next ones that have its options."""
        with self._changed:
            alike = [x for x in self._waiting if x.options == self._waiting[0].options]
            batch = alike[: self._captioner.runtime.batch_size]
            taken = {one.future for one in batch}
            self._waiting = collections.deque(x for x in self._waiting if x.future not in taken)
        return [one for one in batch if one.future.set_running_or_notify_cancel()]

    def _caption(self, batch: list[_Work]) -> None:
        if not batch:
            return
        self._on_batch(len(batch))
        try:
            results = self._captioner.caption_each([x.image for x in batch], **batch[0].options)
            for one, result in zip(batch, results, strict=True):
                one.future.set_result(result)
        except Exception as error:  # The thread must outlive any one batch.
            for one in batch:
                if not one.future.done():
                    one.future.set_exception(error)
