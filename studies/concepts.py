"""How well the recogniser names things, knows its own accuracy, and finds a caption's wrong nouns.

PYTHONPATH=scripts python studies/concepts.py coco/ objects/ ucm/ [--parts naming doubt]

Settings were chosen on every second kind of objects/, so figures are from the other kinds, unless
you give --chosen. `searching` needs WordNet, from Debian's wordnet-base.
"""

import argparse
import functools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.stats
from calibrate_concepts import embeddings_of, halves, labelled, truth
from general import from_store, names_object
from styles import kinds_in

import mtsm
from mtsm.concepts.recogniser import Recogniser
from mtsm.concepts.recognition import Recognition
from mtsm.inference.recognising import recogniser_for
from mtsm.runtimes.runtime import DOUBTFUL_BELOW

WORDNET = Path("/usr/share/wordnet/data.noun")
SYNSETS = {"animal": "00015388", "bird": "01503061", "dog": "02084071"}
SYNSETS |= {"food": "00021265 07555863", "vehicle": "04524313 03100490"}
# UC Merced's kinds of scene, in the order of its images' numbers, a hundred of each.
SCENES = (
    "farmland|airplanes|baseball diamond|beach|buildings|chaparral|dense residential area|forest|"
    "freeway|golf course|harbor|intersection|medium residential area|mobile home park|overpass|"
    "parking lot|river|runway|sparse residential area|storage tanks|tennis court"
)


@functools.cache
def hypernyms(synset: str) -> set[str]:
    """Return the synset and all above it. Its number is its line's place in the file."""
    with WORDNET.open("rb") as file:
        file.seek(int(synset))
        parents = re.findall(r" @ (\d{8}) n ", file.readline().decode())
    return {synset}.union(*map(hypernyms, parents))


def auc(wrong: list[float], right: list[float]) -> float:
    """Return how often a wrong noun scores under a right one."""
    return float(scipy.stats.mannwhitneyu(right, wrong).statistic / len(right) / len(wrong))


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.recogniser = options, Recogniser.shipped()
        self.photos = halves(options.objects)[0 if options.chosen else 1]

    @functools.cached_property
    def captions(self) -> dict[Path, mtsm.Caption]:
        captioner = mtsm.load(self.options.model, precision=self.options.precision)
        captions = from_store(captioner, self.photos, keywords=True)
        return dict(zip(self.photos, captions, strict=True))

    def naming(self) -> None:
        texts = {path: one.text for path, one in self.captions.items()}
        lists = {path: ", ".join(one.keywords or ()) for path, one in self.captions.items()}
        for name, found in ("caption", texts), ("keywords", lists):
            exact = [names_object(path.name, text) for path, text in found.items()]
            loose = np.logical_or(exact, [self._has_synonym(*pair) for pair in found.items()])
            print(f"The {name}: {np.mean(exact):.1%}, or {np.mean(loose):.1%} with synonyms.")
        for path in self.photos[::17]:
            print(path.name, texts[path], lists[path], sep="  ")

    def _has_synonym(self, photo: Path, text: str) -> bool:
        blind = Recognition(self.recogniser, np.array(self.recogniser.calibration.centre, "f"))
        shown = truth(self.recogniser, labels := labelled(self.recogniser, photo))
        return any(x.concept in labels or np.isnan(shown[x.concept]) for x in blind.nouns(text))

    def searching(self) -> None:
        for name, synsets in SYNSETS.items():
            kinds = (hypernyms(path.name[1:9]) for path in self.photos)
            is_shown = np.array([bool(own & {*synsets.split()}) for own in kinds])
            is_found = np.array([name in (one.keywords or ()) for one in self.captions.values()])
            both, found, shown = (is_shown & is_found).sum(), is_found.sum(), is_shown.sum()
            print(f"{name}: {both} of {shown} among {found}, F1 {2 * both / (found + shown):.2f}")

    def calibration(self) -> None:
        """A thing that is in the photo and is not its label counts as wrong."""
        photos = [photo for photo in self.photos if labelled(self.recogniser, photo)]
        confidences, _ = self.recogniser.probabilities(
            embeddings_of(photos, self.options.precision)
        )
        truths = np.array([truth(self.recogniser, labelled(self.recogniser, x)) for x in photos])
        is_used = ~np.isnan(truths) & [x.facet == "things" for x in self.recogniser.entries]
        for low in np.arange(2, 10) / 10:
            is_in = is_used & (confidences >= low) & (confidences < low + 0.1)
            print(f"From {low}: {truths[is_in].mean():.0%} of {is_in.sum()} are right.")

    def doubt(self) -> None:
        """A noun is wrong if it names one of COCO's kinds of object, and no reference does."""
        val, everything = mtsm.load_dataset(self.options.coco).split("val"), []

        def nouns(model: str) -> Iterator[tuple[bool, float, float]]:
            captioner = mtsm.load(model, precision=self.options.precision)
            captions = from_store(captioner, [one.path for one in val], keywords=True)
            for example, caption in zip(val, captions, strict=True):
                shown = kinds_in(" ".join(example.captions))
                # "A group of zebras" names no people.
                for word in (x for x in caption.words if kinds_in(x.text) and x.text != "group"):
                    support = 1 if word.support is None else word.support  # As the page shows it.
                    yield bool(kinds_in(word.text) & shown), support, word.probability

        for name in self.options.model, "paper", "pretrained", "all":
            everything += (found := [] if name == "all" else list(nouns(name)))
            table = np.array(found or everything)
            wrong, right = (table[table[:, 0] == x, 1:].T for x in (0, 1))
            shares = (np.mean(x[0] < DOUBTFUL_BELOW) for x in (wrong, right))
            print(
                f"{name}: {wrong.shape[1]} wrong and {right.shape[1]} right nouns.",
                "AUC {:.2f}, or {:.2f} by their probability.".format(*map(auc, wrong, right)),
                "{:.0%} and {:.0%} are underlined.".format(*shares),
            )

    def own(self) -> None:
        paths = [one.path for one in mtsm.load_dataset(self.options.ucm).split("val")]
        scenes, precision = tuple(SCENES.split("|")), self.options.precision
        expected = [scenes[(int(path.stem) - 1) // 100] for path in paths]
        for names in (), scenes:
            recogniser = recogniser_for(names, precision)
            lists = [Recognition(recogniser, x).concepts() for x in embeddings_of(paths, precision)]
            firsts = [concepts[0]["name"] if concepts else "" for concepts in lists]
            right = np.mean(np.equal(firsts, expected))
            print(f"With {len(names)} names, the first concept is right for {right:.0%}.")
        firsts = [next((x["name"] for x in own if x["name"] in scenes), "") for own in lists]
        print(f"The first of those names is right for {np.mean(np.equal(firsts, expected)):.0%}.")


if __name__ == "__main__":
    parts = ["naming", "searching", "calibration", "doubt", "own"]
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "coco", "objects", "ucm":
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="general")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--chosen", action="store_true")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    study = Study(arguments := parser.parse_args())
    for part in arguments.parts:
        print(f"\n{part}", flush=True)
        getattr(study, part)()
