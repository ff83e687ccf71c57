"""Concepts and keywords beside any local model's captions, on a tiny SigLIP."""

from pathlib import Path

import numpy as np
import pytest

import mtsm
from mtsm.concepts.recogniser import Recogniser
from mtsm.errors import SettingsError
from mtsm.inference.loop import Extracted, caption_each
from mtsm.runtimes.runtime import Generated, Hypothesis
from tests.concepts.toys import looking_like, recogniser_of
from tests.fake_runtime import REGIONS, Counting
from tests.helpers import call, json_lines


@pytest.fixture(autouse=True)
def in_empty_folder(matcher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def walls(colours):
    return [one.path for one in colours.split("test")]


def test_a_run_of_ones_own_gets_keywords_and_keeps_its_captions(captioner, trained_run, walls):
    plain = captioner.caption(walls)
    assert [one.concepts for one in plain] == [None] * 3
    lines = json_lines(call("caption", *walls, "--model", trained_run, "--keywords", "--json"))
    assert [line["caption"] for line in lines] == [one.text for one in plain]
    expected = [["tomato", "vegetable", "food"], ["lime", "fruit", "food"], ["sea"]]
    assert [line["keywords"] for line in lines] == expected
    assert lines[0]["concepts"] == [{"name": "tomato", "confidence": pytest.approx(1, abs=0.05)}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_names_adds_to_the_vocabulary(encoding, trained_run, matcher, walls, monkeypatch):
    red, _, blue = matcher.embedder.embed_images(walls)
    vectors = {"this is a photo of Röd wall.": red, "this is a photo of Blå.": blue}
    monkeypatch.setattr(matcher.embedder, "embed_texts", lambda x: list(map(vectors.get, x)))
    Path("names.txt").write_bytes(" Röd  wall\r\n\r\nBlå,,\r\nröd WALL".encode(encoding))
    options = "--model", trained_run, "--concepts", "names.txt", "--keywords", "--json"
    lines = json_lines(call("caption", *walls, *options))
    own = [{"Röd wall", "Blå"} & set(line["keywords"]) for line in lines]
    assert own == [{"Röd wall"}, set(), {"Blå"}]
    assert "tomato" in lines[0]["keywords"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("robin", "a list of names"),
        (["a" * 101], "at most 100 characters"),
        (list(map(str, range(10_001))), "at most 10,000"),
    ],
)
def test_wrong_names_are_refused_before_any_image_is_read(captioner, names, message):
    with pytest.raises(SettingsError, match=message):
        captioner.caption_each(["missing.png"], concepts=names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("robin, blue jay, wren", "has a comma"),
        ("name;price\nmug;4", "'name;price'"),
        ("mug\t4", "or a tab"),
        ("{\\rtf1\\ansi\n\\f0 robin}", "is rich text"),
    ],
)
def test_a_file_that_is_no_plain_list_is_refused(text, message, trained_run, walls):
    Path("names.txt").write_text(text)
    options = "--model", trained_run, "--concepts", "names.txt"
    assert message in call("caption", *walls, *options, status=2).output


class Certain(Counting):
    options = frozenset({"keywords", "prefix", "prompt", "avoid"})

    def generate(self, images, request):
        return [Generated(REGIONS, [Hypothesis("A dog on a bench", -1, False)])]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"dog", "bench"}),
        ({"avoid": "unicorn"}, {"dog", "bench"}),
        ({"prefix": " A  dog"}, {"bench"}),
        ({"avoid": "squirrels"}, set()),
        ({"prompt": "Is there a dog?"}, set()),
    ],
)
def test_only_a_freely_chosen_noun_becomes_a_keyword(options, expected, monkeypatch):
    toy = recogniser_of(dict(zip(["squirrel", "dog", "bench"], np.eye(3), strict=True)))
    monkeypatch.setattr(Recogniser, "shipped", lambda: toy)
    image = Extracted(REGIONS, embedding=looking_like([0.7, 0.15, 0.15]))
    (caption,) = caption_each(Certain(None), [image], keywords=True, **options)
    assert {"squirrel", "dog", "bench"} & set(caption.keywords) == {"squirrel", *expected}


def test_only_a_language_model_takes_hints(colours, tiny_settings):
    with pytest.raises(SettingsError, match="Only a language model takes hints"):
        mtsm.train(colours, "run", tiny_settings.override({"decode.hints": True}))
    assert not Path("run").exists()
