"""A file's lists of keywords. Each app reads its own, so all must agree."""

from collections.abc import Callable, Sequence, Set

from mtsm.images.metadata.descriptions import author_in, items, readable_items
from mtsm.images.metadata.tool import RefusalError, Tags
from mtsm.images.stored_caption import UNREADABLE, StoredCaption, by_digest, keyword_digest

BroaderTerms = Callable[[str], Sequence[str]]  # A keyword's, from the top down.

_SUBJECT = "XMP-dc:Subject"
# Each list of nested keywords, and what parts their levels.
_NESTED = {"XMP-digiKam:TagsList": "/", "XMP-lr:HierarchicalSubject": "|"}


def keywords_in(tags: Tags) -> list[str]:
    """Return the keywords of every list, but not a model's that a person has taken from one."""
    flat = [*readable_items(tags, _SUBJECT), *readable_items(tags, "IPTC:Keywords")]
    flat += [x.strip() for text in readable_items(tags, "IFD0:XPKeywords") for x in text.split(";")]
    leaves = [
        item if item in flat else item.rpartition(separator)[2]
        for name, separator in _NESTED.items()
        for item in readable_items(tags, name)
    ]
    # An app may drop a list that it does not know. Only the flat one is in all of them.
    lists = [_levels(items(tags, name), name) for name in _NESTED if name in tags]
    everywhere = _levels(items(tags, _SUBJECT), _SUBJECT).intersection(*lists)
    removed = (author_in(tags).keywords or frozenset()) - everywhere
    return [word for key, word in by_digest([*flat, *leaves]).items() if key not in removed]


def keyword_values(
    old: StoredCaption, caption: StoredCaption, tags: Tags, photo: Tags, broader: BroaderTerms
) -> dict[str, list[str]]:
    """Return the values that give a file these keywords.

    Args:
        photo: The photo's own tags, if the file is its sidecar. Apps read a sidecar's list in
            place of the photo's, so a list that is begun here gets the person's keywords too.
        broader: In the nested lists, a model's keyword stands under those that the photo has too.
    """
    own, keywords = caption.author.keywords or frozenset(), by_digest(caption.keywords)
    dropped = by_digest(old.keywords).keys() - keywords.keys()
    unwanted = {*own, *dropped, *(author_in(photo).keywords or ())} - keywords.keys()
    before = by_digest(keywords_in(tags))
    new = [word for key, word in keywords.items() if key in own or key not in before]
    generated = own | (old.author.keywords or set()) | (author_in(photo).keywords or set())

    def path_of(word: str) -> list[str]:
        terms = map(keyword_digest, broader(word) if keyword_digest(word) in own else ())
        return [*(keywords[key] for key in terms if key in keywords), word]

    def without(left_out: Set[str], item: str, separator: str | None) -> str:
        """Take levels out of a path that mtsm wrote. A path of a person's stays whole."""
        *above, leaf = item.split(separator) if separator else [item]
        ours = generated | set(map(keyword_digest, broader(leaf)))
        if keyword_digest(leaf) not in generated or not ours >= set(map(keyword_digest, above)):
            above, leaf = [], item
        levels = [level for level in above if keyword_digest(level) not in left_out]
        return "" if keyword_digest(leaf) in left_out else (separator or "").join([*levels, leaf])

    values: dict[str, list[str]] = {}
    for name in _SUBJECT, *_NESTED:
        listed, wanted = items(tags, name), new
        # A keyword that only some lists have stays in those: a person may have typed it again.
        left_out, separator = dropped, _NESTED.get(name)
        if not any(listed):
            listed, wanted = _nested(name, tags, photo), [*keywords_in(photo), *keywords.values()]
            left_out = unwanted
        listed = [without(left_out, item, separator) for item in listed]
        covered = _levels(listed, name) | left_out
        added = (path_of(word) for key, word in by_digest(wanted).items() if key not in covered)
        listed += [separator.join(path) if separator else path[-1] for path in added]
        listed = list(filter(None, dict.fromkeys(listed)))
        if listed != items(tags, name):
            if any(UNREADABLE in item for item in listed):
                raise RefusalError("its keywords are in an unknown encoding")
            values[name] = listed
    return values


def _nested(name: str, *files: Tags) -> list[str]:
    """Return the files' nested keywords, as the list of this name spells them."""
    return [
        item.replace(separator, _NESTED[name])
        for tags in (files if name in _NESTED else ())
        for other, separator in _NESTED.items()
        for item in readable_items(tags, other)
    ]


def _levels(listed: list[str], name: str) -> set[str]:
    parts = (part for item in listed if name in _NESTED for part in item.split(_NESTED[name]))
    return set(map(keyword_digest, [*listed, *parts]))
