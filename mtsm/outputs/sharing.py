"""What `--skip-existing` does in the model's place: offer each output the words of the others."""

from collections.abc import Sequence

from mtsm.images.stored_caption import UNREADABLE, StoredCaption, most_telling
from mtsm.inference import matching
from mtsm.inference.checking import Check, checked
from mtsm.outputs.writer import CaptionStore, JobOptions, bare_caption


def share(
    name: str, stores: Sequence[CaptionStore], wants_keywords: bool, options: JobOptions
) -> bool:
    """Share an image's words, and say whether that leaves the model nothing to add."""
    wants_keywords &= any(store.holds_keywords for store in stores)
    if _agree({store: next(store.read(name)) for store in stores}, wants_keywords):
        return True
    found = {store: list(store.read(name)) for store in stores}
    known = [one for captions in found.values() for one in captions]
    source = most_telling(one.attributed(known) for one in known if _may_be_copied(one))
    listed = min(known, key=lambda x: (not _has_record(x), not x.keywords), default=source)
    has_text, details = bool(stores), None
    for store, (own, *beside) in found.items():
        shown = most_telling([own, *(one for one in beside if one.is_protected)])
        has_text &= bool(shown.text or source.text)
        new = StoredCaption() if shown.says(source.text) else source
        # Offering one person's list to another's would bring back what was taken from that one.
        has_none = not any(one.keywords for one in (own, *beside))
        if not _has_record(own) and (_has_record(listed) or has_none):
            new = new.with_keywords(listed.keywords, listed.author.keywords)
        else:
            new = new.with_keywords((), None)
        if options.check and new.text and not (details or shown.is_protected):
            (embedding,) = matching.default_matcher(options.precision).embedder.embed_images([name])
            (details,) = checked([Check(embedding, bare_caption(new.text))], options.precision)
        if new != StoredCaption():
            store.offer(name, new, details)
    return has_text and (_has_record(listed) or not wants_keywords)


def _agree(held: dict[CaptionStore, StoredCaption], wants_keywords: bool) -> bool:
    """Most images of a second run are so, and then no file beside the outputs need be read."""
    lists = [caption for store, caption in held.items() if store.holds_keywords]
    has_keywords = all(map(_has_record, lists)) or (len(lists) == 1 and not wants_keywords)
    texts = {caption.text for caption in held.values()}
    return len(texts) == 1 and "" not in texts and has_keywords


def _may_be_copied(caption: StoredCaption) -> bool:
    """What may be a camera's text, or cannot be read, stays where it is."""
    is_known = caption.is_for_training or caption.author.model
    return bool(is_known) and UNREADABLE not in caption.text


def _has_record(caption: StoredCaption) -> bool:
    return caption.author.keywords is not None
