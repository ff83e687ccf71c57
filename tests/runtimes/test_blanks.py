"""The networks that ship without their weights, and the default that they make possible."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import mtsm
from mtsm.errors import NoRoomError
from mtsm.inference.matching import default_matcher
from mtsm.runs.in_int8 import captioner_recipe
from mtsm.runs.loading import default_precision, load_on_demand
from mtsm.runtimes.litert import cache, extractor, folder
from mtsm.runtimes.litert.converter import convert_folder
from mtsm.runtimes.litert.manifest import RUN, Manifest
from mtsm.runtimes.litert.network import only_network
from mtsm.runtimes.litert.tracing import trace
from mtsm.utils.saved_models import save_signatures
from tests.helpers import demo_photo, files_limited_to

GENERAL = mtsm.RunFolder.find("general")
IDS = np.arange(0, 100, 7, dtype="int32")


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "scripts")
        return importlib.import_module("make_blanks")


def weights_of(seed):
    random, shapes = np.random.default_rng(seed), [(100, 64), (64, 48), (48,)]
    arrays = (random.normal(size=shape).astype("float32") for shape in shapes)
    return dict(zip(["table", "kernel", "bias"], arrays, strict=True))


def toy(ids, table, kernel, bias):
    return ops.matmul(ops.take(table, ids, axis=0), kernel) + bias


def recipe_of(weights, key, stage=None):
    return cache.Recipe("it", key, stage, "toy", weights.items)


@pytest.fixture(scope="module")
def toy_blank(script, tmp_path_factory):
    weights, scratch = weights_of(0), tmp_path_factory.mktemp("blank")
    specs = {"ids": tf.TensorSpec((None,), tf.int32)}
    traced = trace(lambda ids: {"y": toy(ids, **weights)}, specs)
    save_signatures({RUN: traced}, scratch / "folder" / RUN)
    convert_folder(scratch / "folder", Manifest(), int8=True)
    recipe = recipe_of(weights, 0)
    script.make_blank(recipe, scratch / "folder", scratch / recipe.blank.name)
    return scratch


@pytest.fixture
def with_toy_blank(toy_blank, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "BLANKS", toy_blank)
    monkeypatch.setenv("MTSM_CACHE", str(tmp_path))


def run(recipe):
    return cache.cached(recipe, only_network)(RUN, ids=IDS)["y"]


def test_a_filled_blank_is_the_converted_network_and_takes_other_weights(with_toy_blank, toy_blank):
    converted = only_network(toy_blank / "folder")(RUN, ids=IDS)["y"]
    np.testing.assert_allclose(run(recipe_of(weights_of(0), 0)), converted, atol=1e-4)
    other = weights_of(1)
    assert 1e-3 < np.abs(run(recipe_of(other, 1)) - toy(IDS, **other)).max() < 0.6


@pytest.mark.parametrize("kernel", [{}, {"kernel": np.zeros((48, 64))}])
def test_weights_that_do_not_fit_are_converted(with_toy_blank, kernel):
    def stage(path):
        assert not path.exists()
        raise NotImplementedError

    weights = {name: x for name, x in weights_of(1).items() if name != "kernel"} | kernel
    with pytest.raises(NotImplementedError):
        run(recipe_of(weights, 1, stage))


def test_a_full_disk_leaves_nothing_behind(with_toy_blank, tmp_path):
    recipe = recipe_of(weights := weights_of(1), 1)
    with files_limited_to(4000), pytest.raises(NoRoomError):
        run(recipe)
    assert not any(tmp_path.rglob("*.tflite"))
    np.testing.assert_allclose(run(recipe), toy(IDS, **weights), atol=0.6)


def test_it_runs_without_a_cache_and_says_so(with_toy_blank, monkeypatch, tmp_path, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MTSM_CACHE", str(tmp_path / "file" / "cache"))
    weights = weights_of(1)
    np.testing.assert_allclose(run(recipe_of(weights, 1)), toy(IDS, **weights), atol=0.6)
    assert "The cache cannot keep it" in caplog.text


def test_the_package_has_a_blank_for_each_of_its_networks_and_no_other(script):
    blanks = {recipe.blank for recipe in script.shipped_recipes()}
    assert blanks == set(cache.BLANKS.iterdir()), "Run scripts/make_blanks.py."
    assert sum(path.stat().st_size for path in blanks) < 3e6


def test_only_a_run_of_generals_design_gets_its_blank(tmp_path):
    run = mtsm.RunFolder(shutil.copytree(GENERAL.path, tmp_path / "run"))

    def has_blank(group, **changes):
        manifest = json.loads(GENERAL.manifest.read_text())
        manifest["settings"][group] |= changes
        run.manifest.write_text(json.dumps(manifest))
        return captioner_recipe([mtsm.RunFolder(run.path)]).blank.is_file()

    assert has_blank("train", epochs=7)
    assert not has_blank("features", token_merging="1:896")
    assert not has_blank("model", adapter_rank=8)
    assert not has_blank("text", language_model_revision="0" * 40)
    assert not captioner_recipe([GENERAL, GENERAL]).blank.is_file()


def test_the_default_is_int8_only_for_general_on_a_cpu(monkeypatch):
    def chosen(*runs):
        return load_on_demand(runs, default_precision(runs)).runtime.precision

    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    assert [chosen(x) for x in ("general", "paper")] == ["int8", "float32"]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU"])
    assert chosen("general") == "float32"


@pytest.mark.slow
def test_two_first_runs_at_once_caption_check_and_show_attention_without_tensorflow(tmp_path):
    program = 'import sys; sys.modules["tensorflow"] = None; from mtsm.cli.main import main; main()'
    command = [sys.executable, "-c", program, "caption", demo_photo("chelsea.png")]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"MTSM_CACHE": str(tmp_path), "CUDA_VISIBLE_DEVICES": "-1"}
    extras = ["--html", tmp_path / "page.html"], ["--check"]
    processes = [subprocess.Popen([*command, *x], **options) for x in extras]
    outputs, messages = zip(*(one.communicate() for one in processes), strict=True)
    assert [one.returncode for one in processes] == [0, 0], messages
    (caption,) = {text.split("\t")[1].strip() for text in outputs}
    assert " cat" in caption
    assert "".join(messages).count("Converting") == 4
    assert 'class="word"' in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_the_shipped_blanks_compute_what_keras_does_with_a_runs_own_adapters(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_convert", None)
    keras_one, photo = mtsm.load(), demo_photo("coffee.png")
    keras_one.model.set_weights([0.5 * weight for weight in keras_one.model.get_weights()])
    mtsm.save(keras_one, tmp_path / "run")
    expected = keras_one.caption(photo, attention=True)[0]
    words = expected.text.rpartition(" ")[0]
    found, shipped = (
        mtsm.load(x, precision="int8").caption(photo, prefix=words, attention=True)[0]
        for x in (tmp_path / "run", "general")
    )

    def distance(caption):
        pairs = zip(caption.words, expected.words[:-1], strict=False)
        return np.mean([abs(np.log(x.probability / y.probability)) for x, y in pairs])

    assert distance(found) < min(0.2, distance(shipped) / 2)
    count = len(words.split())
    weights = found.attention.weights[:count], expected.attention.weights[:count]
    np.testing.assert_allclose(*weights, atol=0.05)
    embedders = [default_matcher(x).embedder for x in ("int8", "float32")]
    assert np.dot(*(x.embed_images([photo])[0] for x in embedders)) > 0.99
    assert np.dot(*(x.embed_texts([words])[0] for x in embedders)) > 0.99


@pytest.mark.slow
def test_captions_do_not_depend_on_the_number_of_workers(monkeypatch):
    photos = list(map(demo_photo, ["coffee.png", "chelsea.png", "rocket.jpg"]))

    def captions(workers):
        for module in extractor, folder:
            monkeypatch.setattr(module, "worker_count", lambda: workers)
        captioner = mtsm.load(precision="int8")
        found = captioner.caption(photos, prefix=["One", "Here is", "The"])
        return [x.text for x in (*found, *captioner.caption(photos, temperature=1, seed=0))]

    assert captions(1) == captions(2)


@pytest.mark.slow
def test_a_caption_does_not_depend_on_the_other_photos(monkeypatch):
    monkeypatch.setattr(folder, "worker_count", lambda: 1)
    captioner = mtsm.load(precision="int8")
    photos = list(map(demo_photo, ["coffee.png", "chelsea.png", "rocket.jpg"]))
    prompts = ["What is it?", "Say what this picture shows, " * 4, "Describe the picture briefly."]
    for own in [None] * 3, prompts:
        together = captioner.caption(photos, prompt=own[0] and own, max_length=12)
        for photo, prompt, caption in zip(photos, own, together, strict=True):
            (alone,) = captioner.caption(photo, prompt=prompt, max_length=12)
            assert (caption.text, caption.score) == (alone.text, alone.score)
