"""Train `general`, in the form in which the package ships it.

python scripts/train_general.py flickr8k/ coco/

It is one epoch of `mtsm-lm` on COCO's training split and an eighth of Flickr8k's, one of SCST with
a quarter of those COCO images, and one that adds detailed captions, keywords and drawn pictures.
A tenth of Flickr8k's validation split validates the first two. Run it again to resume.
"""

import dataclasses
import functools
import json
import re
from pathlib import Path

import drawn_pictures
import numpy as np
from shipping import Stage, train_and_ship
from style_targets import detailed_of, keywords_of, nouns_in

import mtsm
from mtsm.text.styles import Detailed, Keywords
from mtsm.utils.files import write_json
from mtsm.utils.iteration import chunked

DRAWN_SHARE = 0.55  # Of the number of photos.
STAMPED_EVERY = 8


def as_sentence(caption: str) -> str:
    """Return a caption as it would be printed, since the model copies its captions' style.

    Flickr8k's are tokenised, as in "a dog 's ball , red .", and some of COCO's are all in capitals
    or lack a capital or a full stop.
    """
    text = " ".join((caption.lower() if caption.isupper() else caption).split())
    text = re.sub(r'" (.+?) "', r'"\1"', text).replace("( ", "(")
    text = re.sub(r" ([.,;:!?)]|'s\b|n't\b)", r"\1", text).rstrip(",;:")
    return text[:1].upper() + text[1:] + ("" if re.search(r'[.!?]"?$', text) else ".")


def sample(flickr8k: mtsm.Dataset, coco: mtsm.Dataset, coco_stride: int = 1) -> mtsm.Dataset:
    # With a stride, since neighbouring names are often one photographer's.
    training, validation = flickr8k.split("train").examples, flickr8k.split("val").examples
    examples = (
        dataclasses.replace(example, captions=tuple(map(as_sentence, example.captions)))
        for example in (
            *coco.split("train").examples[::coco_stride],
            *training[::8],
            *validation[::10],
        )
    )
    return dataclasses.replace(flickr8k, examples=tuple(examples))


def best_own_captions(
    photos: mtsm.Dataset, run: mtsm.RunFolder, settings: mtsm.Settings, file: Path
) -> dict[str, str]:
    """Return each photo's beam with the highest CIDEr. References would undo what SCST taught."""
    found = json.loads(file.read_text()) if file.exists() else {}
    if left := [index for index, one in enumerate(photos) if one.name not in found]:
        store = mtsm.extract_features(photos, mtsm.RegionExtractor(settings.features))
        model = run.read_model().copy(settings.train.precision)
        reward = mtsm.make_reward("cider", photos, model.vocabulary)
        for indices in chunked(left, 16):
            regions = mtsm.pad_regions([store[photos[index].key()] for index in indices])
            beams = model.generate(regions, max_length=24, num_captions=4).token_ids.numpy()
            for index, own in zip(indices, beams, strict=True):
                best = own[reward(own, np.full(len(own), index)).argmax()]
                found[photos[index].name] = as_sentence(model.vocabulary.decode(best))
            write_json(file, found)
    return found


def in_three_styles(
    dataset: mtsm.Dataset, run: mtsm.RunFolder, settings: mtsm.Settings, folder: Path
) -> mtsm.Dataset:
    """Give the training photos all three kinds of caption, and add drawn pictures.

    There is no validation split: it would keep the starting model, which knows sentences alone.
    """
    folder.mkdir(parents=True, exist_ok=True)
    photos, examples = list(dataset.split("train")), []
    paths = [one.path for one in photos]
    for number in range(0, len(photos), STAMPED_EVERY):
        drawn_pictures.stamped(number, paths[number]).save(path := folder / f"stamped-{number}.png")
        photos[number] = dataclasses.replace(photos[number], path=path)
    stamped = dataclasses.replace(dataset, examples=tuple(photos))
    own = best_own_captions(stamped, run, settings, folder / "captions.json")
    nouns = nouns_in(dataset.captions)
    scenes = [(path, own[one.name]) for path, one in zip(paths, photos, strict=True)]

    def styled(sentences: list[str], keywords: list[str]) -> tuple[str, ...]:
        # The loss is a mean over tokens, so the short caption comes twice.
        listed = ", ".join(list(dict.fromkeys(keywords))[:10])
        return *sentences[:1] * 2, Detailed(" ".join(sentences)), *[Keywords(listed)] * bool(listed)

    for one in photos:
        sentences = detailed_of(own[one.name], one.captions)
        captions = styled(sentences, keywords_of(one.captions, nouns))
        examples.append(dataclasses.replace(one, captions=captions))
    for number in range(round(DRAWN_SHARE * len(photos))):
        image, sentences, keywords = drawn_pictures.draw(number, scenes)
        image.save(path := folder / f"drawn-{number}.png")
        examples.append(
            mtsm.Example(path.name, path.name, "train", styled(sentences, keywords), path)
        )
    return dataclasses.replace(dataset, examples=tuple(examples))


SETTINGS = mtsm.get_preset("mtsm-lm").override({"train.epochs": 1})
# A stage of its own, so that `--from general` does not inherit SCST.
SCST = {"train.epochs": 0, "scst.epochs": 1, "scst.learning_rate": 1e-4, "scst.temperature": 0.7}
STYLES = {"train.learning_rate": 5e-4, "text.max_length": 96}
STAGES = [
    Stage(SETTINGS, sample),
    Stage(SETTINGS.override(SCST), functools.partial(sample, coco_stride=4)),
    Stage(SETTINGS.override(STYLES), sample, in_three_styles),
]

if __name__ == "__main__":
    train_and_ship(__doc__, STAGES, run="general", name="general", in_16_bits=True)
