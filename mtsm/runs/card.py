"""A run's model card: its data, scores and settings, and the licences of what it builds on."""

import hashlib
import html
import re
from collections.abc import Iterable, Iterator

from mtsm import __version__
from mtsm.datasets.dataset import Dataset
from mtsm.errors import RunError
from mtsm.runs.folder import SCST, RunFolder
from mtsm.runs.hub import is_hub_address
from mtsm.runs.manifest import Manifest
from mtsm.runs.selection import kept_record
from mtsm.settings.groups import FeatureSettings
from mtsm.settings.seams import APACHE, BACKBONES, SHIPPED
from mtsm.utils.files import one_line, write_text

_HUB_METADATA = "---\nlibrary_name: mtsm\npipeline_tag: image-to-text\n---\n"
_SHIPPED_TERMS = (
    "which was trained on Flickr8k and COCO. Their photographs keep their owners' Flickr licences, "
    "and several are non-commercial"
)


def write_card(run: RunFolder, dataset: Dataset | None = None) -> None:
    """Write `README.md`, unless there is one that a person has written or changed."""
    if run.card.exists() and not _is_unchanged(run.card.read_text("utf-8", "replace")):
        return
    manifest = run.load_manifest()
    sections = {
        "Data": _data(dataset),
        "Scores": _scores(run),
        "What it builds on": _foundations(manifest),
        "Settings": _table(["Setting", "Value"], _settings(manifest)),
    }
    body = (
        f"{_HUB_METADATA}\n# An image captioner\n\nIt was made with mtsm {__version__}. To use it, "
        "give this folder to `mtsm caption photo.jpg --model`. A wrong caption reads as well as a "
        "right one, so have a person check those that you publish.\n\n"
    )
    body += "".join(f"## {title}\n\n{text}\n\n" for title, text in sections.items())
    write_text(run.card, body + _seal(body))


def _seal(body: str) -> str:
    digest = hashlib.sha256(body.encode()).hexdigest()[:12]
    return f"<!-- mtsm rewrites this card until you edit it: {digest} -->\n"


def _is_unchanged(text: str) -> bool:
    body = text[: text.rfind("<!--")]
    return text == body + _seal(body)


def _data(dataset: Dataset | None) -> str:
    if dataset is None:
        return "The model was saved from Python, so mtsm does not know its data."
    # Its name alone: a card is shared, and a path would tell of the machine.
    name = "the demo set" if dataset.format == "demo" else dataset.source.resolve().name
    splits = ((split, dataset.split(split)) for split in dataset.splits)
    rows = ([split, f"{len(part):,}", f"{len(part.captions):,}"] for split, part in splits)
    return f"It was trained on {_escape(name)}, whose terms mtsm does not know.\n\n" + _table(
        ["Split", "Images", "Captions"], rows
    )


def _scores(run: RunFolder) -> str:
    kept = kept_record(run)
    names = [name for name in kept if name.startswith("val_") and name != "val_loss"]
    if not names:
        return "It has no validation scores. `mtsm evaluate` scores it on a data set."
    stage = "SCST" if kept["stage"] == SCST else "cross-entropy"
    return (
        f"On the validation split, with mtsm's own tokeniser, after epoch {kept['epoch']} of "
        f"{stage}. That split guided the training: `mtsm evaluate` gives the test scores.\n\n"
        + _table([name.removeprefix("val_") for name in names], [[f"{kept[n]:.1f}" for n in names]])
    )


def _foundations(manifest: Manifest) -> str:
    features, text = manifest.settings.features, manifest.settings.text
    if features.imported:
        networks = {features.imported: "imported features"}
    else:
        networks = {features.detector: features.detector_revision} if features.boxes else {}
        networks[features.backbone] = features.backbone_revision
    if text.tokenizer == "subwords":
        networks[text.language_model] = text.language_model_revision
    licences = {name: checkpoint.licence for name, checkpoint in BACKBONES.items()}
    licences[FeatureSettings().detector] = APACHE
    rows = (
        [name, revision, licences.get(name) or "Not known to mtsm"]
        for name, revision in networks.items()
    )
    return "\n\n".join([_table(["Weights", "Revision", "Licence"], rows), *_ancestry(manifest)])


def _ancestry(manifest: Manifest) -> Iterator[str]:
    """Yield a sentence for each run that this one descends from, as far as they are still there."""
    seen = set()
    while (origin := manifest.origin) and origin not in seen:
        seen.add(origin)
        if origin in SHIPPED:
            yield f"It descends from mtsm's `{origin}`, {_SHIPPED_TERMS}."
            return
        name = origin if is_hub_address(origin) else RunFolder(origin).path.name
        yield f"It descends from the run {_escape(name)}, whose terms apply too."
        try:
            manifest = RunFolder.find(origin).load_manifest()
        except RunError:
            return


def _settings(manifest: Manifest) -> Iterator[list[str]]:
    for group, values in manifest.to_json()["settings"].items():
        yield from ([f"{group}.{key}", str(value)] for key, value in values.items())


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *([_escape(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escape(text: str) -> str:
    """Keep users' text from becoming Markdown or HTML."""
    escaped = re.sub(r"([\\`*\[\]|~]|\b_|_\b)", r"\\\1", one_line(text))
    return html.escape(escaped, quote=False)
