"""Conversations about an image, as LLaVA, ShareGPT, OpenAI, Gemini and Qwen-VL store them."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_ROLE_KEYS = ("role", "from", "speaker", "author")
_CONTENT_KEYS = ("content", "value", "text", "parts")
_MODEL_ROLES = ("assistant", "gpt", "model", "bot", "chatgpt", "ai")
_ANSWER_KEYS = (*_MODEL_ROLES, "answer", "response")  # Of a turn that has both sides.
_PRINTED = re.compile(r'\s*\[\s*\{\s*"')
_IMAGE_KEYS = re.compile(r"(?i)images?|image_?(url|path)|url|path|file_?(data|uri)")
_IMAGE_TAG = re.compile(r"<img>(.*?)</img>")


class Chat(NamedTuple):
    """What the model says, turn by turn, and the images that the messages name."""

    answers: list[str]
    images: list[str]


def read_chat(value: Any) -> Chat | None:
    """Return the conversation, if the value is a list of messages in which the model speaks."""
    if isinstance(value, str) and _PRINTED.match(value):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict) and isinstance(_first(value, _ROLE_KEYS), list):
        columns = {key: column for key, column in value.items() if isinstance(column, list)}
        value = [dict(zip(columns, x, strict=True)) for x in zip(*columns.values(), strict=False)]
    if not isinstance(value, list) or not all(isinstance(turn, dict) for turn in value):
        return None
    answers, images = [], []
    for turn in value:
        role = str(_first(turn, _ROLE_KEYS)).lower().strip("<|> ")
        said = _first(turn, _CONTENT_KEYS) if role in _MODEL_ROLES else _first(turn, _ANSWER_KEYS)
        if said is not None:
            answers.append(_text(said))
        else:
            images += [*_images(turn), *_IMAGE_TAG.findall(_text(_first(turn, _CONTENT_KEYS)))]
    return Chat(answers, list(dict.fromkeys(images))) if answers else None


def _first(turn: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((turn[key] for key in keys if turn.get(key) is not None), None)


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (_first(part, _CONTENT_KEYS) if isinstance(part, dict) else part for part in parts)
    return " ".join(text for text in texts if isinstance(text, str))


def _images(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _images(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _images(item, key)
    elif isinstance(value, str) and _IMAGE_KEYS.fullmatch(key):
        yield value
