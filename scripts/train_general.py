"""Train `general`, in the form in which the package ships it.

python scripts/train_general.py flickr8k/ coco/

It is one epoch of `mtsm-lm` in three styles, on COCO's training split, a quarter of Flickr8k's and
drawn pictures, and then one of SCST on sentences. Run it again to resume.
"""

import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path

import drawn_pictures
from lexicon import Lexicon
from shipping import Sources, Stage, train_and_ship
from style_targets import detailed_of, keywords_of, most_typical

import mtsm
from mtsm.settings.groups import Style
from mtsm.utils.files import atomic_path, write_json
from mtsm.utils.iteration import chunked

DRAWN_SHARE = 0.6  # Of the number of COCO's photos.
STAMPED_EVERY, DETAILED_EVERY = 8, 5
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


def training_photos(dataset: mtsm.Dataset) -> list[mtsm.Example]:
    return [
        dataclasses.replace(one, captions=tuple(map(as_sentence, one.captions)))
        for one in dataset.split("train")
    ]


def styled(example: mtsm.Example, detailed: str | None, keywords: str) -> mtsm.Example:
    """Return an example of sentences with its texts in the other two styles, if it has them."""
    more: dict[Style, str | None] = {"detailed": detailed, "keywords": keywords}
    texts = {style: text for style, text in more.items() if text}
    plain: list[Style] = ["sentence"] * len(example.captions)
    captions = *example.captions, *texts.values()
    return dataclasses.replace(example, captions=captions, styles=(*plain, *texts))


def drawn(sources: Sources) -> list[mtsm.Example]:
    """Return pictures of words. Each one's first caption is its sentence."""
    sources.folder.mkdir(parents=True, exist_ok=True)
    scenes = [(one.path, most_typical(one.captions)) for one in training_photos(sources.coco)]
    examples = []
    for number in range(round(DRAWN_SHARE * len(scenes))):
        image, sentences, keywords = drawn_pictures.draw(number, scenes)
        if not (path := sources.folder / f"drawn-{number}.png").exists():
            with atomic_path(path) as scratch:
                image.save(scratch, "PNG")
        # The loss is a mean over tokens, and a photo has five sentences.
        plain = mtsm.Example(path.name, path.name, "train", (sentences[0],) * 3, path)
        examples.append(styled(plain, " ".join(sentences), ", ".join(dict.fromkeys(keywords))))
    return examples


def base_texts(photos: mtsm.Dataset, settings: mtsm.Settings, file: Path) -> dict[str, str]:
    """Return what SmolVLM itself says of each photo, at length."""
    found = json.loads(file.read_text()) if file.exists() else {}
    if left := [one for one in photos if one.name not in found]:
        store = mtsm.extract_features(photos, mtsm.RegionExtractor(settings.features))
        vocabulary = mtsm.Subwords(settings.text)
        model = mtsm.Captioner(vocabulary, settings.model, dtype=settings.train.precision)
        for batch in chunked(left, 32):
            regions = mtsm.pad_regions([store[one.key()] for one in batch])
            texts = model.generate(regions, 1, 100, prompt=IN_DETAIL).token_ids.numpy()[:, 0]
            found |= {x.name: vocabulary.decode(ids) for x, ids in zip(batch, texts, strict=True)}
            write_json(file, found)
    return found


def having(sources: Sources, examples: Sequence[mtsm.Example]) -> mtsm.Dataset:
    return dataclasses.replace(sources.flickr8k, examples=tuple(examples))


def in_three_styles(sources: Sources, settings: mtsm.Settings) -> mtsm.Dataset:
    """Return drawn pictures, and photos with their references, keywords and some details."""
    examples, coco = drawn(sources), training_photos(sources.coco)
    for number in range(0, len(coco), STAMPED_EVERY):
        path = sources.folder / f"stamped-{number}.png"
        drawn_pictures.stamped(number, coco[number].path).save(path)
        coco[number] = dataclasses.replace(coco[number], path=path)
    flickr8k = training_photos(sources.flickr8k)
    lexicon = Lexicon([one.captions for one in (*coco, *flickr8k)])
    # With a stride, since neighbouring names are often one photographer's.
    photos = [*coco, *flickr8k[1::4]]
    described = having(sources, photos[::DETAILED_EVERY])
    texts = base_texts(described, settings, sources.folder / "texts.json")
    for one in photos:
        references, text = one.captions, texts.get(one.name)
        detailed = text and detailed_of(text, references, lexicon, most_typical(references))
        keywords = ", ".join(keywords_of(references, lexicon))
        examples.append(styled(one, detailed, keywords))
    return having(sources, examples)


def sentences(sources: Sources, _: mtsm.Settings) -> mtsm.Dataset:
    """Return new photos of Flickr8k, some of COCO's, and enough drawn ones to keep it reading."""
    pictures = [
        dataclasses.replace(x, captions=x.captions[:1], styles=()) for x in drawn(sources)[::13]
    ]
    flickr8k, coco = map(training_photos, (sources.flickr8k, sources.coco))
    return having(sources, [*flickr8k[3::4], *coco[1::2], *pictures])


SETTINGS = mtsm.get_preset("mtsm-lm").override({"train.epochs": 1, "features.resize": "bicubic"})
# A stage of its own, so that `--from general` does not inherit SCST.
SCST = {"train.epochs": 0, "scst.epochs": 1, "scst.learning_rate": 1e-4, "scst.temperature": 0.7}
SCST["scst.clip_norm"] = 0.1  # A drawn picture has one reference, so its rewards are far larger.
STAGES = [
    Stage(SETTINGS.override({"text.max_length": 112}), in_three_styles),
    # All of SCST's change gives padding, such as "pebbles are in a lot", and lowers COCO's CIDEr.
    Stage(SETTINGS.override(SCST | {"decode.max_length": 32}), sentences, share=0.6),
]

if __name__ == "__main__":
    train_and_ship(__doc__, SETTINGS, STAGES, run="general", name="general", in_16_bits=True)
