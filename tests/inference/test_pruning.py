"""A detailed caption loses the sentences that invent or repeat an object."""

import numpy as np
import pytest

import mtsm
from mtsm.concepts.recognition import Recognition
from mtsm.inference.caption import Candidate
from mtsm.inference.pruning import pruned
from mtsm.runtimes.runtime import Attention, Word
from tests.concepts.toys import looking_like, recogniser_of
from tests.fake_runtime import REGIONS

TOY = recogniser_of(dict(zip(["refrigerator", "stove", "cat"], np.eye(3), strict=True)))
SEEN = Recognition(TOY, looking_like([0.6, 0.3999, 0.0001]))


@pytest.mark.parametrize(
    "marked",
    [
        "A room with a refrigerator.[ There is also a fridge.] The refrigerator is white.",
        "A refrigerator.[ A cat sits on it.] There is also a stove.[ It has a big stove.]",
        "A cat on a stove.[ The cat sleeps]",
        'A stove. A sign says "No. A cat." It is red.',
        "A stove of 1.5 m.[ A cat!]",
    ],
)
def test_the_text_its_words_and_its_attention_lose_the_same_sentences(marked):
    parts = marked.replace("]", "[").split("[")
    text, expected = "".join(parts), "".join(parts[::2])
    tokens = tuple(f" {word}"[not index :] for index, word in enumerate(text.split()))
    attention = Attention(tokens, np.arange(len(tokens))[:, None])
    words = tuple(Word(word, 1.0) for word in text.split())
    caption = pruned(mtsm.Caption(text, 0, REGIONS, words=words, attention=attention), SEEN)
    assert caption.text == " ".join(word.text for word in caption.words) == expected
    assert "".join(caption.attention.words) == expected
    assert "".join(tokens[row] for row in caption.attention.weights[:, 0]) == expected


def test_a_sentence_that_the_user_began_stays():
    prefix = "Day 3. Our cat is away. A cat"
    caption = mtsm.Caption(f"{prefix} sits on a stove. A cat sleeps.", 0, REGIONS)
    assert pruned(caption, SEEN, len(prefix)).text == f"{prefix} sits on a stove."


def test_candidates_that_differed_in_a_dropped_sentence_become_one():
    texts = "A stove. A cat sits.", "A stove. A cat sleeps.", "A big stove."
    candidates = tuple(Candidate(text, -index) for index, text in enumerate(texts))
    caption = pruned(mtsm.Caption(texts[0], 0, REGIONS, candidates), SEEN)
    assert caption.candidates == (("A stove.", 0), ("A big stove.", -2))
