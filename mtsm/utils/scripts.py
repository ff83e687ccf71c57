"""Writing systems that put no spaces between words."""

import re
from collections.abc import Sequence

# Thai, Lao, Myanmar, Khmer, kana and Han, in a run that is too long for a word.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{12}|[\u3040-\u30ff\u3400-\u9fff]{5}"
)


def is_unspaced(text: str) -> bool:
    """Say whether the text runs several words together."""
    return bool(_UNSPACED.search(text))


def are_unspaced(texts: Sequence[str]) -> bool:
    """Say whether most of the texts do."""
    return 2 * sum(map(is_unspaced, texts)) > len(texts)
