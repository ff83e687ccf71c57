"""Make the vocabulary of concepts from WordNet, word frequencies and a model-labelled pass.

pip install ".[vocabulary]" && apt install wordnet-base
python scripts/make_vocabulary.py candidates   # The list that `vocabulary_decisions.txt` judges.
python scripts/make_vocabulary.py table        # mtsm/concepts/vocabulary.tsv
python scripts/make_vocabulary.py embed        # The rows' text embeddings, in 8 bits.

`scripts/calibrate_concepts.py` then stores the calibration beside the embeddings.
"""

import argparse
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import inflect
import numpy as np
import wordfreq

from mtsm.concepts.vocabulary import EMBEDDINGS, TABLE, Entry, entries
from mtsm.inference.matching import default_matcher

DECISIONS = Path(__file__).with_name("vocabulary_decisions.txt")
# WordNet's files of animals, foods, plants, artifacts, natural objects and phenomena.
_VISIBLE = 5, 13, 20, 6, 17, 19
_MIN_ZIPF, _MIN_ZIPF_IN_COMPOUND = 2.1, 3.1
_TAXON = re.compile("genus|family|order |class |phylum|idae$|aceae$")
_DECISION = re.compile(r"(?P<names>[^(^]+?)(?P<with_parent>\^?)(?: \((?P<phrase>.+)\))?")


class Synset(NamedTuple):
    file: int
    words: list[str]
    parent: str | None


class WordNet:
    """The nouns of a WordNet 3.0 database, without the names of individuals."""

    def __init__(self, folder: Path) -> None:
        lines = (folder / "data.noun").read_text().splitlines()
        self.licence = [line.strip().partition(" ")[2] for line in lines if line[0] == " "]
        self.synsets: dict[str, Synset] = {}
        for fields in (line.partition(" | ")[0].split() for line in lines if line[0] != " "):
            if "@i" not in fields:
                words = [x.replace("_", " ") for x in fields[4::2][: int(fields[3], 16)]]
                parent = fields[fields.index("@") + 1] if "@" in fields else None
                self.synsets[fields[0]] = Synset(int(fields[1]), words, parent)
        index = (x.split() for x in (folder / "index.noun").read_text().splitlines() if x[0] != " ")
        self.senses = {x[0].replace("_", " "): x[-int(x[2]) :] for x in index}

    def candidates(self) -> Iterator[str]:
        """Yield a familiar name for each visible thing that has one, with relatives together."""
        visible = (key for key, synset in self.synsets.items() if synset.file in _VISIBLE)
        for key in sorted(visible, key=lambda key: (self.synsets[key].file, self._path(key))):
            words = (word for word in self.synsets[key].words if self._is_familiar(word, key))
            yield from itertools.islice(words, 1)

    def _path(self, key: str | None) -> list[str]:
        return [*self._path(self.synsets[key].parent), key] if key and key in self.synsets else []

    def _is_familiar(self, word: str, key: str) -> bool:
        synset, parts = self.synsets[key], re.split("[ -]", word)
        senses = (x for x in self.senses[word.lower()] if x in self.synsets)
        if next(x for x in senses if self.synsets[x].file == synset.file) != key:
            return False
        if not re.fullmatch(r"[A-Za-z'-]{2,}( [A-Za-z'-]+)?", word) or _TAXON.search(word):
            return False
        if len(parts) > 1:  # wordfreq knows only the frequencies of a compound's parts.
            return word == synset.words[0] and min(map(_zipf, parts)) >= _MIN_ZIPF_IN_COMPOUND
        return (word[0].islower() or word == synset.words[0]) and _zipf(word) >= _MIN_ZIPF


def _zipf(word: str) -> float:
    return wordfreq.zipf_frequency(word, "en")


def with_article(phrase: str) -> str:
    """Return it after "a" or "an", unless it looks like a plural."""
    if re.search(r"[^sui]s$|^(an?|the) ", phrase.lower()):
        return phrase
    begins_with_vowel = re.match("[aeio]|u(?!ni|k|ti|s)|hour", phrase.lower())
    return f"{'an' if begins_with_vowel else 'a'} {phrase}"


def decided() -> Iterator[Entry]:
    """Yield the concepts that the decisions keep or add."""
    facet, plural = "", inflect.engine().plural_noun
    for line in re.sub(r"\n +", " ", DECISIONS.read_text("utf-8")).splitlines():
        if line.startswith("["):
            facet = line.strip("[]")
        elif line and not line.startswith("#"):
            parent, _, items = line.removeprefix("-").partition(": ")
            for item in re.split(r", (?![^(]*\))", items):
                parts = _DECISION.fullmatch(re.sub("[*~]", "", item))
                assert parts, item
                name, *aliases = parts["names"].split("/")
                phrase = parts["phrase"] or (f"{name} {parent}" if parts["with_parent"] else name)
                if "~" not in item and facet != "activities":
                    phrase = with_article(phrase)
                names = [x.lower() for x in (name, *aliases)]
                plurals = [plural(x) for x in names if not re.search("[^su]s$", x)]
                forms = tuple(dict.fromkeys([*names, *plurals]))[1:]
                yield Entry(name, parent, facet, "*" in item, phrase, forms)


def write_table(wordnet: WordNet) -> None:
    entries = list(decided())
    notice = ["Made by scripts/make_vocabulary.py, in part from WordNet 3.0:", *wordnet.licence]
    rows = [
        Entry._fields,
        *((*x[:3], "yes" * x.vague, x.phrase, ",".join(x.forms)) for x in entries),
    ]
    lines = [*(f"# {line}".strip() for line in notice), *map("\t".join, rows)]
    TABLE.write_text("\n".join(lines) + "\n", "utf-8")
    candidates = {word.lower() for word in wordnet.candidates()}
    kept = sum(bool(candidates & {x.name.lower(), *x.forms}) for x in entries)
    print(
        f"{len(entries):,} concepts: {kept:,} from {len(candidates):,} candidates, the rest added"
    )


def write_embeddings(vectors: np.ndarray) -> None:
    """All texts share one large component, which would leave few bits for the others."""
    mean = vectors.mean(axis=0)
    step = abs(vectors - mean).max(axis=0) / 127
    np.savez(EMBEDDINGS, mean=mean, step=step, counts=np.rint((vectors - mean) / step).astype("i1"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=["candidates", "table", "embed"])
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    arguments = parser.parse_args()
    if arguments.step == "candidates":
        print(*dict.fromkeys(WordNet(arguments.wordnet).candidates()), sep="\n")
    elif arguments.step == "table":
        write_table(WordNet(arguments.wordnet))
    else:
        texts = [entry.text for entry in entries().values()]
        write_embeddings(np.array(default_matcher().embedder.embed_texts(texts)))


if __name__ == "__main__":
    main()
