"""Detailed captions to train on, checked against an image's human references."""

import collections
import re
from collections.abc import Iterator, Sequence

from lexicon import Lexicon, stem, words_of

from mtsm.text.english import ARTICLES, LINKS

_MIN_WORDS, _MAX_SENTENCES = 28, 5
_MIN_NOUNS, _MAX_OTHER_OBJECTS = 8, 3
_MIN_IMAGES = 10  # A rarer noun is often no object, such as "a nap".
_PEOPLE = "person people man men woman women boy girl child children player"
# References seldom name these, so their silence is no evidence.
_UNSAID = (
    "area background body camera center close-up clouds color colors day eyes face field floor "
    "foreground frame front fur grass ground hair hand hands head image items jacket leaves left "
    "legs light middle mouth objects outdoor pants pattern photo right road room scene setting "
    "shirt shorts side sky street surface top trees view wall walls water wood"
)
_CLAUSE_END = r", (?=which|with|including|while|and (?:it|the)|possibly|likely|\w+ing )|\.$"
_GUESS = (
    r"\b(suggest|indicat|appear|seem|likely|possibl|might|may|could|creat|add|giv|allow|provid|"
    r"focus|focal|making|showcas|atmosphere|aesthetic|overall|typical)\w*"
)


def most_typical(references: Sequence[str]) -> str:
    """Return the reference whose words the others use most, which is the least often wrong."""
    words = [set(words_of(one)) - LINKS - ARTICLES for one in references]
    others = collections.Counter(word for own in words for word in own)
    shares = [sum(others[word] - 1 for word in own) / (len(own) + 2) for own in words]
    return references[shares.index(max(shares))]


def shared_nouns(references: Sequence[str], lexicon: Lexicon) -> list[str]:
    """Return up to ten nouns, the most shared first. Those of one reference only fill up."""
    counts, spellings = collections.Counter[str](), dict[str, str]()
    for nouns in map(lexicon.nouns_in, references):
        counts.update(list(dict.fromkeys(spellings.setdefault(stem(x), x) for x in nouns)))
    ranked = enumerate(counts.most_common(10))
    return [word for rank, (word, count) in ranked if count > 1 or rank < _MIN_NOUNS]


def detailed_of(text: str, references: Sequence[str], lexicon: Lexicon, opening: str) -> str | None:
    """Return `opening`, a model's supported sentences, and the objects that they leave out.

    The model's own first sentence is often vague. If too little is left, return None.
    """
    kept = [opening]
    for sentence in list(_supported(text, references, lexicon))[1:]:
        so_far = " ".join([*kept, *_other_objects(" ".join(kept), references, lexicon)])
        new = set(words_of(sentence)) - LINKS - ARTICLES - set(words_of(" ".join(kept)))
        # Nothing checks a sentence that names nothing new, so it only makes up the length.
        is_wanted = len(words_of(so_far)) < _MIN_WORDS or new & {*lexicon.nouns_in(sentence)}
        if len(new) > 2 and is_wanted:
            kept.append(f"{sentence[0].upper()}{sentence[1:]}.")
    text = " ".join(kept[: _MAX_SENTENCES - 1])
    text = " ".join([text, *_other_objects(text, references, lexicon)])
    return text if len(words_of(text)) >= _MIN_WORDS else None


def _supported(text: str, references: Sequence[str], lexicon: Lexicon) -> Iterator[str]:
    """Yield each sentence up to its first guess, or its first object that no reference names."""
    known, people = set(words_of(" ".join([*references, _UNSAID]))), set(_PEOPLE.split())
    known = set(map(stem, known | people if known & people else known))

    def holds(clauses: str) -> bool:
        is_known = all(stem(x.split()[-1]) in known for x in lexicon.nouns_in(clauses))
        return is_known and not re.search(rf'{_GUESS}|["*#:]|\bimage\b', clauses)

    for sentence in re.findall(r"[A-Z][^.]*\.(?= |$)", text):
        starts = (sentence[: end.start()] for end in re.finditer(_CLAUSE_END, sentence))
        yield max(filter(holds, starts), key=len, default="")


def _other_objects(text: str, references: Sequence[str], lexicon: Lexicon) -> list[str]:
    """Return a sentence of the references' objects that the text lacks, if there are any."""
    said, phrases = [*lexicon.nouns_in(text), *_PEOPLE.split()], list[str]()
    for noun in shared_nouns(references, lexicon):
        is_plural = bool(re.search("[^su]s$", noun))
        is_counted = re.search(rf"(?i)\ban? (\w+ )?{noun}\b(?! of)", " ".join(references))
        is_new = not any(lexicon.are_synonyms(noun, other) for other in said)
        is_object = noun not in _UNSAID.split() and lexicon.images_with[stem(noun)] >= _MIN_IMAGES
        if is_new and is_object and (is_plural or is_counted):
            phrases.append(noun if is_plural else f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}")
            said.append(noun)
    if not phrases:
        return []
    *first, last = phrases[:_MAX_OTHER_OBJECTS]
    verb = "is" if phrases[0].split()[0] in ARTICLES else "are"
    return [f"There {verb} also {', '.join(first)}{' and ' * bool(first)}{last}."]
