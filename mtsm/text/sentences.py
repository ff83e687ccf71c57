"""Where a caption that was cut off can end."""

import re

NO_SENTENCE = "Its caption reached decode.max_length without a whole sentence. Raise that setting."

# For Python and for TensorFlow's RE2. A full stop after a digit or an initial may end no sentence.
WHOLE_SENTENCES = r"""^(.*(?:(?:[^ ][^ 0-9]|[0-9]%)\.|[!?])["'”’)]*)(?: .*)?$|^(.*[。！？]).*$"""


def whole_sentences(text: str) -> str:
    """Return the text up to the end of its last sentence, or nothing if it has none."""
    return found[1] or found[2] if (found := re.match(WHOLE_SENTENCES, text)) else ""
