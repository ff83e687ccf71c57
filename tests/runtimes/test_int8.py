"""int8 and LiteRT's float32, against the Keras models that they are converted from."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import mtsm
from mtsm.decoding.search import plan_search
from mtsm.errors import ConversionError, RunError, SettingsError, StoreError
from mtsm.inference.matching import Matcher
from mtsm.layers.language_model.llama_block import rms_norm
from mtsm.layers.language_model.low_rank_adapter import Frozen
from mtsm.layers.language_model.token_table import TokenTable
from mtsm.layers.token_merging import Groups, merge_tokens
from mtsm.models.decoders.llama_checkpoint import with_row_scales
from mtsm.runtimes.embedder import Embedder
from mtsm.runtimes.litert import cache
from mtsm.runtimes.litert.converter import convert_folder
from mtsm.runtimes.litert.manifest import RUN, Manifest
from mtsm.runtimes.litert.network import only_network
from mtsm.runtimes.litert.search import search
from mtsm.runtimes.litert.tracing import frozen_copy, require_plain_search, trace, trace_decoder
from mtsm.utils.cache import cache_folder
from mtsm.utils.saved_models import save_signatures
from mtsm.vision.backbones.siglip import Siglip
from mtsm.vision.backbones.smolvlm import SmolVlmTower
from mtsm.vision.backbones.vit import balance_for_int8
from tests.helpers import (
    call,
    flip_a_bit,
    json_lines,
    noise_image,
    random_inputs,
    randomize,
    soak,
    tiny_model,
)
from tests.tiny_smolvlm import WIDTH

IMAGES = [noise_image(0), noise_image(1, 50, 33, colour=(200, 40, 40))]
STORED = Path(__file__).parents[1] / "stored"


def converted(signatures, int8):
    save_signatures(signatures, (folder := cache_folder() / uuid.uuid4().hex) / RUN)
    convert_folder(folder, Manifest(), int8)
    return only_network(folder)


class InFloat32:
    """int8's conversion and search without the rounding, so that the tokens must agree."""

    def __init__(self, model):
        self.model = model
        self.network = converted(trace_decoder(frozen_copy(model, model.decoding)), int8=False)

    def candidates(self, inputs, beam_size=None, **changes):
        decoding, words = (
            self.model.decoding_with(beam_size=beam_size, **changes),
            self.model.vocabulary,
        )
        regions = {name: x for name, x in inputs.items() if name != "token_ids"}
        regions |= self.model.prompt_inputs(decoding)
        return search(self.network, regions, plan_search(decoding, None, words), words.special_ids)


def assert_same(found, expected):
    np.testing.assert_array_equal(found.token_ids, expected.token_ids)
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-3)


def test_the_converted_search_is_the_keras_one_while_images_finish_at_different_times():
    model, inputs = tiny_model(), random_inputs(1, region_counts=(3, 5, 1, 4, 2, 5))
    table = model.decoder.embedding.output_table
    table.assign(table * 6)  # Peaked distributions, so that lengths vary.
    runtime = InFloat32(model)
    lengths = set()
    for options in {"beam_size": 1}, {"beam_size": 3}, {"length_penalty": 1, "no_repeat_ngram": 2}:
        found = runtime.candidates(inputs, max_length=12, **options)
        assert_same(found, model.generate(inputs, max_length=12, **options))
        lengths.add(len(set((found.token_ids > 0).sum(-1).max(-1))))
    assert max(lengths) > 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [soak("fc4"), "unmasked", "ensemble", "language model"])
def test_every_kind_of_decoder_converts(kind, lm_settings):
    inputs = random_inputs(0)
    if kind == "language model":
        settings = lm_settings.override({"model.encoder_mixer": "geometric"})
        model = randomize(mtsm.Captioner(mtsm.Subwords(settings.text), settings.model))
        inputs = random_inputs(0, width=WIDTH)
    elif kind == "ensemble":
        model = mtsm.Ensemble([tiny_model(), tiny_model("fc0", linked_layers=1)])
    else:
        model = tiny_model(look_ahead_mask=False) if kind == "unmasked" else tiny_model(kind)
    found = InFloat32(model).candidates(inputs, 3, max_length=5)
    assert_same(found, model.generate(inputs, 3, max_length=5))


def product(layer):
    return {"run": trace(lambda x: {"y": layer(x)}, {"x": tf.TensorSpec((None, 64))})}


def dense():
    layer = keras.layers.Dense(256)
    layer.build((None, 64))
    return randomize(layer)


def test_a_conversion_is_reused_until_its_key_changes_or_it_is_damaged(
    monkeypatch, tmp_path, caplog
):
    monkeypatch.setenv("MTSM_CACHE", str(tmp_path))
    layer, x = dense(), np.random.default_rng(0).normal(size=(3, 64)).astype("float32")

    def stage(folder):
        save_signatures(product(layer), folder / RUN)
        return Manifest()

    def run(key):
        return cache.cached(cache.Recipe("it", key, stage), only_network)("run", x=x)["y"]

    first, (path,) = run(1), cache_folder().rglob("*.tflite")
    assert 1e-4 < np.abs(first - layer(x)).max() < 0.1
    assert path.stat().st_size < 2 * 64 * 256
    flip_a_bit(path)
    with caplog.at_level(logging.WARNING):
        np.testing.assert_array_equal(run(1), first)
    assert "damaged" in caplog.text

    layer.kernel.assign(-layer.kernel)
    np.testing.assert_array_equal(run(1), first)
    np.testing.assert_allclose(run(2), layer(x), atol=0.1)
    monkeypatch.setattr(cache, "CONVERSION_FORMAT", 0)
    np.testing.assert_allclose(run(1), layer(x), atol=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_killed_conversion_leaves_no_process():
    work = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    program = f"from mtsm.utils.processes import in_own_process; in_own_process('', exec, {work!r})"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()

    def is_running():
        state = Path(f"/proc/{worker}/stat")
        return state.exists() and state.read_text().rpartition(") ")[2][0] != "Z"

    deadline = time.monotonic() + 20
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.05)
    if is_running():
        os.kill(worker, signal.SIGKILL)
        pytest.fail("The worker outlived its parent.")


def test_a_huge_channel_that_a_gain_damps_does_not_take_up_int8s_range():
    random = np.random.default_rng(0)
    x, matrix = random.normal(size=(2, 64, 64)).astype("float32")
    huge, gain = np.eye(64, dtype="float32")[0] * 300, Frozen([1e-3] + [1.0] * 63, "float32")
    tower = SmolVlmTower(64, 64, num_layers=0, image_size=16, patch_size=4, shuffle=2)
    tower.positions.assign(x[:16] + huge)
    tower.gain.assign(gain.variable)
    tower.connector.kernel.assign(random.normal(size=(256, 64)))

    def both(x):
        tokens = ops.reshape(tower(ops.reshape(x[:12], (1, 16, 16, 3))), (4, 64))
        return ops.concatenate(
            [tokens, ops.matmul(rms_norm(x + huge, gain.variable, 1e-5), matrix)]
        )

    found, expected = converted(product(both), int8=True)("run", x=x)["y"], both(x)
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert 1e-3 < errors.min() <= errors.max() < 0.03


def test_a_few_large_rows_of_a_kernel_do_not_take_up_int8s_range():
    random, tower = np.random.default_rng(0), randomize(Siglip(64, 1, 2, 64))
    x, (block,) = random.normal(size=(16, 64)).astype("float32"), tower.blocks
    x[:, 1:] += 3 * np.tile([1, -1], 32)[1:]
    x[:, 0] = x[:, 1:].mean(axis=1)  # The channel that is nearly 0 has the large row.
    block.inner.kernel.assign(block.inner.kernel * (1 + 300 * np.eye(64, 1, dtype="float32")))
    expected = block.feed_forward(x)

    def error():
        found = converted(product(block.feed_forward), int8=True)("run", x=x)["y"]
        return np.linalg.norm(found - expected)

    before = error()
    balance_for_int8(tower)
    np.testing.assert_allclose(block.feed_forward(x), expected, atol=1e-3)
    assert error() < before / 2


def test_an_export_that_is_overwritten_keeps_the_weights_that_it_was_opened_with(tmp_path):
    layer, x = dense(), np.ones((1, 64), "float32")
    save_signatures(product(layer), tmp_path / RUN)
    convert_folder(tmp_path, Manifest(), int8=False)
    network, path = only_network(tmp_path), tmp_path / "run.tflite"
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_allclose(network(RUN, x=x)["y"], layer(x), atol=1e-4)


def test_a_tokens_embedding_is_not_rounded_at_the_scale_of_the_largest():
    rows = np.random.default_rng(0).normal(size=(2000, 64)).astype("float32")
    rows[0] *= 50
    table = TokenTable(*(Frozen(x, "float32") for x in with_row_scales(rows)))
    ids = np.arange(2000, dtype="int32")
    np.testing.assert_allclose(table(ids), rows, rtol=1e-6)
    traced = trace(lambda ids: {"y": table(ids)}, {"ids": tf.TensorSpec((None,), tf.int32)})
    found = converted({"run": traced}, int8=True)("run", ids=ids)["y"]
    assert 1e-3 < np.max(np.linalg.norm(found - rows, axis=1) / np.linalg.norm(rows, axis=1)) < 0.02


def test_int8_merges_the_same_tokens():
    x = np.random.default_rng(0).normal(size=(1024, 64)).astype("float32")

    def groups(x):
        tokens = ops.reshape(x, (1, 1024, 64))
        return merge_tokens(tokens, Groups.unmerged(1, 1024), 896, 1)[1].of_patches

    np.testing.assert_array_equal(converted(product(groups), int8=True)("run", x=x)["y"], groups(x))


def test_what_cannot_be_converted_is_named():
    with pytest.raises(ConversionError, match="no built-in op for this use of Asin"):
        converted(product(tf.math.asin), int8=True)

    class Sorted(mtsm.Ensemble):
        def generate(self, *arguments, **options):
            return super().generate(*arguments, **options)

    with pytest.raises(ConversionError, match="overrides `generate`"):
        require_plain_search(Sorted([tiny_model()]))

    class Biased(mtsm.Captioner):
        def step_function(self, inputs):
            return super().step_function(inputs)

    plain = tiny_model()
    ensemble = mtsm.Ensemble([plain, Biased(plain.vocabulary, plain.settings)])
    with pytest.raises(ConversionError, match="Biased overrides `step_function`"):
        require_plain_search(ensemble)
    with pytest.raises(SettingsError, match="no gradients"):
        mtsm.RegionExtractor.from_preset("mtsm-fast", trainable=True, precision="int8").build()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dinov2", soak("tuned siglip"), soak("smolvlm")])
def test_every_kind_of_extractor_gives_nearly_the_same_regions(
    kind, tiny_settings, tiny_dinov2, siglip_changes, lm_settings
):
    pooled = {"features.backbone": tiny_dinov2, "features.box_features": "pooled"}
    tuned = siglip_changes | {"train.backbone_layers": 1}
    settings = {
        "dinov2": tiny_settings.override(pooled | {"features.boxes": False}),
        "tuned siglip": mtsm.get_preset("mtsm-siglip").override(tuned),
        "smolvlm": lm_settings,
    }[kind]
    extractor = mtsm.RegionExtractor(settings.features)
    pairs = zip(
        *(x.extract(IMAGES) for x in (extractor.with_precision("int8"), extractor)), strict=True
    )
    for found, expected in pairs:
        assert found.labels == expected.labels
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
        error = np.linalg.norm(found.features - expected.features)
        assert error < 0.05 * np.linalg.norm(expected.features)


def test_a_model_with_boxes_runs_in_keras_and_says_so_once(trained_run, colours):
    result = call("caption", colours[0].path, "--model", trained_run, "--precision", "int8")
    assert result.stdout == call("caption", colours[0].path, "--model", trained_run).stdout
    (line,) = (line for line in result.stderr.splitlines() if "Keras" in line)
    assert "DETR's boxes" in line


@pytest.fixture
def language_model(monkeypatch):
    """A stored run, and its photos."""
    monkeypatch.chdir(STORED / "version_3_language_model")
    return "run", sorted(Path("data").glob("*.png"))


@pytest.mark.slow
def test_caption_evaluate_and_serve_are_one_pipeline(language_model, tmp_path):
    (run, photos), int8 = language_model, ("--precision", "int8")
    lines = json_lines(call("caption", *photos, "--model", run, *int8, "--json"))
    captioner, dataset = mtsm.load(run, precision="int8"), mtsm.load_dataset("data")
    scores = mtsm.evaluate(captioner, dataset, tmp_path / "store")
    assert list(scores.captions.values()) == [line["caption"] for line in lines]

    store = mtsm.FeatureStore(tmp_path / "store")
    for example, caption in zip(dataset, captioner.caption(photos), strict=True):
        np.testing.assert_array_equal(
            store[example.key()].features, caption.regions.features.astype("f2")
        )
    with pytest.raises(StoreError, match="precision is 'int8' there"):
        mtsm.evaluate(mtsm.load(run), dataset, tmp_path / "store")
    with pytest.raises(RunError, match="Load its run in float32"):
        _ = captioner.model

    conversions = set(cache_folder().glob("int8/*"))
    with subprocess.Popen(
        [sys.executable, "-m", "mtsm", "serve", run, *int8, "--port=0"], stdout=subprocess.PIPE
    ) as server:
        try:
            client = mtsm.Client(server.stdout.readline().split()[-1].decode())
            served = [
                (one.text, pytest.approx(one.score, abs=1e-3)) for one in client.caption(photos)
            ]
        finally:
            server.terminate()
    assert served == [(line["caption"], line["score"]) for line in lines]

    prompts = ["Describe the wall, and say what stands before it.", "Why?"]
    options = {"max_length": 4, "whole_sentences": False}
    alone = [
        captioner.caption(x, prompt=y, **options)[0] for x, y in zip(photos, prompts, strict=False)
    ]
    together = captioner.caption(photos[:2], prompt=prompts, **options)
    assert [one.text for one in together] == [one.text for one in alone]
    assert set(cache_folder().glob("int8/*")) == conversions


@pytest.mark.slow
def test_once_it_is_converted_a_gallery_and_a_check_need_no_tensorflow(
    language_model, siglip_changes, tmp_path
):
    run, (photo, *_) = language_model
    found, expected = (
        mtsm.load(run, precision=x).caption(photo, attention=True)[0] for x in ("int8", None)
    )
    assert found.attention.words == expected.attention.words
    np.testing.assert_allclose(found.attention.weights, expected.attention.weights, atol=0.05)

    settings = mtsm.get_preset("mtsm-siglip").override(siglip_changes)
    matches = [
        Matcher(Embedder(settings.override({"features.precision": x}).features)).match(
            [photo], [found.text]
        )[0]
        for x in ("int8", "float32")
    ]
    assert 1e-6 < abs(matches[0] - matches[1]) < 0.03

    program = f"""
import sys
sys.modules["tensorflow"] = None
sys.path.append({str(STORED.parents[1])!r})
from mtsm.concepts.recogniser import Recogniser
from mtsm.inference import matching
from tests.concepts.toys import recogniser_of
Recogniser.shipped = lambda: recogniser_of(dict(sea=[1] * {siglip_changes["model.feature_width"]}))
tiny = matching.get_preset("mtsm-siglip").override({siglip_changes!r})
matching.get_preset = lambda name: tiny
from mtsm.cli.main import main
main()
"""
    command = [sys.executable, "-c", program, "caption", photo, "--model", run, "--precision=int8"]
    for options in [f"--html={tmp_path}/a.html"], [f"--html={tmp_path}/b.html", "--check"]:
        done = subprocess.run(command + options, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.split("\t")[1:3] == [found.text, f"{matches[0]:.3f}"]
    assert 'class="word"' in (tmp_path / "a.html").read_text()


@pytest.mark.slow
def test_weights_that_change_after_loading_are_not_cached_as_the_earlier_ones(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("MTSM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(shutil.copytree(STORED / "version_4", tmp_path / "copy"))
    captioner = mtsm.load("run", precision="int8")
    mtsm.RunFolder("run").write_model(randomize(mtsm.load("run").model))
    assert captioner.caption("data/0.png", attention=True)[0].attention is None
    assert "has changed since it was loaded" in caplog.text
    assert len(list(cache_folder().glob("int8/*/folder"))) == 1


def test_a_prompt_that_reads_like_a_setting_is_text_for_its_own_image(language_model):
    run, photos = language_model
    captioner, options = mtsm.load(run), {"max_length": 3, "whole_sentences": False}
    together = captioner.caption(photos[:2], prompt=["none", "Why?"], **options)
    (alone,) = captioner.caption(photos[1], prompt="Why?", **options)
    assert together[1].score == pytest.approx(alone.score, abs=1e-3)
