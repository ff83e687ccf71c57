"""What a change costs `general`: in CIDEr, in naming objects, and in reading signs.

python studies/general.py record before.json flickr8k/ objects/ signs/ [--precision int8]
python studies/general.py compare flickr8k/ before.json after.json

objects/ has ImageNet photos called ID_NUMBER_LABEL.jpg, and studies/signs.py draws signs/.
CIDEr is on the validation split, or with --split on another. Recording can be resumed.
"""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mtsm
from mtsm.inference.loop import Extracted, caption_each
from mtsm.inference.matching import default_matcher
from mtsm.metrics.bootstrap import Difference
from mtsm.utils.iteration import chunked

QUESTION: dict[str, Any] = {
    "prompt": "What does the sign say?",
    "max_length": 16,
    "whole_sentences": False,
}

Record = dict[str, dict[str, str]]  # For each set of images, each file's caption.


def record(options: argparse.Namespace) -> None:
    sets = {
        "photos": [one.path for one in mtsm.load_dataset(options.dataset).split(options.split)],
        "objects": sorted(options.objects.glob("*.jpg")),
        "signs": sorted(options.signs.glob("*.png")),
    }
    captioner = mtsm.load(options.model, precision=options.precision)
    found: Record = json.loads(options.out.read_text()) if options.out.exists() else {}
    for name in options.sets:
        own = found.setdefault(name, {})
        for paths in chunked((path for path in sets[name] if path.name not in own), 32):
            captions = captioner.caption(paths, **(QUESTION if name == "signs" else {}))
            own |= {path.name: one.text for path, one in zip(paths, captions, strict=True)}
            options.out.write_text(json.dumps(found, indent=1))


def from_store(captioner: mtsm.ImageCaptioner[Any], paths: Sequence[Path], **options: Any) -> Any:
    """Return the files' results by way of the feature store, so that a tower sees each once."""
    examples = tuple(mtsm.Example(str(path), str(path), "val", (), path) for path in paths)
    dataset = mtsm.Dataset(examples, "folder", Path())
    runtime: Any = captioner.runtime  # In int8 the captioner has no Keras extractor.
    store = mtsm.extract_features(dataset, runtime.extractor)
    embeddings = default_matcher(captioner.runtime.precision).stored_embeddings(dataset, False)
    stored = (Extracted(store[x.key()], x.path, embeddings[x.path]) for x in examples)
    return list(caption_each(captioner.runtime, stored, **options))


def names_object(file: str, caption: str) -> bool:
    """The label's last word must be in the caption. A synonym does not count."""
    labels = Path(file).stem.split("_", 2)[2].lower().split("_or_")
    nouns = (label.partition("_with_")[0].rpartition("_")[2] for label in labels)
    words = caption.lower()
    return any(re.search(rf"\b{re.escape(noun)}(s|es)?\b", words) for noun in nouns)


def reads_sign(file: str, answer: str) -> bool:
    return all(word in answer.upper() for word in Path(file).stem.split("_")[1:])


def compare(options: argparse.Namespace) -> None:
    before, after = (json.loads(path.read_text()) for path in (options.before, options.after))
    if "photos" in before.keys() & after.keys():
        examples = mtsm.load_dataset(options.dataset).split(options.split)
        references: dict[Any, Any] = {one.path.name: one.captions for one in examples}
        old, new = (
            mtsm.score(one["photos"], references, use_java=False) for one in (before, after)
        )
        print(f"CIDEr: {old['CIDEr']:.1f}, {new['CIDEr']:.1f}, {mtsm.compare(new, old)['CIDEr']}")
    for name, is_right in ("objects", names_object), ("signs", reads_sign):
        if name in before.keys() & after.keys():
            print(f"{name}, {change_in_naming(before[name], after[name], is_right)}")


def change_in_naming(
    before: dict[str, str],
    after: dict[str, str],
    is_right: Callable[[str, str], bool] = names_object,
) -> str:
    right = [[is_right(file, one[file]) for file in before] for one in (before, after)]
    was, now = 100 * np.array(right, float)
    resampled = np.random.default_rng(0).choice(now - was, (2000, len(now))).mean(axis=1)
    change = Difference(now.mean() - was.mean(), *np.percentile(resampled, [2.5, 97.5]))
    return f"% right: {was.mean():.1f}, {now.mean():.1f}, {change}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    recording, comparing = commands.add_parser("record"), commands.add_parser("compare")
    for name in "out", "dataset", "objects", "signs":
        recording.add_argument(name, type=Path)
    recording.add_argument("--model", default="general")
    recording.add_argument("--precision")
    recording.add_argument("--sets", nargs="+", default=["photos", "objects", "signs"])
    recording.set_defaults(run=record)
    for name in "dataset", "before", "after":
        comparing.add_argument(name, type=Path)
    comparing.set_defaults(run=compare)
    for command in recording, comparing:
        command.add_argument("--split", default="val")
    arguments = parser.parse_args()
    arguments.run(arguments)
