"""What `general` is taught to do with a hint."""

import collections
import importlib
from pathlib import Path

import numpy as np
import pytest

from tests.concepts.toys import looking_like, recogniser_of

NAMES = ["setter", "poodle", "owl", "guitar"]
TOY = recogniser_of(dict(zip(NAMES, np.eye(4), strict=True)))
SETTER, OWL = (0.9, 0.08, 0.01, 0.01), (0.01, 0.01, 0.97, 0.01)


@pytest.fixture
def teacher(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    teacher = importlib.import_module("hinted_targets").Teacher
    return lambda shares, *own, references=(): teacher(TOY, looking_like(shares), own, references)


@pytest.mark.parametrize(
    ("shares", "own", "taught"),
    [
        (SETTER, "A red dog runs. The dog is wet.", "A red setter runs. The dog is wet."),
        (SETTER, "Two dogs run.", "Two dogs run."),
        (OWL, "A bird on a post.", "An owl on a post."),
        (OWL, "Bird on a post.", "Owl on a post."),
        (OWL, "A post.", "A post."),
    ],
)
def test_a_specific_name_takes_the_place_of_a_broader_one(teacher, shares, own, taught):
    assert teacher(shares, own).as_recognised().texts == (taught,)


def test_what_people_saw_and_the_model_missed_comes_from_a_reference(teacher):
    references = ["A dog by a guitar.", "A dog sniffs a guitar.", "A dog by an owl."]
    found = teacher(SETTER, "A dog.", references=references)
    assert found.from_references(collections.Counter()) == (("guitar",), ("A dog by a guitar.",))


def test_a_target_names_nothing_twice_and_nothing_unseen(teacher):
    truest, seen = importlib.import_module("hinted_targets").truest, teacher(OWL).seen
    texts = ["An owl on an owl.", "An owl on a guitar.", "An owl on a post.", "An owl."]
    assert truest(seen, texts) == "An owl on a post."


def test_a_rare_name_is_the_most_alike_of_its_kind(teacher):
    is_rare = np.isin(TOY.names, ["poodle", "owl"])
    assert teacher(SETTER, "A dog.").with_rare_name(is_rare) == (("poodle",), ("A poodle.",))
