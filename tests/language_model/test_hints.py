"""A language model that is told what the recogniser sees, in training and in every runtime."""

import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.concepts.recogniser import Recogniser
from mtsm.exporting.hints import prompts_of
from mtsm.text.prompts import hint_inputs
from tests.exporting import checks
from tests.helpers import call, json_lines

CHANGES = {"train.epochs": 20, "train.batch_size": 4, "train.learning_rate": 0.02}
CHANGES |= {"train.keep": "last", "decode.hints": True, "decode.beam_size": 1}
TOLD = {"tomato": "A red wall.", "lime": "A green wall.", "sea": "A blue wall."}


def assert_the_graph_writes_the_same_prompts(tokenizer, names):
    indices = [(-1, -1), (0, -1), *itertools.pairwise(range(len(names)))]
    token_ids, mask = prompts_of(tf.constant(indices), names, tokenizer)
    expected = hint_inputs(tokenizer, [[names[i] for i in row if i >= 0] for row in indices])
    np.testing.assert_array_equal(token_ids, expected["prompt_ids"])
    np.testing.assert_array_equal(mask, expected["prompt_mask"])


def test_a_graph_writes_the_tokenizers_prompts(lm_settings):
    assert_the_graph_writes_the_same_prompts(mtsm.Subwords(lm_settings.text), ["red wall", "sea"])


@pytest.mark.slow
def test_it_does_so_for_every_shipped_name():
    assert_the_graph_writes_the_same_prompts(mtsm.Subwords(), Recogniser.shipped().names)


@pytest.mark.slow
def test_the_hint_decides_the_caption_in_keras_both_exports_and_after_fine_tuning(
    matcher, lm_settings, colours, tmp_path
):
    walls = colours.split("test")
    lessons = itertools.product(walls, TOLD.items(), range(2))
    examples = tuple(  # Each wall with each hint, so that the picture tells nothing.
        mtsm.Example(f"{index}", f"{index}", "train", (text,), wall.path, hints=(hint,))
        for index, (wall, (hint, text), _) in enumerate(lessons)
    )
    settings, run = lm_settings.override(CHANGES), tmp_path / "run"
    mtsm.train(dataclasses.replace(colours, examples=examples), run, settings, progress=False)
    paths, expected = [wall.path for wall in walls], list(TOLD.values())

    litert = call("export", run, "--out", tmp_path / "litert", "--format", "litert").stdout.strip()
    for model in run, litert:
        lines = json_lines(call("caption", *paths, "--model", model, "--json"))
        assert [line["caption"] for line in lines] == expected
        assert [line["concepts"][0]["name"] for line in lines] == list(TOLD)
    folder = mtsm.export(captioner := mtsm.load(run), tmp_path / "served")
    files = [b"", *(path.read_bytes() for path in paths)]
    served = checks.predict(tf.saved_model.load(str(folder)), "serving_default", image_bytes=files)
    assert served["caption"].tolist() == ["", *expected]
    assert list(mtsm.evaluate(captioner, walls).captions.values()) == expected
    assert [one.text for one in captioner.caption(paths, hints=False)] != expected

    # The data has no hints, so these come from the recogniser. With none, the loss would be high.
    pairs = list(zip(paths, expected, strict=True))
    assert captioner.fit(pairs, epochs=1, verbose=0).history["loss"][0] < 0.05
    plain = tuple(mtsm.Example(x.name, x.name, "train", (text,), x) for x, text in pairs)
    once = settings.override({"train.epochs": 1, "train.min_steps": 0, "scst.epochs": 1})
    data = dataclasses.replace(colours, examples=plain)
    history = mtsm.train(data, tmp_path / "tuned", once, from_run=run, progress=False)
    assert history[0]["loss"] < 0.05
    assert mtsm.load(tmp_path / "tuned").model.decoding.hints
