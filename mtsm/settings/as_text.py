"""Settings as text: what `--set` is given, and what an error says of them."""

from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from mtsm.errors import SettingsError


def parse_changes(texts: Iterable[str]) -> dict[str, str]:
    """Return what `Settings.override` takes, from the values of `--set GROUP.KEY=VALUE`."""
    changes = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise SettingsError(f"{text!r} is not GROUP.KEY=VALUE, such as model.width=128.")
        changes[name.strip()] = value.strip()
    return changes


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = "") -> str:
    """Describe each value that differs, for an error message. Empty if none does."""
    return "; ".join(
        f"{prefix}{name} is {stored[name]!r} there and {value!r} here"
        for name, value in wanted.items()
        if stored[name] != value
    )


def explain(error: pydantic.ValidationError) -> str:
    """Return a sentence for each wrong value."""
    return "\n".join(map(_explain, error.errors()))


def _explain(error: Mapping[str, Any]) -> str:
    name = ".".join(map(str, error["loc"])).removeprefix("settings.")
    if error["type"] == "value_error":
        return f"In the {name} settings, {error['ctx']['error']}."
    return f"{name} cannot be {error['input']!r}. {error['msg']}."
