"""Train `general`, in the form in which the package ships it.

python scripts/train_general.py flickr8k/ coco/

It is one epoch of `mtsm-lm` in both styles, on COCO's training split, a quarter of Flickr8k's and
drawn pictures, then one of SCST on sentences, and then one with hints. Run it again to resume.
"""

import collections
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import drawn_pictures
import numpy as np
from hinted_targets import Lesson, Teacher, shared_things, truest
from lexicon import Lexicon
from shipping import Sources, Stage, train_and_ship
from style_targets import detailed_of, most_typical

import mtsm
from mtsm.concepts.recogniser import Recogniser
from mtsm.concepts.recognition import Recognition
from mtsm.inference.loop import Extracted, caption_each
from mtsm.inference.matching import default_matcher
from mtsm.inference.pruning import pruned
from mtsm.settings.groups import Style
from mtsm.utils.files import atomic_path, write_json
from mtsm.utils.iteration import chunked

DRAWN_SHARE = 0.6  # Of the number of COCO's photos.
STAMPED_EVERY, DETAILED_EVERY = 8, 5
RARE_PHOTOS = 300  # Of Flickr8k, chosen for the rare things that their references name.
BEAMS = 5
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
        replace(one, captions=tuple(map(as_sentence, one.captions)))
        for one in dataset.split("train")
    ]


def styled(example: mtsm.Example, detailed: str | None) -> mtsm.Example:
    """Return an example of sentences with its detailed text, if it has one."""
    if not detailed:
        return example
    plain: list[Style] = ["sentence"] * len(example.captions)
    captions = *example.captions, detailed
    return replace(example, captions=captions, styles=(*plain, "detailed"))


def drawn(sources: Sources) -> list[mtsm.Example]:
    """Return pictures of words. Each one's first caption is its sentence."""
    sources.folder.mkdir(parents=True, exist_ok=True)
    scenes = [(one.path, most_typical(one.captions)) for one in training_photos(sources.coco)]
    examples = []
    for number in range(round(DRAWN_SHARE * len(scenes))):
        image, sentences = drawn_pictures.draw(number, scenes)
        if not (path := sources.folder / f"drawn-{number}.png").exists():
            with atomic_path(path) as scratch:
                image.save(scratch, "PNG")
        # The loss is a mean over tokens, and a photo has five sentences.
        plain = mtsm.Example(path.name, path.name, "train", (sentences[0],) * 3, path)
        examples.append(styled(plain, " ".join(sentences)))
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
    return replace(sources.flickr8k, examples=tuple(examples))


def in_both_styles(sources: Sources, settings: mtsm.Settings) -> mtsm.Dataset:
    """Return drawn pictures, and photos with their references and some details."""
    examples, coco = drawn(sources), training_photos(sources.coco)
    for number in range(0, len(coco), STAMPED_EVERY):
        path = sources.folder / f"stamped-{number}.png"
        drawn_pictures.stamped(number, coco[number].path).save(path)
        coco[number] = replace(coco[number], path=path)
    flickr8k = training_photos(sources.flickr8k)
    lexicon = Lexicon([one.captions for one in (*coco, *flickr8k)])
    # With a stride, since neighbouring names are often one photographer's.
    photos = [*coco, *flickr8k[1::4]]
    described = having(sources, photos[::DETAILED_EVERY])
    texts = base_texts(described, settings, sources.folder / "texts.json")
    for one in photos:
        references, text = one.captions, texts.get(one.name)
        detailed = text and detailed_of(text, references, lexicon, most_typical(references))
        examples.append(styled(one, detailed))
    return having(sources, examples)


def sentences(sources: Sources, _: mtsm.Settings) -> mtsm.Dataset:
    """Return new photos of Flickr8k, some of COCO's, and enough drawn ones to keep it reading."""
    pictures = [replace(x, captions=x.captions[:1], styles=()) for x in drawn(sources)[::13]]
    flickr8k, coco = map(training_photos, (sources.flickr8k, sources.coco))
    return having(sources, [*flickr8k[3::4], *coco[1::2], *pictures])


def own_texts(
    sources: Sources, photos: Sequence[mtsm.Example], settings: mtsm.Settings, style: Style
) -> dict[str, list[str]]:
    """Return the stage before's beams for each photo, less the details that are not supported."""
    file, precision = sources.folder / f"beams-{style}.json", settings.features.precision
    found = json.loads(file.read_text()) if file.exists() else {}
    if left := having(sources, [one for one in photos if one.name not in found]):
        captioner = mtsm.load(sources.models[-1].path, precision=precision)
        store = mtsm.extract_features(left, captioner.extractor)
        embeddings = default_matcher(precision).stored_embeddings(left, True)
        search = {"beam_size": BEAMS, "num_captions": BEAMS} if style == "sentence" else {}
        for batch in chunked(left, 64):
            regions = (Extracted(store[one.key()]) for one in batch)
            captions = caption_each(captioner.runtime, regions, style=style, **search)
            for one, caption in zip(batch, captions, strict=True):
                assert isinstance(caption, mtsm.Caption)
                seen = Recognition(Recogniser.shipped(), embeddings[one.path])
                found[one.name] = [x.text for x in pruned(caption, seen).candidates]
            write_json(file, found)
    return found


def consensus(photos: Sequence[mtsm.Example], beams: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return each photo's beams in the order of their CIDEr, the best first."""
    references: dict[Any, Any] = {one.name: one.captions for one in photos}
    ciders = []
    for rank in range(BEAMS):
        texts = {name: beams[name][rank % len(beams[name])] for name in references}
        scores = mtsm.score(texts, references, use_java=False).per_image
        ciders.append([scores[name]["CIDEr"] for name in references])
    orders = np.argsort(-np.array(ciders, float).T, kind="stable")
    return {
        name: [beams[name][rank % len(beams[name])] for rank in order]
        for name, order in zip(references, orders, strict=True)
    }


def with_hints(sources: Sources, settings: mtsm.Settings) -> mtsm.Dataset:
    """Return each photo with its real hints, and again with one that is rare, missed or wrong."""
    flickr8k, coco = map(training_photos, (sources.flickr8k, sources.coco))
    recogniser, chance = Recogniser.shipped(), np.random.default_rng(0)
    blind = Recognition(recogniser, np.array(recogniser.calibration.centre, np.float32))
    things = {one.name: shared_things(blind, one.captions) for one in (*coco, *flickr8k)}
    images_with = collections.Counter(x for own in things.values() for x in own)
    is_rare = np.array(
        [not (images_with[i] or x.vague) for i, x in enumerate(recogniser.entries)], bool
    )

    def commonness(one: mtsm.Example) -> int:
        return min((images_with[x] for x in things[one.name]), default=len(things))

    ordinary = [*coco[::2], *flickr8k[::16]]
    unusual = sorted(flickr8k[2::4] + flickr8k[4::8], key=commonness)[:RARE_PHOTOS]
    photos = [*ordinary, *unusual]
    embeddings = default_matcher(settings.features.precision).stored_embeddings(
        having(sources, photos), True
    )
    beams = consensus(photos, own_texts(sources, photos, settings, "sentence"))
    details = own_texts(sources, ordinary[::7], settings, "detailed")
    pictures = drawn(sources)
    examples = [replace(x, captions=x.captions[2:], styles=x.styles[2:]) for x in pictures[::7]]
    # Among so many photos without words, it would learn to overlook those that a photo has.
    kinds = itertools.cycle(drawn_pictures.KINDS)
    examples += [
        replace(one, captions=one.captions[:1], styles=())
        for number, (one, kind) in enumerate(zip(pictures, kinds, strict=False))
        if number % 7 and kind in (drawn_pictures.sign, drawn_pictures.headline)
    ]
    for number, one in enumerate(photos):
        seen = Recognition(recogniser, embeddings[one.path])
        texts = [truest(seen, beams[one.name]), *details.get(one.name, ())]
        teacher = Teacher(recogniser, embeddings[one.path], texts, one.captions)
        lessons: list[Lesson | None] = [teacher.as_recognised()]
        if number >= len(ordinary) or number % 10 < 2:
            lessons.append(teacher.from_references(images_with))
        elif number % 10 < 9:
            lessons.append(teacher.with_rare_name(is_rare))
        else:
            lessons.append(teacher.contradicted(chance))
        for index, (hints, (sentence, *detailed)) in enumerate(filter(None, lessons)):
            name = f"{one.name}#{index}"
            plain = mtsm.Example(name, name, "train", (sentence,), one.path, hints=hints)
            examples.append(styled(plain, "".join(detailed)))
    return having(sources, examples)


SETTINGS = mtsm.get_preset("mtsm-lm").override({"train.epochs": 1, "features.resize": "bicubic"})
# A stage of its own, so that `--from general` does not inherit SCST.
SCST = {"train.epochs": 0, "scst.epochs": 1, "scst.learning_rate": 1e-4, "scst.temperature": 0.7}
SCST["scst.clip_norm"] = 0.1  # A drawn picture has one reference, so its rewards are far larger.
HINTED = {"decode.hints": True, "train.learning_rate": 5e-4}
STAGES = [
    Stage(SETTINGS.override({"text.max_length": 112}), in_both_styles),
    # All of SCST's change gives padding, such as "pebbles are in a lot", and lowers COCO's CIDEr.
    Stage(SETTINGS.override(SCST | {"decode.max_length": 32}), sentences, share=0.6),
    Stage(SETTINGS.override(HINTED | {"text.max_length": 112}), with_hints, share=0.7),
]

if __name__ == "__main__":
    train_and_ship(__doc__, SETTINGS, STAGES, run="general", name="general", in_16_bits=True)
