"""A caption and its keywords as the JSON that a request's schema asks for."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import pydantic

from mtsm.concepts.recognition import keywords_of
from mtsm.inference.caption import Caption
from mtsm.server.limits import RefusedError

_TEXTS, _LISTS = ("caption", "description"), ("keywords", "tags", "labels")
_NUMBERS = "confidence", "topicality"  # PhotoPrism's. Both are the calibrated confidence.
_CAN_WRITE = (
    "In JSON the model writes only a `caption` or `description`, and a list of `keywords`, `tags` "
    "or `labels`: texts, or objects with a `name` and a `confidence`."
)


class _Schema(pydantic.BaseModel):
    type: str | list[str] = []
    properties: dict[str, "_Schema"] = {}
    required: list[str] = []
    items: "_Schema | None" = None
    enum: list[Any] | None = None
    max_items: int | None = pydantic.Field(default=None, alias="maxItems", ge=0)
    any_of: list["_Schema"] = pydantic.Field(default=[], alias="anyOf")
    reference: str = pydantic.Field(default="", alias="$ref")
    definitions: dict[str, "_Schema"] = pydantic.Field(
        default={}, validation_alias=pydantic.AliasChoices("$defs", "definitions")
    )

    def allows(self, kind: str) -> bool:
        return not self.type or kind in ([self.type] if isinstance(self.type, str) else self.type)


class Form(NamedTuple):
    """How each key of the answer is filled in."""

    fields: dict[str, Callable[[Caption], Any]]

    @property
    def needs_keywords(self) -> bool:
        """Whether it has a list."""
        return any(name.lower() in _LISTS for name in self.fields)

    def filled(self, caption: Caption) -> str:
        """Return the JSON."""
        return json.dumps({name: value(caption) for name, value in self.fields.items()})


def form_for(schema: dict[str, Any], text: str) -> Form:
    """Refuse a schema that asks for anything else. Without one, the text must name a list."""
    try:
        root = _Schema.model_validate(schema or _implied_by(text))
    except pydantic.ValidationError:
        raise RefusedError(400, f"The schema is not valid. {_CAN_WRITE}") from None

    def resolved(part: _Schema) -> _Schema:
        part = next((one for one in part.any_of if one.type != "null"), part)
        return root.definitions.get(part.reference.rpartition("/")[2], part)

    fields: dict[str, Callable[[Caption], Any]] = {}
    for name, declared in (whole := resolved(root)).properties.items():
        part = resolved(declared)
        if name.lower() in _TEXTS and part.allows("string") and part.enum is None:
            fields[name] = lambda caption: caption.text
        elif name.lower() in _LISTS and part.allows("array"):
            fields[name] = _list_of(resolved(part.items or _Schema()), part.max_items)
    _refuse([name for name in (*whole.properties, *whole.required) if name not in fields])
    if not fields:
        raise RefusedError(400, _CAN_WRITE)
    return Form(fields)


def _list_of(item: _Schema, most: int | None) -> Callable[[Caption], list[Any]]:
    keys = [key for key in ("name", *_NUMBERS) if key in item.properties]
    _refuse(
        [key for key in (item.required if "name" in keys else item.properties) if key not in keys]
    )
    if not ("name" in keys or (not keys and item.allows("string"))):
        raise RefusedError(400, _CAN_WRITE)

    def listed(caption: Caption) -> list[Any]:
        return [
            dict.fromkeys(keys, round(confidence, 3)) | {"name": name} if keys else name
            for name, confidence in keywords_of(caption.concepts or ()).items()
            if item.enum is None or name in item.enum
        ][:most]

    return listed


def _implied_by(text: str) -> dict[str, Any]:
    """Karakeep and PhotoPrism can ask for JSON with no schema."""
    if "nsfw" in text.lower():
        _refuse(["NSFW"])
    if '"tags"' in text:
        return {"properties": {"tags": {}}}
    label: dict[str, Any] = {"properties": {key: {} for key in ("name", *_NUMBERS)}}
    return {"properties": {"labels": {"items": label}}} if "label" in text.lower() else {}


def _refuse(names: list[str]) -> None:
    if names:
        listed = ", ".join(f"`{name[:40]}`" for name in list(dict.fromkeys(names))[:10])
        raise RefusedError(400, f"The model cannot fill in {listed}. {_CAN_WRITE}")
