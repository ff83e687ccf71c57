"""What the protocols share: from a request's model name, text and images to captions."""

import asyncio
import base64
import contextlib
import io
import re
import string
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

import pydantic
from starlette.requests import Request

from mtsm.errors import ImageError, SettingsError
from mtsm.images.opening import opened
from mtsm.inference.caption import Caption, Result
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runtimes.tf_serving.protocol import DEFAULT_MODEL
from mtsm.server import limits
from mtsm.server.json_answers import form_for
from mtsm.server.limits import MAX_IMAGES, MAX_PROMPT_CHARACTERS, RefusedError
from mtsm.server.metrics import Metrics
from mtsm.server.queue import CaptionQueue

Body = TypeVar("Body", bound=pydantic.BaseModel)

_TO_PLAIN_BASE64 = str.maketrans("-_", "+/", string.whitespace)

# Apps check a provider, and ask for a chat's title, with text alone.
WITHOUT_IMAGE = "This model describes images. Send one to get its caption."


class Message(NamedTuple):
    """A part of a chat, in any protocol."""

    role: str
    texts: Sequence[str]
    images: Sequence[str]


class Question(NamedTuple):
    """A chat request, in any protocol.

    Attributes:
        texts: The instructions, and what the user has said since the model's last answer.
        images: Those of the whole chat, in base64 or as data URLs. Only the last is captioned.
        json_schema: If the answer must be JSON: its schema, which may be empty.
    """

    model: str
    texts: Sequence[str]
    images: Sequence[str]
    max_tokens: int | None = None
    stops: Sequence[str] = ()
    json_schema: dict[str, Any] | None = None

    @classmethod
    def of_chat(cls, model: str, messages: Sequence[Message]) -> Self:
        """Leave out what the model and any tools have said."""
        answers = (index for index, one in enumerate(messages) if one.role == "assistant")
        last_answer, texts = max(answers, default=-1), list[str]()
        for index, one in enumerate(messages):
            if one.role in ("system", "developer") or (one.role == "user" and index > last_answer):
                texts += one.texts
        return cls(model, texts, [x for one in messages if one.role == "user" for x in one.images])


class Answer(NamedTuple):
    """Its text is complete before any of it is sent, so an error always has its own status."""

    text: str
    is_cut: bool

    @property
    def pieces(self) -> list[str]:
        """The words with their spaces, to stream."""
        return re.findall(r"\s*\S+|\s+", self.text)

    def within(self, question: Question) -> "Answer":
        """End it at the first stop, or after `max_tokens` words."""
        ends = (self.text.find(stop) for stop in filter(None, question.stops))
        end = min((end for end in ends if end >= 0), default=None)
        whole = Answer(self.text[:end], self.is_cut and end is None)
        text = "".join(whole.pieces[: question.max_tokens or None])
        return whole if text == whole.text else Answer(text, True)


class Service:
    """A captioner under a name, behind a queue."""

    def __init__(self, captioner: ImageCaptioner[Any], name: str) -> None:
        self.runtime, self.name, self.started = captioner.runtime, name, int(time.time())
        self.metrics = Metrics(lambda: len(self.queue))
        self.queue: CaptionQueue = CaptionQueue(captioner, self.metrics.batches.observe)
        self._headers = ThreadPoolExecutor(1)  # A header can unpack to many megabytes.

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
        """Caption a chat's newest image."""
        style, text = self.style_of(question.model), "\n".join(filter(None, question.texts)).strip()
        if not question.images:
            if question.json_schema is not None:
                raise RefusedError(400, WITHOUT_IMAGE)
            return Answer(WITHOUT_IMAGE, False).within(question)
        if len(text) > MAX_PROMPT_CHARACTERS:
            raise RefusedError(400, f"The text has over {MAX_PROMPT_CHARACTERS:,} characters.")
        options = self.options_for(style)
        form = None if question.json_schema is None else form_for(question.json_schema, text)
        if form and form.needs_keywords:
            options["keywords"] = True
        elif text and not form and style is None:
            options["prompt"] = text
        try:
            (result,) = await self.caption(request, [decoded(question.images[-1])], options)
        except SettingsError as error:
            hint = f" To have the text ignored, ask for the model {self.name}:sentence."
            raise RefusedError(400, f"{error}{hint if 'prompt' in options else ''}") from None
        if not isinstance(result, Caption):
            raise result
        if form:
            return Answer(form.filled(result), False)
        return Answer(result.text, result.truncated).within(question)

    async def caption(
        self, request: Request, images: Sequence[bytes], options: dict[str, Any]
    ) -> list[Result]:
        """Wait for each image's caption or error. If the client leaves, so does its work."""
        if len(images) > MAX_IMAGES:
            raise RefusedError(413, f"A request has at most {MAX_IMAGES} images.")
        errors = await asyncio.wrap_future(self._headers.submit(list, map(_too_large, images)))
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


async def body_of(request: Request) -> bytes:
    """Unlike `request.body`, it leaves no copy with the request."""
    return b"".join([chunk async for chunk in request.stream()])


async def parsed(request: Request, kind: type[Body]) -> Body:
    """Return a JSON body. An error names the place, and never quotes what may be an image."""
    body = await body_of(request)
    if sum(map(body.count, (b",", b"[", b"{"))) > limits.MAX_JSON_VALUES:
        raise RefusedError(413, f"A request has at most {limits.MAX_JSON_VALUES:,} values.")
    try:
        return kind.model_validate_json(body)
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
        return base64.b64decode(data.translate(_TO_PLAIN_BASE64), validate=True)
    except ValueError:
        raise RefusedError(
            400, "An image must be in base64, or a data URL. The server fetches no address or path."
        ) from None


def _too_large(image: bytes) -> ImageError | None:
    with contextlib.suppress(ImageError), opened(io.BytesIO(image), "") as header:
        is_cheap = header.format in limits.CHEAP_FORMATS
        most = limits.MAX_PIXELS if is_cheap else limits.MAX_COSTLY_PIXELS
        if header.width * header.height > most:
            return ImageError(
                f"The server takes {header.format} of up to {most // 10**6} megapixels."
            )
    return None
