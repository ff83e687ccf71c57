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
from lexicon import Lexicon
from shipping import Stage, train_and_ship
from style_targets import detailed_of, keywords_of

import mtsm
from mtsm.text.styles import Detailed, Keywords
from mtsm.utils.files import write_json
from mtsm.utils.iteration import chunked

DRAWN_SHARE = 0.55  # Of the number of photos.
STAMPED_EVERY = 8
IN_DETAIL = "Describe this image in detail."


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


def own_texts(
    photos: mtsm.Dataset, run: mtsm.RunFolder, settings: mtsm.Settings, file: Path
) -> dict[str, list[str]]:
    """Return each photo's beam with the highest CIDEr, and what the base model says at length.

    References in the beams' place would undo what SCST taught.
    """
    found = json.loads(file.read_text()) if file.exists() else {}
    if left := [index for index, one in enumerate(photos) if one.name not in found]:
        store = mtsm.extract_features(photos, mtsm.RegionExtractor(settings.features))
        model = run.read_model().copy(settings.train.precision)
        reward = mtsm.make_reward("cider", photos, model.vocabulary)
        for indices in chunked(left, 32):
            regions = mtsm.pad_regions([store[photos[index].key()] for index in indices])
            beams = model.generate(regions, max_length=24, num_captions=4).token_ids.numpy()
            long = model.generate(regions, 1, 100, prompt=IN_DETAIL).token_ids.numpy()[:, 0]
            for index, own, text in zip(indices, beams, long, strict=True):
                best = own[reward(own, np.full(len(own), index)).argmax()]
                sentence, text = map(model.vocabulary.decode, (best, text))
                found[photos[index].name] = [as_sentence(sentence), text]
            write_json(file, found)
    return found


def in_three_styles(
    dataset: mtsm.Dataset, stride: int, run: mtsm.RunFolder, settings: mtsm.Settings, folder: Path
) -> mtsm.Dataset:
    """Give the training photos all three kinds of caption, and add drawn pictures.

    There is no validation split: it would keep the starting model, which knows sentences alone.
    """
    folder.mkdir(parents=True, exist_ok=True)
    photos, examples = list(dataset.split("train"))[::stride], []
    paths = [one.path for one in photos]
    for number in range(0, len(photos), STAMPED_EVERY):
        drawn_pictures.stamped(number, paths[number]).save(path := folder / f"stamped-{number}.png")
        photos[number] = dataclasses.replace(photos[number], path=path)
    stamped = dataclasses.replace(dataset, examples=tuple(photos))
    own = own_texts(stamped, run, settings, folder / "texts.json")
    lexicon = Lexicon([one.captions for one in dataset.split("train")])
    scenes = [(path, own[one.name][0]) for path, one in zip(paths, photos, strict=True)]

    def styled(sentence: str, detailed: str | None, *lists: list[str]) -> tuple[str, ...]:
        listed = (Keywords(", ".join(dict.fromkeys(keywords))) for keywords in lists)
        # The loss is a mean over tokens, so the short captions come twice.
        return sentence, sentence, *filter(None, [Detailed(detailed or ""), *listed])

    for one in photos:
        sentence, text = own[one.name]
        detailed = detailed_of(text, one.captions, lexicon, sentence)
        lists = (keywords_of(one.captions[::order], lexicon) for order in (1, -1))
        examples.append(dataclasses.replace(one, captions=styled(sentence, detailed, *lists)))
    for number in range(round(DRAWN_SHARE * len(photos))):
        image, sentences, keywords = drawn_pictures.draw(number, scenes)
        image.save(path := folder / f"drawn-{number}.png")
        examples.append(
            mtsm.Example(
                path.name,
                path.name,
                "train",
                styled(sentences[0], " ".join(sentences), keywords),
                path,
            )
        )
    return dataclasses.replace(dataset, examples=tuple(examples))


SETTINGS = mtsm.get_preset("mtsm-lm").override({"train.epochs": 1})
# A stage of its own, so that `--from general` does not inherit SCST.
SCST = {"train.epochs": 0, "scst.epochs": 1, "scst.learning_rate": 1e-4, "scst.temperature": 0.7}
STYLES = {"train.learning_rate": 5e-4, "text.max_length": 112}
STAGES = [
    Stage(SETTINGS, sample),
    Stage(SETTINGS.override(SCST), functools.partial(sample, coco_stride=4)),
    Stage(SETTINGS.override(STYLES), sample, in_three_styles),
]

if __name__ == "__main__":
    train_and_ship(__doc__, STAGES, run="general", name="general", in_16_bits=True)
