"""`mtsm.match`, and the commands' `--check`, on a tiny SigLIP."""

import csv
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import mtsm
from mtsm.errors import SettingsError
from mtsm.inference import checking
from tests import tiny_siglip
from tests.helpers import call, json_lines

REFERENCE = np.load(Path(__file__).parents[1] / "vision" / "siglip.npz")


@pytest.fixture(autouse=True)
def in_empty_folder(matcher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")


def test_it_is_the_cosine_of_transformers_embeddings():
    pixels, texts = tiny_siglip.inputs("tiny")
    images = REFERENCE["tiny/float64_images"]
    expected = images / np.linalg.norm(images, axis=1)[:, None] @ REFERENCE["tiny/float64_texts"].T
    arrays = (pixels + 1) / 2
    assert mtsm.match(arrays, texts) == pytest.approx(expected.diagonal(), abs=0.01)
    assert mtsm.match(arrays[0], texts) == pytest.approx(expected[0], abs=0.01)
    assert mtsm.match(list(arrays), texts[1]) == pytest.approx(expected[:, 1], abs=0.01)
    assert mtsm.match([], []) == []


def test_each_image_and_text_is_embedded_once(matcher, colours):
    first, second = (one.path for one in colours.take(2))
    images = [first, str(first), first.read_bytes(), second, shutil.copy(second, "copy.png")]
    texts = ["A red wall", "a  RED wall", "A blue wall", "A red wall", "A red wall"]
    with mock.patch.object(matcher, "embedder", wraps=matcher.embedder) as embedder:
        values = mtsm.match(images, texts)
    assert [len(one.args[0]) for one in embedder.mock_calls] == [2, 2]
    assert values[0] == values[1] != values[2] != values[3] == values[4]


def test_the_end_of_a_long_caption_counts(colours, matcher, caplog):
    matcher.embedder.windows._has_warned = False
    start = "a wall stands there today " * 3
    red, blue = mtsm.match(colours[0].path, [start + "red", start + "blue"])
    assert abs(red - blue) > 1e-4
    assert caplog.text.count("is matched in parts") == 1


@pytest.mark.parametrize(
    ("captions", "message"),
    [
        (["a"], "2 images, and 1 captions"),
        (["a", None], "not None"),
        (["a", "a" * 10**6], "10,000"),
    ],
)
def test_wrong_arguments_are_named(captions, message):
    with pytest.raises(SettingsError, match=message):
        mtsm.match([Image.new("RGB", (4, 4))] * 2, captions)


@pytest.mark.slow
def test_caption_adds_the_match_and_the_verdict(trained_run, colours, monkeypatch):
    paths = [one.path for one in colours.take(3)]
    arguments = "caption", *paths, "none.png", "--model", trained_run, "--check"
    texts = [caption.text for caption in mtsm.load(trained_run).caption(paths)]
    expected = mtsm.match(paths, texts)
    monkeypatch.setattr(checking, "REVIEW_BELOW", sum(sorted(expected)[:2]) / 2)
    doubtful = [value == min(expected) for value in expected]

    outputs = "--csv", "out.csv", "--html", "out.html"
    *lines, failed = json_lines(call(*arguments, "--json", *outputs, status=1))
    assert [line["match"] for line in lines] == pytest.approx(expected, abs=1e-4)
    assert [line["review"] for line in lines] == doubtful
    assert "candidates" not in lines[0]
    assert set(failed) == {"image", "error"}
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert [row["review"] for row in csv.DictReader(file)] == [*map(json.dumps, doubtful), ""]
    assert "Review captions" in Path("out.html").read_text()
    printed = [line.split("\t") for line in call(*arguments, status=1).stdout.splitlines()]
    assert [cells[3] == "review" for cells in printed] == doubtful


def test_inspect_gives_each_captions_match_and_lists_the_worst(colours_folder):
    shutil.copytree(colours_folder, "data")
    Path("data/images/00_red.png").unlink()
    missing, *records = json_lines(call("inspect", "data", "--records", "--check"))
    assert missing["matches"] == [None, None]
    pairs = [(f"data/images/{r['image']}", text) for r in records for text in r["captions"]]
    expected = mtsm.match(*zip(*pairs, strict=True))
    assert [x for r in records for x in r["matches"]] == pytest.approx(expected, abs=1e-3)
    (summary,) = json_lines(call("inspect", "data", "--json", "--check"))
    worst = summary["worst_captions"]
    assert [one["match"] for one in worst] == pytest.approx(sorted(expected)[:30], abs=1e-3)
    assert (
        f"{worst[0]['image']}  {worst[0]['caption']}" in call("inspect", "data", "--check").stdout
    )


@pytest.mark.slow
def test_evaluate_reports_it_only_when_asked(trained_run, colours):
    captioner, test = mtsm.load(trained_run), colours.split("test")
    assert "match" not in mtsm.evaluate(captioner, test)
    scores = mtsm.evaluate(captioner, test, check=True)
    each = mtsm.match([one.path for one in test], [scores.captions[one.image_id] for one in test])
    assert scores["match"] == pytest.approx(100 * np.mean(each), abs=0.1)
    assert scores.per_image[test[1].image_id]["match"] == pytest.approx(100 * each[1], abs=0.1)


@pytest.mark.slow
def test_the_commands_take_the_beam_that_matches_best(trained_run, colours, colours_folder):
    test = colours.split("test")
    paths = [one.path for one in test]
    beams = mtsm.load(trained_run).caption(paths, num_captions=3)
    expected = [
        max((text for text, _ in one.candidates), key=lambda text: mtsm.match(one.image, text)[0])
        for one in beams
    ]
    assert expected != [one.text for one in beams]
    printed = json_lines(call("caption", *paths, "--model", trained_run, "--rerank", "--json"))
    assert [line["caption"] for line in printed] == expected
    call("evaluate", trained_run, colours_folder, "--rerank", "--out", "out.json")
    assert [one["caption"] for one in json.loads(Path("out.json").read_text())] == expected
    refused = call("caption", paths[0], "--server", "http://localhost:1", "--rerank", status=2)
    assert "does not take rerank" in refused.stderr


def test_it_is_a_reward(colours, vocabulary):
    train, texts = colours.split("train"), ["a red wall", "a red wall", "a big wall"]
    token_ids = np.array([vocabulary.encode(text)[1:] for text in texts])
    written = list(map(vocabulary.decode, token_ids))
    expected = mtsm.match([train[index].path for index in (0, 4, 4)], written)
    rewards = mtsm.make_reward("2*match", train, vocabulary)(token_ids, np.array([0, 4, 4]))
    assert rewards == pytest.approx(2 * np.array(expected), abs=1e-3)
