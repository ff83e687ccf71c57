"""Captions to words, as the MTSM paper has them: lower case and no punctuation."""

from collections.abc import Iterable, Iterator

from mtsm.iteration import chunked

# Flickr8k writes "man 's" and "is n't" apart. Joined, they match other data sets' words.
_SPLIT_CLITIC = r" ('(?:s|re|ve|ll|d|m)|n't)\b"
_APOSTROPHES = "['’]"
_SEPARATORS = r"[\p{P}\p{Z}\p{Cc}[:punct:]]"


def tokenize(captions: Iterable[str]) -> Iterator[list[str]]:
    """Yield each caption's words: NFKC-normalised, case-folded, split at spaces and punctuation."""
    # Decoding needs none of this, so a process that only captions never pays for the import.
    import tensorflow as tf
    import tensorflow_text

    for chunk in chunked(captions, 10_000):
        text = tf.constant([caption.encode(errors="replace") for caption in chunk])
        text = tensorflow_text.case_fold_utf8(text)
        text = tf.strings.regex_replace(text, _SPLIT_CLITIC, r"\1")
        text = tf.strings.regex_replace(text, _APOSTROPHES, "")
        text = tf.strings.regex_replace(text, _SEPARATORS, " ")
        for words in tensorflow_text.WhitespaceTokenizer().tokenize(text).to_list():
            yield [word.decode() for word in words]
