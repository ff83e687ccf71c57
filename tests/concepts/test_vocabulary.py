"""The shipped vocabulary, and finding its names in a caption."""

import re

import numpy as np
import pytest

from mtsm.concepts.nouns import find_nouns
from mtsm.concepts.recogniser import Recogniser
from mtsm.concepts.vocabulary import broader_terms, entries, text_embeddings
from mtsm.inference.matching import default_matcher

UNWANTED = (
    "nude naked lingerie underwear bra breast sex gypsy negro indian eskimo asian african jew "
    "muslim christian nun priest hijab disabled cripple midget pregnant homeless man woman"
)


def test_names_are_distinct_and_lead_up_to_everyday_terms():
    assert len({name.casefold() for name in entries()}) == len(text_embeddings()) > 3000
    assert {entry.parent for entry in entries().values()} <= {"", *entries()}
    assert not [name for name in entries() if re.search(r"[,;|/]", name)]  # These part keywords.
    assert broader_terms("setter") == ["animal", "dog"]
    assert broader_terms("red panda") == ["animal"]
    assert broader_terms("tomato") == ["food", "vegetable"]
    assert "fridge" in entries()["refrigerator"].forms


def test_it_guesses_nothing_about_a_person():
    people = {entry.name for entry in entries().values() if entry.facet == "people"}
    assert people == {"person", "child", "baby"}
    assert not {name.lower() for name in entries()} & set(UNWANTED.split())


@pytest.mark.parametrize(
    ("caption", "nouns"),
    [
        ("A red panda eats a hot dog.", ["red panda", "hot dog"]),
        ("Two Dogs near a fridge", ["Dogs", "fridge"]),
        ("An orange cat and an orange on a table.", ["cat", "orange", "table"]),
        ("A table with orange wing-shaped things.", ["table"]),
        ("A laptop computer on a desk.", ["laptop computer", "desk"]),
        ("A cat looks at the camera, beside a camera.", ["cat", "camera"]),
        ("A black bird in a flower pot.", ["bird", "flower pot"]),
        ("A bear statue in a park.", ["statue", "park"]),
        ("A man swings a bat.", ["man", "bat"]),
        ('A sign that says "Hot Dog".', ["sign"]),
        ("A cat tries to fly next to grass.", ["cat", "grass"]),
        ("一只狗", []),
    ],
)
def test_only_words_that_name_a_thing_of_their_own_are_nouns(caption, nouns):
    found = find_nouns(caption, Recogniser.shipped().senses)
    assert [caption[start:end] for start, end, _ in found] == nouns


@pytest.mark.soak
def test_the_stored_embeddings_are_the_text_towers():
    texts = [entry.text for entry in entries().values()][::400]
    fresh, stored = default_matcher().embedder.embed_texts(texts), text_embeddings()[::400]
    assert np.sum(fresh * stored, axis=1) == pytest.approx(1, abs=2e-3)
