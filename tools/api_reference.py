"""Write docs/reference/api.md from the docstrings of the public names. `make api` runs this."""

import functools
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import griffe
import griffe2md
import pydantic

import mtsm
import mtsm.errors

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference" / "api.md"

IMPORTS = """\
import keras
import numpy as np
import tensorflow as tf

import mtsm
"""
NAMES = """\
dataset = mtsm.load_dataset("photos/")
captioner = mtsm.load("run/")
model, vocabulary = captioner.model, captioner.model.vocabulary
store = mtsm.extract_features(dataset, captioner.extractor)
"""
INTRODUCTION = f"""\
<!-- `make api` writes this page. Edit the docstrings instead. -->

# Python API

This page lists every public name. [The guide to Python](../guides/python.md) shows how they fit
together, and [the settings](settings.md) have a page of their own. `**kwargs` go to the Keras base
class.

The examples assume a photo `dog.jpg`, a [data set](datasets.md) `photos/` with train, val and test
splits, a run from `mtsm train photos/ --out run/`, and these names:

```python
{IMPORTS}
{NAMES}```
"""

# A name's topic follows from the subpackage that defines it.
TOPICS = {
    "Captioning": ["inference", "outputs"],
    "Runs and exports": ["runs", "report", "exporting"],
    "Data sets and features": ["datasets", "features", "vision"],
    "Tokenizers": ["text"],
    "Models": ["models", "decoding"],
    "Layers": ["layers"],
    "Training": ["training"],
    "Scores": ["metrics", "evaluation"],
    "Settings and extensions": ["settings"],
}
# A class shows its own members that have a docstring. These classes show the ones named here
# instead, because they inherit some that users call, or have some that only the package calls.
MEMBERS = {
    "Backbone": "from_pretrained describe",
    "Candidates": "",
    "Captioner": "from_preset compile fit generate encode summary copy export",
    "Dataset": "captions splits split filter take",
    "Decoder": "project_memory call empty_cache step attention_weights prompt_inputs",
    "Ensemble": "",
    "FeatureStore": "width key_of refresh",
    "FullyConnected": "",
    "GeometricAttention": "",
    "RegionExtractor": "from_preset extract label_name changed_weights with_precision",
    "RunFolder": "find read_settings read_history read_model",
    "SelfAttention": "",
    "SelfCriticalTrainer": "from_preset fit train_step",
    "Subwords": "",
    "Tokenizer": "from_captions to_ids to_text to_text_in_graph words encode encode_all decode",
    "Vocabulary": "build id_of",
}
_PLUMBING = re.compile(r"_.*|on|build|summary_rows|(get|from)_config|compute_(mask|output_\w+)")


class Entry(NamedTuple):
    """A public name or one of its members, as Python has it and as griffe has read it."""

    path: str
    value: Any
    source: Any


def public_names(module: Any = mtsm) -> Iterator[Entry]:
    """Yield the names of `mtsm` and of its public modules, without the errors."""
    for name in module.__all__:
        path, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value)
        elif value is not mtsm.MtsmError:
            yield Entry(path, value, _package().modules_collection[path].final_target)


def members_of(entry: Entry) -> Iterator[Entry]:
    """Yield the methods and properties that the page shows for a class."""
    if inspect.isclass(entry.value):
        own = [name for name in entry.source.members if not _PLUMBING.fullmatch(name)]
        for name in MEMBERS.get(entry.source.name, " ".join(own)).split():
            if (source := entry.source.all_members[name]).docstring:
                yield Entry(f"{entry.path}.{name}", getattr(entry.value, name), source)


def parameters_of(value: Any) -> list[inspect.Parameter]:
    """Return what a caller passes. A constructor that is Keras's own counts as taking nothing."""
    if inspect.isclass(value) and not issubclass(value, tuple | pydantic.BaseModel):
        value = value.__init__  # Keras's `__new__` takes anything.
        if not getattr(value, "__module__", "").startswith("mtsm."):
            return []
    return [one for one in inspect.signature(value).parameters.values() if one.name != "self"]


def render() -> str:
    """Return the page."""
    entries = sorted(public_names(), key=lambda entry: (_topic(entry), entry.path.lower()))
    index, sections = ["| Topic | Names |", "|---|---|"], []
    for (_, topic), group in itertools.groupby(entries, _topic):
        names = list(group)
        index.append(f"| {topic} | {', '.join(_link(entry.path) for entry in names)} |")
        sections += [f"## {topic}", *map(_section, names)]
    errors = [
        f"- `mtsm.errors.{name}`: {inspect.cleandoc(error.__doc__ or '').splitlines()[0]}"
        for name, error in inspect.getmembers(mtsm.errors, inspect.isclass)
    ]
    index.append("| Errors | [`MtsmError` and its subclasses](#errors) |")
    sections += ["## Errors", "`mtsm.MtsmError` catches all of them.", "\n".join(errors)]
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(index), *sections]) + "\n"


@functools.cache
def _package() -> Any:
    options: griffe.GoogleOptions = {"warnings": False}
    return griffe.load(
        "mtsm", search_paths=[ROOT], docstring_parser="google", docstring_options=options
    )


def _topic(entry: Entry) -> tuple[int, str]:
    subpackage = entry.source.path.split(".")[1]
    found = (pair for pair in enumerate(TOPICS) if subpackage in TOPICS[pair[1]])
    return next(found, (len(TOPICS), subpackage.capitalize()))


def _link(path: str) -> str:
    return f"[`{path.removeprefix('mtsm.')}`](#{path.replace('.', '').lower()})"


def _section(entry: Entry) -> str:
    parts = [f"### `{entry.path}`"]
    if callable(entry.value) and entry.value.__name__ != entry.source.name:
        return f"{parts[0]}\n\nThis is another name for {_link(f'mtsm.{entry.value.__name__}')}."
    if callable(entry.value):
        bases = getattr(entry.value, "__bases__", ())
        public = [_link(other.path) for other in public_names() if other.value in bases]
        parts += [f"`{_signature(entry)}`" + "".join(f", a subclass of {x}" for x in public)]
    parts.append(_docstring(entry.source))
    for member in members_of(entry):
        parts += [f"#### `{_signature(member).removeprefix('mtsm.')}`", _docstring(member.source)]
    return "\n\n".join(filter(None, parts))


def _signature(entry: Entry) -> str:
    """Return the call without annotations, most of which name the package's inner types."""
    if not callable(entry.value):
        return entry.path
    parameters = [
        one.replace(annotation=one.empty, default=_default(one.default))
        for one in parameters_of(entry.value)
    ]
    return f"{entry.path}{inspect.Signature(parameters)}".replace("Ellipsis", "…").replace("'", '"')


def _default(value: Any) -> Any:
    if isinstance(value, Path):  # A shipped model, which is also known by its name.
        return value.name
    is_plain = isinstance(value, str | int | float | tuple | None)
    return value if is_plain or value is inspect.Parameter.empty else ...


def _docstring(source: Any) -> str:
    """Render it with griffe2md, without its links to types and attributes, which lead nowhere."""
    if not source.docstring:
        return ""
    titles = {"parameters": "Arguments:", "attributes": "Attributes:"}
    sections = [
        griffe.DocstringSectionParameters(
            [
                griffe.DocstringParameter(
                    f"`{x.name}`", description=" ".join(x.description.split())
                )
                for x in section.value
            ],
            titles[section.kind.value],
        )
        if section.kind.value in titles
        else section
        for section in source.docstring.parsed
    ]
    template = _environment().get_template("docstring.md.jinja")
    text = template.render(docstring_sections=sections, config=griffe2md.default_config)
    return text.replace("\nExample:\n", "\n**Example:**\n").strip()


_environment = functools.cache(griffe2md.prepare_env)

if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
