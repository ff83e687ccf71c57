"""Finding the words of an English caption that name a concept."""

import itertools
import re
from collections.abc import Container, Iterator

from mtsm.text.english import ARTICLES, COLOURS, LINKS, VERBS

# Quoted text is read, and the camera that one looks at took the picture. Neither is a thing in it.
_UNSEEN = r'"[^"]*"|\b(?:at|for|from|into|to|towards?|facing|faces) the camera\b'
_TOKEN = re.compile(rf"{_UNSEEN}|\w+(?:-\w+)*|[^\w\s]")
_LONGEST = 6  # A name's words.
_AFTER_NOUNS = LINKS | ARTICLES | VERBS


def form_of(name: str) -> str:
    """Return a name as `find_nouns` spells it."""
    return " ".join(_TOKEN.findall(name.lower())).replace("-", " ")


def find_nouns(text: str, forms: Container[str]) -> list[tuple[int, int, str]]:
    """Return the start, end and form of each name that stands for a thing of its own."""
    names = list(_longest_names(text, forms))
    dropped = set()
    for first, second in itertools.pairwise(names):
        if text[first[1] : second[0]] == " ":
            # "A man swings" and "people watch" end in a verb. A "bear statue" is no bear.
            is_verb = _is_plural(first[2]) != _is_plural(second[2])
            dropped.add(second if is_verb else first)
    for name in names:
        start, end, form = name
        after = re.match(r" (and (?!an? )|[\w-]+)", text[end:].lower())
        is_last = not after or after[1] in _AFTER_NOUNS or after[1].endswith("ing")
        is_infinitive = re.search(r"\b(?<!next )to $", text[:start]) and not _is_plural(form)
        if is_infinitive or (form in COLOURS and not is_last):
            dropped.add(name)
    return [name for name in names if name not in dropped]


def _longest_names(text: str, forms: Container[str]) -> Iterator[tuple[int, int, str]]:
    tokens, start = list(_TOKEN.finditer(text)), 0
    while start < len(tokens):
        for end in range(min(start + _LONGEST, len(tokens)), start, -1):
            form = " ".join(token[0] for token in tokens[start:end]).lower().replace("-", " ")
            first = form.split(" ")[0]
            if form not in forms and first in forms and first not in COLOURS:
                form = form.replace(" ", "")  # A "flower pot" is a flowerpot.
            if form in forms:
                yield tokens[start].start(), tokens[end - 1].end(), form
                break
        start = end


def _is_plural(form: str) -> bool:
    return bool(re.search(r"([^sui]s|\bskis|\b(wo)?men|people|children)$", form))
