"""Keywords as the JSON that PhotoPrism asks for: `{"labels": [{"name", "confidence"}]}`."""

import json
from typing import Any

from mtsm.concepts.recognition import keywords_of
from mtsm.inference.caption import Caption
from mtsm.server.limits import RefusedError

_FIELDS = "name", "confidence", "topicality"


def wanted_fields(schema: dict[str, Any], text: str) -> list[str]:
    """Return what each label has. Without a schema, the text must ask for labels."""
    if not schema and "label" in text.lower() and "nsfw" not in text.lower():
        return list(_FIELDS)
    match schema:
        case {
            "properties": {
                "labels": {"items": {"properties": {"name": _, **others}} as item}
            } as keys
        } if len(keys) == 1 and isinstance(required := item.get("required", []), list):
            if all(name in _FIELDS for name in required):
                return ["name", *(name for name in _FIELDS if name in others)]
    raise RefusedError(
        400,
        'The only JSON that the model writes is {"labels": [...]}, where a label has a name, a '
        "confidence and a topicality. It cannot say what is NSFW.",
    )


def as_json(caption: Caption, fields: list[str]) -> str:
    """Both numbers are the concept's calibrated confidence."""
    keywords = keywords_of(caption.concepts or ()).items()
    rows = (dict.fromkeys(fields, round(chance, 3)) | {"name": name} for name, chance in keywords)
    return json.dumps({"labels": list(rows)})
