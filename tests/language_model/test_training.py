"""`mtsm-lm` from images to an export, through what every preset goes through."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.text.prompts import prompt_inputs
from mtsm.text.subwords import Subwords
from tests.exporting import checks, samples
from tests.helpers import COLOURS, call, interrupted, json_lines

pytestmark = pytest.mark.slow

CHANGES = {"train.epochs": 12, "train.batch_size": 2, "train.learning_rate": 0.02}
CHANGES |= {"train.keep": "last", "scst.epochs": 1, "scst.batch_size": 9}


@pytest.fixture(scope="module")
def run(lm_settings, colours, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("lm") / "run", lm_settings.override(CHANGES)
    with interrupted(step=13):
        mtsm.train(colours, folder, settings, progress=False)
    mtsm.train(colours, folder, settings, resume=True, progress=False)
    return mtsm.RunFolder(folder)


def test_a_resumed_run_learns_the_captions_and_stores_the_adapters_alone(run, colours, tmp_path):
    paths = [one.path for one in colours.split("test")]
    lines = json_lines(call("caption", *paths, "--model", run.path, "--json"))
    assert [line["caption"].split()[:3] for line in lines] == [["A", c, "wall"] for c in COLOURS]
    assert not any(line["truncated"] for line in lines)
    assert [record["stage"] for record in run.read_history()] == ["cross_entropy"] * 12 + ["scst"]
    assert {weight.name for weight in run.read_model().weights} == {"down", "up"}
    page = mtsm.write_report(run.path, tmp_path / "report.html", colours.split("val"))
    assert "data-weights" in page.read_text()


def test_fit_trains_it_in_16_bits(lm_settings, colours):
    model = mtsm.Captioner(Subwords(lm_settings.text), lm_settings.model, dtype="mixed_bfloat16")
    store = mtsm.extract_features(colours, mtsm.RegionExtractor(lm_settings.features))
    model.compile(keras.optimizers.Adam(0.02))
    batches = mtsm.make_batches(colours, store, model.vocabulary, batch_size=4)
    losses = model.fit(batches, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert np.isfinite(model.generate(next(iter(batches)), max_length=4).scores).all()


def test_the_export_passes_the_serving_checks(run, tmp_path):
    captioner = mtsm.load(run.path)
    folder = mtsm.export(captioner, tmp_path)
    loaded = tf.saved_model.load(str(folder))
    checks.assert_a_mixed_batch_gets_the_models_answers(loaded, captioner, tolerance=2e-3)
    checks.assert_only_resizing_needs_the_cpu(folder)
    outputs = checks.OUTPUTS | {"with_prompts": checks.OUTPUTS["serving_default"]}
    checks.assert_tensorflow_alone_runs_every_warm_up_request(folder, outputs=outputs)
    stored = tf.train.list_variables(str(folder / "variables" / "variables"))
    assert not [shape for _, shape in stored if shape[-1:] == [16]]  # The adapters' rank.


def test_an_export_has_its_own_prompt_and_takes_one_for_each_image(run, tmp_path):
    folder = call("export", run.path, "--out", tmp_path, "--prompt", "Say more.").stdout.strip()
    served = checks.predict(
        loaded := tf.saved_model.load(folder), "with_regions", image_bytes=samples.WALLS
    )
    expected = mtsm.load(run.path).caption(samples.WALLS, prompt="Say more.")
    assert served["score"] == pytest.approx([one.score for one in expected], abs=2e-3)
    assert served["truncated"].tolist() == [one.truncated for one in expected]

    captioner, images = mtsm.load(run.path), [b"", *samples.WALLS[:2]]
    prompts = ["Not read.", "Why?", "Describe the wall, and say what stands before it."]
    padded = prompt_inputs(captioner.model.vocabulary, captioner.model.decoding, prompts)
    own = {"prompt_ids": padded["prompt_ids"], "prompt_length": padded["prompt_mask"].sum(1, "i")}
    served = checks.predict(loaded, "with_prompts", image_bytes=images, **own)
    alone = [captioner.caption(images[i], prompt=prompts[i])[0].score for i in (1, 2)]
    assert served["score"] == pytest.approx([0, *alone], abs=2e-3)
    assert alone != pytest.approx([one.score for one in expected[:2]], abs=2e-3)


@pytest.mark.soak
def test_two_devices_end_where_one_does(lm_settings, colours_folder, tmp_path):
    changes = {"train.batch_size": 17, "scst.epochs": 1, "scst.batch_size": 17}
    settings = lm_settings.override(changes).model_dump_json()
    script = Path(__file__).with_name("two_devices.py")
    command = [sys.executable, script, colours_folder, settings, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_one_adapter_learns_both_styles_and_fine_tuning_on_sentences_ends_one(
    lm_settings, colours, tmp_path
):
    def styled(example):
        colour = example.captions[0].split()[1]
        captions = f"A {colour} wall.", "A wall. A wall stands."
        styles = "sentence", "detailed"
        return dataclasses.replace(example, captions=captions, styles=styles)

    dataset = dataclasses.replace(colours, examples=tuple(map(styled, colours.split("train"))))
    changes = {"scst.epochs": 0, "train.epochs": 25, "decode.whole_sentences": True}
    settings = lm_settings.override(CHANGES | changes | {"decode.max_length": 16})
    mtsm.train(dataset, run := tmp_path / "run", settings, progress=False)
    photo = colours.split("test")[0].path
    folder = call("export", run, "--out", tmp_path / "litert", "--format", "litert").stdout.strip()
    options = "--json", "--beam-size=1"  # A toy's other beams would add nonsense.
    for model in run, folder:
        (line,) = json_lines(call("caption", photo, "--model", model, *options))
        assert line["caption"] == "A red wall."
    options = "--model", folder, "--style", "detailed"
    assert call("caption", photo, *options).stdout == f"{photo}\tA wall. A wall stands.\n"

    options = "--out", tmp_path / "served", "--style", "detailed", "--set=decode.max_length=5"
    loaded = tf.saved_model.load(call("export", run, *options, "--beam-size=1").stdout.strip())
    served = checks.predict(loaded, "with_regions", image_bytes=[photo.read_bytes()])
    assert (served["caption"].tolist(), served["truncated"].tolist()) == (["A wall."], [True])

    settings = mtsm.RunFolder(run).read_settings().override({"train.epochs": 1})
    mtsm.train(colours.split("train"), tmp_path / "tuned", settings, from_run=run, progress=False)
    refused = call("caption", photo, "--model", tmp_path / "tuned", "--style=detailed", status=2)
    assert "fine-tuned without them" in refused.stderr
