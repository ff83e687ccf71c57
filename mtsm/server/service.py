"""What the protocols share: from a request's model name, text and images to captions."""

import asyncio
import base64
import contextlib
import io
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import pydantic
from starlette.requests import Request

from mtsm.errors import ImageError, SettingsError
from mtsm.images.opening import opened
from mtsm.inference.caption import Caption, Result
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runtimes.tf_serving.protocol import DEFAULT_MODEL
from mtsm.server import labels
from mtsm.server.limits import MAX_IMAGES, MAX_PIXELS, MAX_PROMPT_CHARACTERS, RefusedError
from mtsm.server.metrics import Metrics
from mtsm.server.queue import CaptionQueue

Body = TypeVar("Body", bound=pydantic.BaseModel)


class Question(NamedTuple):
    """A chat request, in any protocol.

    Attributes:
        images: In base64, or as data URLs.
        has_history: Whether the model has answered before in this chat.
        json_schema: If the answer must be JSON: its schema, which may be empty.
    """

    model: str
    texts: Sequence[str]
    images: Sequence[str]
    has_history: bool = False
    max_tokens: int | None = None
    stops: Sequence[str] = ()
    json_schema: dict[str, Any] | None = None


class Answer(NamedTuple):
    """Its text is complete before any of it is sent, so an error always has its own status."""

    text: str
    is_cut: bool

    @property
    def pieces(self) -> list[str]:
        """The words with their spaces, to stream."""
        return re.findall(r"\s*\S+|\s+", self.text)


class Service:
    """A captioner under a name, behind a queue."""

    def __init__(self, captioner: ImageCaptioner[Any], name: str) -> None:
        self.runtime, self.name, self.started = captioner.runtime, name, int(time.time())
        self.metrics = Metrics(lambda: len(self.queue))
        self.queue: CaptionQueue = CaptionQueue(captioner, self.metrics.batches.observe)

    @property
    def styles(self) -> list[str]:
        """Those that the model has learnt."""
        return ["sentence", *{"detailed"}.intersection(self.runtime.decoding.learnt_styles)]

    @property
    def model_names(self) -> list[str]:
        """The names that a request may give."""
        return [self.name, *(f"{self.name}:{x}" for x in self.styles)]

    def style_of(self, model: str) -> str | None:
        """Return the style that a model's name fixes, if it does."""
        name, _, tag = model.removesuffix(":latest").partition(":")
        if name not in (self.name, DEFAULT_MODEL) or (tag and tag not in self.styles):
            names = ", ".join(self.model_names)
            raise RefusedError(404, f"The model {model[:80]!r} is not found. There is {names}.")
        return tag or None

    def options_for(self, style: str | None) -> dict[str, Any]:
        """Return the options of `caption` for a style. An export has one, and takes no option."""
        return {} if style in (None, self.runtime.decoding.style) else {"style": style}

    async def answer(self, request: Request, question: Question) -> Answer:
        """Caption a chat's one image."""
        style, text = self.style_of(question.model), "\n".join(filter(None, question.texts)).strip()
        if len(text) > MAX_PROMPT_CHARACTERS:
            raise RefusedError(400, f"The text has over {MAX_PROMPT_CHARACTERS:,} characters.")
        if len(question.images) != 1:
            raise RefusedError(400, f"Send one image with a request, not {len(question.images)}.")
        options = self.options_for(style)
        if question.json_schema is not None:
            fields = labels.wanted_fields(question.json_schema, text)
            options["keywords"] = True
        elif text and style is None:
            if question.has_history:
                raise RefusedError(400, "The model cannot follow a conversation. Ask one question.")
            options["prompt"] = text
        if question.max_tokens and question.max_tokens < self.runtime.decoding.max_length:
            options["max_length"] = question.max_tokens
        try:
            (result,) = await self.caption(request, [decoded(question.images[0])], options)
        except SettingsError as error:
            hint = f" To have the text ignored, ask for the model {self.name}:sentence."
            raise RefusedError(400, f"{error}{hint * ('prompt' in options)}") from None
        if not isinstance(result, Caption):
            raise result
        if question.json_schema is not None:
            return Answer(labels.as_json(result, fields), False)
        ends = (result.text.find(stop) for stop in filter(None, question.stops))
        end = min((end for end in ends if end >= 0), default=None)
        return Answer(result.text[:end], result.truncated and end is None)

    async def caption(
        self, request: Request, images: Sequence[bytes], options: dict[str, Any]
    ) -> list[Result]:
        """Wait for each image's caption or error. If the client leaves, so does its work."""
        if len(images) > MAX_IMAGES:
            raise RefusedError(413, f"A request has at most {MAX_IMAGES} images.")
        errors = await asyncio.to_thread(lambda: list(map(_too_large, images)))
        usable = [image for image, error in zip(images, errors, strict=True) if not error]
        futures = self.queue.submit(usable, options)
        work = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
        leaving = asyncio.ensure_future(request.receive())  # The body has been read.
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        finally:
            leaving.cancel()
            for future in futures:
                future.cancel()
        if not work.done():
            raise RefusedError(499, "The client has left.")
        results = (future.result() for future in futures)
        return [error or next(results) for error in errors]


async def parsed(request: Request, kind: type[Body]) -> Body:
    """Return a JSON body. An error names the place, and never quotes what may be an image."""
    try:
        return kind.model_validate_json(await request.body())
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[-1]
        place = ".".join(str(part)[:40] for part in first["loc"] if "[" not in str(part))
        raise RefusedError(400, f"{place or 'The body'}: {first['msg'][:200]}") from None


def refuse_given(body: pydantic.BaseModel, *names: str) -> None:
    """Refuse the parameters that would change what an answer means."""
    for name in names:
        if (body.model_extra or {}).get(name):
            raise RefusedError(400, f"A captioner cannot honour `{name}`. Leave it out.")


def decoded(image: str) -> bytes:
    """Return the bytes of base64, or of a data URL. No address is ever fetched."""
    data = image.partition(";base64,")[2] if image.startswith("data:") else image
    try:
        return base64.b64decode("".join(data.split()), b"-_", validate=True)
    except ValueError:
        raise RefusedError(
            400, "An image must be in base64, or a data URL. The server fetches no address or path."
        ) from None


def _too_large(image: bytes) -> ImageError | None:
    with contextlib.suppress(ImageError), opened(io.BytesIO(image), "") as header:
        if header.width * header.height > MAX_PIXELS:
            return ImageError(f"The image has over {MAX_PIXELS // 10**6} megapixels.")
    return None
