"""Writing systems that put no spaces between words."""

import re
from collections.abc import Sequence

_THAI_LAO_MYANMAR_KHMER = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_KANA_HAN = "\u3040-\u30ff\u3400-\u9fff"
# With Tai Le, New Tai Lue, Tai Tham, Balinese, Yi, Javanese, half-width kana and rare Han.
UNSPACED_LETTER = re.compile(
    f"[{_THAI_LAO_MYANMAR_KHMER}{_KANA_HAN}\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua000-\ua48f"
    "\ua980-\ua9df\uff66-\uff9f\U00020000-\U0003134f]"
)
# A run that is too long for a word.
_UNSPACED = re.compile(f"[{_THAI_LAO_MYANMAR_KHMER}]{{12}}|[{_KANA_HAN}]{{5}}")


def is_unspaced(text: str) -> bool:
    """Say whether the text runs several words together."""
    return bool(_UNSPACED.search(text))


def are_unspaced(texts: Sequence[str]) -> bool:
    """Say whether most of the texts do."""
    return 2 * sum(map(is_unspaced, texts)) > len(texts)
