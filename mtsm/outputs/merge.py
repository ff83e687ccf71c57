"""The one rule for which words stay when an output is offered new ones."""

import enum
from collections.abc import Sequence

from mtsm.images.stored_caption import Author, Reviewed, StoredCaption, by_digest


class Overwrite(enum.IntEnum):
    """Which stored words give way to any new ones. A model's always give way to a person's."""

    NOTHING = 0
    DRAFTS = 1
    EVERYTHING = 2  # But never a person's keywords.

    def since_start(self, has_changed: bool) -> "Overwrite":
        """Return what holds for a file. --overwrite is not for what was saved during the job."""
        return min(self, Overwrite.DRAFTS) if has_changed else self


def merge(
    stored: StoredCaption,
    new: StoredCaption,
    overwrite: Overwrite = Overwrite.NOTHING,
    beside: Sequence[StoredCaption] = (),
) -> StoredCaption:
    """Return what the output should hold. The text and the keywords are merged apart.

    Args:
        beside: What other files say of the same image. New text must not hide a person's there.
    """
    known = [stored, *beside]
    new = new.attributed(known)
    if new.reviewed is Reviewed.UNKNOWN and overwrite and new.author.model:
        # A table of format 1 has no record. A row that differs from mtsm's text corrects it.
        is_correction = any(one.is_draft for one in known)
        new = new.with_text(new.text, Author()) if is_correction else new
    merged = (
        stored.with_text(new.text, new.author) if _takes_text(known, new, overwrite) else stored
    )
    return _with_keywords(merged, new, overwrite, beside)


def _takes_text(known: Sequence[StoredCaption], new: StoredCaption, overwrite: Overwrite) -> bool:
    stored = known[0]
    if not new.text:
        return False
    if stored.says(new.text):  # Only its record can change.
        return new.reviewed is Reviewed.YES and not stored.is_for_training
    if overwrite is Overwrite.EVERYTHING:
        return True
    if any(one.is_protected and not one.says(new.text) for one in known):
        return False
    return not stored.text or new.is_for_training or overwrite is Overwrite.DRAFTS


def _with_keywords(
    stored: StoredCaption, new: StoredCaption, overwrite: Overwrite, beside: Sequence[StoredCaption]
) -> StoredCaption:
    present, offered = by_digest(stored.keywords), by_digest(new.keywords)
    is_edited = offered.keys() != _record(new)  # A person has added to the list, or cut it.
    has_news = offered or new.author.keywords is not None
    if not has_news or not (stored.author.keywords is None or is_edited or overwrite):
        return stored

    known = [stored, *beside]
    generated = frozenset().union(*map(_record, [*known, new]))
    persons = {key for one in known for key in by_digest(one.keywords).keys() - _record(one)}
    # A list with no record may be a copy of the model's, so only its other words count as typed.
    is_copy = new.author.keywords is None and overwrite is not Overwrite.EVERYTHING
    typed = offered.keys() - (generated if is_copy else _record(new))
    removed = {
        key for one in [*known, new] for key in _record(one) - by_digest(one.keywords).keys()
    }
    removed -= typed

    wanted = {key: word for key, word in offered.items() if key not in removed}
    kept = {key: x for key, x in present.items() if key not in _record(stored) or key in wanted}
    keywords = kept | {key: word for key, word in wanted.items() if key not in kept}
    record = (generated & keywords.keys()) - persons - typed
    record |= (removed | (_record(stored) if is_edited else set())) - keywords.keys()
    was_asked = record or any(one.author.keywords is not None for one in (stored, new))
    return stored.with_keywords(keywords.values(), frozenset(record) if was_asked else None)


def _record(caption: StoredCaption) -> frozenset[str]:
    return caption.author.keywords or frozenset()
