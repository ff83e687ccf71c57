"""A language model's own byte-level subwords, which spell any text."""

import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from mtsm.errors import SettingsError, WeightsError
from mtsm.settings.groups import Style, TextSettings
from mtsm.text.tokenizer import MAX_TOKEN_CHARACTERS, SpecialIds, Tokenizer
from mtsm.utils.files import printable
from mtsm.utils.pretrained import Pretrained

CAPTION_PROMPT = "Provide a one-sentence caption for the provided image."
MAX_PROMPT_TOKENS = 512

_PAD, _START, _END = "<|im_end|>", "<|im_start|>", "<end_of_utterance>"
_AROUND_IMAGE, _WHOLE_IMAGE = "<fake_token_around_image>", "<global-img>"
# An answer's style is the token before it, so all of an image's styles share one prefix.
_CUES = {"detailed": " detail", "keywords": " keywords"}
_SPACES = r"[\x00-\x20\x7f]+"  # With line breaks and tabs, which would split a line of output.


class Chat(NamedTuple):
    """The tokens of SmolVLM's chat template around an image's own.

    Attributes:
        last: The one after which the answer begins. A caption's start token stands for it.
    """

    before_image: list[int]
    after_image: list[int]
    last: int


class Subwords(Tokenizer):
    """The tokenizer of `text.language_model`. Captions keep their case, punctuation and script.

    Args:
        settings: The `text` group of settings. By default the language model is SmolVLM-256M.

    Example:

    ```python
    subwords = mtsm.Subwords(mtsm.get_preset("mtsm-lm").text)
    subwords.decode(subwords.encode("Größe L, 0,75 l"))  # "Größe L, 0,75 l"
    ```
    """

    def __init__(self, settings: TextSettings | None = None) -> None:
        super().__init__(settings)
        name = self.settings.language_model
        self._model, self.tokens, self._bytes = _load(name, self.settings.language_model_revision)
        added = {token.content: i for i, token in self._model.get_added_tokens_decoder().items()}
        if missing := {_PAD, _START, _END, _AROUND_IMAGE, _WHOLE_IMAGE} - added.keys():
            raise WeightsError(f"{name} is not a SmolVLM: its tokenizer has no {min(missing)}.")
        self._added = added
        reserved = tuple(sorted(i for text, i in added.items() if text not in (_PAD, _START, _END)))
        self.special_ids = SpecialIds(added[_PAD], added[_START], added[_END], reserved)

    def __repr__(self) -> str:
        return f"<Subwords of {self.settings.language_model}>"

    def to_ids(self, captions: Iterable[str]) -> Iterable[list[int]]:
        # The model answers after "Assistant:", so its first word has a space too.
        return self.text_ids([f" {_single_spaced(caption)}" for caption in captions])

    def cue(self, style: Style) -> int:
        """Return the token that takes the start token's place before an answer in this style."""
        return self.chat().last if style == "sentence" else self.text_ids([_CUES[style]])[0][-1]

    @functools.cached_property
    def word_starts(self) -> np.ndarray:
        # A lone x is a measure's, as in 10 x 10 x 10.
        starts = re.compile(rb"(?i) (?!x$)[a-z]").match
        return np.array([bool(starts(piece)) for piece in self._bytes])

    def to_text(self, token_ids: list[int]) -> str:
        # A character can span tokens, so a caption that is cut off may end in a part of one.
        text = b"".join(self._bytes[index] for index in token_ids).decode(errors="ignore")
        return _single_spaced(text)

    def to_text_in_graph(self, token_ids: Any) -> Any:
        import tensorflow as tf

        text = tf.strings.reduce_join(tf.gather(self._bytes, token_ids), axis=1)
        text = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8", errors="ignore")
        return tf.strings.strip(tf.strings.regex_replace(text, _SPACES, " "))

    def chat(self, prompt: str | None = None) -> Chat:
        """Return the template for an instruction, by default the one to write a caption."""
        prompt = CAPTION_PROMPT if prompt is None else prompt.strip()
        if not prompt:
            raise SettingsError("The prompt is empty. Give an instruction, or leave it out.")
        texts = ["User:", prompt[: MAX_TOKEN_CHARACTERS * MAX_PROMPT_TOKENS], "\nAssistant:"]
        user, instruction, (*assistant, last) = self.text_ids(texts)
        if len(instruction) > MAX_PROMPT_TOKENS:
            raise SettingsError(f"The prompt has more than {MAX_PROMPT_TOKENS} tokens. Shorten it.")
        special, around = self.special_ids, self._added[_AROUND_IMAGE]
        return Chat(
            [special.start, *user, around, self._added[_WHOLE_IMAGE]],
            [around, *instruction, special.end, *assistant],
            last,
        )

    def text_ids(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of texts just as they are."""
        encode = self._model.encode  # Not in a batch: its threads would warn in a later fork.
        return [encode(printable(text), add_special_tokens=False).ids for text in texts]


def _single_spaced(text: str) -> str:
    return re.sub(_SPACES, " ", text).strip(" ")


@functools.lru_cache(maxsize=4)
def _load(name: str, revision: str) -> tuple[tokenizers.Tokenizer, tuple[str, ...], list[bytes]]:
    """Return the tokenizer, and each token's name and bytes. A special token has no bytes."""
    path = Pretrained(name, revision).fetch("tokenizer.json")
    try:
        model = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library has no type of its own.
        raise WeightsError(f"{path} is damaged ({error}). Delete it and try again.") from None
    model.encode_special_tokens = True  # "<end_of_utterance>" in a user's text is text.
    tokens = tuple(map(str, map(model.id_to_token, range(model.get_vocab_size()))))
    added, values = model.get_added_tokens_decoder(), _byte_values()
    pieces = [
        b"" if i in added else x.translate(values).encode("latin-1") for i, x in enumerate(tokens)
    ]
    return model, tokens, pieces


def _byte_values() -> dict[int, int]:
    """Byte-level BPE writes a visible byte as itself, and the others as characters from U+0100."""
    visible = [value for value in range(256) if chr(value).isprintable() and value != ord(" ")]
    hidden = sorted(set(range(256)) - set(visible))
    return dict(enumerate(hidden, 256))
