"""Small trials of the language model: geometry, size, another language, and as a teacher.

python studies/language_model.py geometry coco/
python studies/language_model.py size coco/ --objects objects/
python studies/language_model.py language flickr8k/ --captions german.csv
python studies/language_model.py teacher flickr8k/

Each model keeps its last epoch, and is scored on about 200 validation images. It can be resumed.
"""

import argparse
import dataclasses
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from general import change_in_naming, from_store
from results import table

import mtsm


@dataclasses.dataclass
class Trial:
    dataset: mtsm.Dataset
    out: Path
    precision: str  # The language model's, for its features and its training.
    objects: Path | None = None

    @property
    def language_model(self) -> dict[str, Any]:
        return {"features.precision": self.precision, "train.precision": self.precision}

    def every(self, split: str, stride: int) -> mtsm.Dataset:
        return self.having(x for x in self.dataset.split(split).examples[::stride] if x.captions)

    def having(self, examples: Iterable[mtsm.Example]) -> mtsm.Dataset:
        return dataclasses.replace(self.dataset, examples=tuple(examples))

    def score(
        self, name: str, train: mtsm.Dataset, preset: str, start: str | None = None, **changes: Any
    ) -> mtsm.Scores:
        run, settings = self.out / name, mtsm.get_preset(preset).override(changes)
        mtsm.train(train, run, settings, chosen=changes, from_run=start, resume=True)
        return self.validate(mtsm.load(run))

    def validate(self, captioner: mtsm.ImageCaptioner[Any]) -> mtsm.Scores:
        stride = max(len(self.dataset.split("val")) // 200, 1)
        # A language model that repeats itself would otherwise keep its batch for 256 steps.
        return mtsm.evaluate(captioner, self.every("val", stride), max_length=51)


def geometry(trial: Trial) -> dict[str, mtsm.Scores]:
    train, scores = trial.dataset.split("train").take(200), {}
    for mixer in "attention", "geometric":
        changes = trial.language_model | {"model.encoder_mixer": mixer}
        scores[mixer] = trial.score(mixer, train, "mtsm-lm", **changes)
    return scores


def size(trial: Trial) -> dict[str, mtsm.Scores]:
    train, scores, named = trial.every("train", 4).take(300), {}, []
    changes: dict[str, Any] = {"train.epochs": 1, "features.resize": "bicubic"}
    changes |= trial.language_model
    photos = sorted(trial.objects.glob("*.jpg"))[::5] if trial.objects else []
    for preset in "mtsm-lm", "mtsm-lm-500m":
        scores[preset] = trial.score(preset, train, preset, **changes)
        if photos:
            captioner = mtsm.load(trial.out / preset)
            captioner.caption(photos[:2])  # The first call traces.
            start, timed = time.perf_counter(), captioner.caption(photos[::12])
            print(f"{preset}: {(time.perf_counter() - start) / len(timed):.2f} s a photo")
            captions = from_store(captioner, photos)
            named.append({x.name: one.text for x, one in zip(photos, captions, strict=True)})
    if named:
        print(f"Objects, {change_in_naming(named[0], named[1])}")
    return scores


def language(trial: Trial) -> dict[str, mtsm.Scores]:
    train = trial.every("train", 8).take(200)
    return {
        "mtsm-fast": trial.score("fast", train, "mtsm-fast"),
        "general": trial.score("tuned", train, "mtsm-lm", "general", **trial.language_model),
    }


def teacher(trial: Trial) -> dict[str, mtsm.Scores]:
    """The students learn from images of the test split, which `general` has not been trained on."""
    general, images = mtsm.load("general", precision=trial.precision), trial.every("test", 2)
    captions = from_store(general, [one.path for one in images], num_captions=3)
    taught = [tuple(candidate.text for candidate in one.candidates) for one in captions]
    labels = {
        "one-reference": [one.captions[:1] for one in images],
        "one-from-general": [own[:1] for own in taught],
        "three-from-general": taught,
    }
    scores = {}
    for name, captions in labels.items():
        pairs = zip(images, captions, strict=True)
        examples = (dataclasses.replace(one, split="train", captions=own) for one, own in pairs)
        scores[name] = trial.score(name, trial.having(examples), "mtsm-fast")
    return scores | {"general": trial.validate(general)}


def with_captions(dataset: mtsm.Dataset, other: mtsm.Dataset) -> mtsm.Dataset:
    captions = {example.path: example.captions for example in other}
    examples = (dataclasses.replace(x, captions=captions.get(x.path, ())) for x in dataset)
    return dataclasses.replace(dataset, examples=tuple(examples))


def report(scores: Mapping[str, mtsm.Scores]) -> None:
    first = next(iter(scores.values()))
    header = "Model", "BLEU-4", "CIDEr", "Compared with the first", "A caption"
    rows = []
    for name, own in scores.items():
        gain = "" if own is first else mtsm.compare(own, first)["CIDEr"]
        caption = next(iter(own.captions.values()))
        rows.append((name, f"{own['BLEU-4']:.1f}", f"{own['CIDEr']:.1f}", gain, caption))
    print(table(header, rows))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (geometry, size, language, teacher)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--captions", type=Path, help="A table of other captions for its images.")
    parser.add_argument("--objects", type=Path, help="For `size`: photos, as in general.py.")
    parser.add_argument("--precision", default="float32", choices=["float32", "mixed_bfloat16"])
    parser.add_argument("--out", type=Path, default=Path("runs", "studies"))
    options = parser.parse_args()
    data, other = mtsm.load_dataset(options.dataset), options.captions
    if other:
        data = with_captions(data, mtsm.load_dataset(other, images=options.dataset))
    trial = Trial(data, options.out / options.study, options.precision, options.objects)
    report(studies[options.study](trial))
