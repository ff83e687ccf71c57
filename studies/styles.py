"""How well `general` reads, writes in detail, avoids words and is checked.

PYTHONPATH=scripts python studies/styles.py coco/ [--parts reading detailed]

The pictures for `reading` have fonts, words and layouts that training never had.
"""

import argparse
import random
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from drawn_pictures import DARK, Canvas, Scene
from general import from_store
from PIL import Image

import mtsm
from mtsm.inference.checking import REVIEW_BELOW

IMAGES = 100
# COCO's kinds of object, each with its usual other names.
KINDS = (
    "person man men woman women people boy girl child children kid guy lady player skier surfer "
    "rider skateboarder snowboarder baby couple group crowd someone worker|bicycle bike|car|"
    "motorcycle motorbike scooter bike|airplane plane jet aircraft|bus|train locomotive|truck|"
    "boat ship sailboat|hydrant|bench|bird duck seagull|cat kitten|dog puppy|horse pony|"
    "sheep lamb|cow cattle bull|elephant|bear|zebra|giraffe|backpack|umbrella|handbag purse|tie|"
    "suitcase luggage|frisbee|skis ski skiing skier|snowboard snowboarding snowboarder|ball|kite|"
    "bat|glove|skateboard skateboarding skateboarder|surfboard surfing surfer|racket racquet|"
    "bottle|cup mug|fork|knife|spoon|bowl|banana|apple|sandwich burger|broccoli|carrot|pizza|"
    "donut doughnut|cake|chair|couch sofa|bed|table desk|toilet|television tv monitor|"
    "laptop computer|mouse|keyboard|phone cellphone|microwave|oven stove|sink|"
    "refrigerator fridge|book|clock|vase|scissors|toothbrush"
)
PREFIXES = (
    "ohwx, |sks sks|zxc,|1girl, solo,|photo of ohwx person,|TOK|<lora>|a a a|the the|:) |#tag|"
    "masterpiece, best quality,|xyz123|Größe|一只|...|no no no|cat, cat,|[V]|A photo of A photo of"
)


def kinds_in(text: str) -> set[int]:
    words = set(re.findall("[a-z]+", text.lower()))
    words |= {word.removesuffix(ending) for word in words for ending in ("s", "es")}
    return {number for number, names in enumerate(KINDS.split("|")) if words & {*names.split()}}


def repeats_six_words(text: str) -> bool:
    words = re.findall(r"\w+", text.lower())
    runs = [tuple(words[start : start + 6]) for start in range(len(words) - 5)]
    return len(set(runs)) < len(runs)


def new_layout(number: int, scenes: Sequence[Scene]) -> tuple[Image.Image, str]:
    """A badge, a banner on a photo, a book's cover, a slide or a mug, and its main words."""
    c = Canvas(random.Random(-1 - number), scenes, held_out=True)
    text, other, kind = c.phrase(2), c.chance.choice([x for x in DARK if x != c.paper]), number % 5
    sizes = (512, 512), (640, 480), (420, 640), (640, 360), (560, 480)
    c.begin(sizes[kind], [other, None, c.paper, c.paper, other][kind])
    if kind == 0:
        c.shape("circle", c.paper, 0.08, 0.08, 0.92, 0.92, outline=c.ink)
    elif kind == 1:
        c.shape("banner", c.paper, 0, 0.74, 1, 0.96)
    elif kind in (2, 3):
        c.shape("stripe", other, 0, 0, 0.09, 1)
        for top in 0.6, 0.7, 0.8:
            c.write(c.phrase(4).lower(), c.ink, 0.25, top, 0.8, top + 0.05)
    else:
        c.shape("circle", other, 0.62, 0.35, 0.92, 0.7, outline=c.paper)
        c.shape("mug", c.paper, 0.15, 0.2, 0.75, 0.85)
    box = [(0.22, 0.33, 0.78, 0.67), (0.08, 0.77, 0.92, 0.93), *[(0.16, 0.1, 0.94, 0.42)] * 2]
    c.write(text, c.ink, *[*box, (0.2, 0.35, 0.7, 0.7)][kind], wraps=kind in (0, 2, 4))
    return c.image, text


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self.captioner = mtsm.load(options.model, precision=options.precision)
        self.val = mtsm.load_dataset(options.coco).split("val")
        self.paths = [example.path for example in self.val]
        self.true_kinds = [kinds_in(" ".join(example.captions)) for example in self.val]

    def texts(self, paths: Sequence[Path], **options: Any) -> list[str]:
        results = from_store(self.captioner, paths, **options)
        return [one.text if isinstance(one, mtsm.Caption) else "" for one in results]

    def reading(self) -> None:
        """The first hundred pictures serve to choose what to train on."""
        scenes = [(path, "") for path in self.paths]
        images, texts = zip(
            *(new_layout(number, scenes) for number in range(IMAGES, 2 * IMAGES)), strict=True
        )
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number}.png") for number in range(IMAGES)]
            for image, path in zip(images, paths, strict=True):
                image.save(path)
            pairs = list(zip(texts, self.texts(paths), strict=True))
        right = [all(x in said.lower() for x in text.lower().split()) for text, said in pairs]
        print(f"The caption has the main words in {sum(right)} of {IMAGES}.", *pairs[:10], sep="\n")

    def detailed(self, **options: Any) -> None:
        texts = self.texts(self.paths[:IMAGES], **options or {"style": "detailed"})
        lengths, named = [len(text.split()) for text in texts], list(map(kinds_in, texts))
        true = sum(len(a & b) for a, b in zip(named, self.true_kinds, strict=False))
        fitting = sum(25 <= length <= 120 for length in lengths)
        whole = sum(text.rstrip('"').endswith((".", "!", "?")) for text in texts)
        print(f"{min(lengths)} to {max(lengths)} words; {fitting} have 25 to 120.")
        print(f"{whole} end in a sentence; {sum(map(repeats_six_words, texts))} repeat six words.")
        print(
            f"Objects: {true} true, {sum(map(len, named)) - true} invented.", *texts[:8], sep="\n"
        )

    def prompted(self) -> None:
        self.detailed(
            prompt="Describe this image in detail.", no_loops=False, whole_sentences=False
        )

    def avoiding(self) -> None:
        pattern = r"(?i)\b(wo)?m[ae]n\b"
        likely = sorted(self.val, key=lambda x: -len(re.findall(pattern, " ".join(x.captions))))
        texts = self.texts([one.path for one in likely[:IMAGES]], avoid="man,woman")
        print(f"{sum(bool(re.search(pattern, x)) for x in texts)} of {IMAGES} have a word.")
        print(*texts[:20], sep="\n")

    def prefixes(self) -> None:
        texts = self.texts(self.paths[: len(odd := PREFIXES.split("|"))], prefix=odd)
        print(f"{sum(not x or repeats_six_words(x) for x in texts)} of {len(odd)} loop or fail.")
        print(*texts, sep="\n")

    def checking(self) -> None:
        """A caption counts as wrong if it names a kind of object that no reference does."""
        captions = from_store(self.captioner, self.paths, check=True)
        pairs = zip(captions, self.true_kinds, strict=True)
        is_wrong = np.array([bool(kinds_in(one.text) - kinds) for one, kinds in pairs])
        is_flagged = np.array([one.review for one in captions])
        for name, own in ("wrong", is_wrong), ("right", ~is_wrong):
            print(f"{is_flagged[own].sum()} of {own.sum()} {name} captions are flagged.")
        swapped = np.array(mtsm.match(self.paths, [*captions[1:], captions[0]]))
        print(f"{np.mean(swapped < REVIEW_BELOW):.0%} of other images' captions are flagged.")


if __name__ == "__main__":
    parts = ["reading", "detailed", "prompted", "avoiding", "prefixes", "checking"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--model", default="general")
    parser.add_argument("--precision")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    study = Study(arguments := parser.parse_args())
    for part in arguments.parts:
        print(f"\n{part}", flush=True)
        getattr(study, part)()
