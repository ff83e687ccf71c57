"""The keywords and detailed captions that `general` is trained on."""

import importlib
from pathlib import Path

import pytest

LUNCH = [
    "A hot dog on a plate.",
    "A hot dog near a cup on a plate.",
    "A man eating a hot dog near a fork.",
]
ROOM = ["A cat on a sofa near a lamp.", "A cat sleeping on a couch.", "A dog near a cat."]


@pytest.fixture
def targets(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module("style_targets")


@pytest.fixture
def lexicon(targets):
    return targets.Lexicon([*([caption] for caption in LUNCH), ROOM] * 10)


def test_synonyms_are_said_of_one_image_but_not_in_one_caption(lexicon):
    assert lexicon.are_synonyms("sofa", "couch")
    assert not lexicon.are_synonyms("sofa", "lamp")


def test_keywords_are_whole_nouns_and_the_most_shared_come_first(targets, lexicon):
    assert targets.shared_nouns(LUNCH, lexicon) == ["hot dog", "plate", "cup", "man", "fork"]


def test_a_detailed_caption_has_the_references_objects_and_no_others(targets, lexicon):
    text = (
        "A meal. The hot dog is very long and has been grilled until brown, with a cat beside it. "
        "It might be lunch. A lamp is on. The plate is round and white and quite clean."
    )
    assert targets.detailed_of(text, LUNCH, lexicon, "A hot dog on a plate.") == (
        "A hot dog on a plate. The hot dog is very long and has been grilled until brown. "
        "The plate is round and white and quite clean. There is also a cup and a fork."
    )
    assert targets.detailed_of("A meal. A cat sits.", LUNCH, lexicon, "A hot dog.") is None


def test_the_most_typical_reference_is_not_the_one_with_a_detail_of_its_own(targets):
    references = ["A purple fox near a cat.", "A cat sleeps on a sofa.", "A cat on a sofa."]
    assert targets.most_typical(references) == "A cat on a sofa."
