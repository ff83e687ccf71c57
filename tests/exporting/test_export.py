import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from tensorflow.core.protobuf.config_pb2 import CallableOptions

import mtsm
from mtsm.cli.main import main
from mtsm.errors import ExportError, SettingsError
from mtsm.exporting.checking import check_export
from mtsm.exporting.samples import sample_images
from mtsm.images.finding import walk_images
from tests import helpers
from tests.exporting import placement, samples
from tests.exporting.checks import (
    OUTPUTS,
    assert_a_mixed_batch_gets_the_models_answers,
    assert_from_features_is_the_models,
    assert_only_resizing_needs_the_cpu,
    assert_tensorflow_alone_runs_every_warm_up_request,
    predict,
)

pytestmark = pytest.mark.slow  # Nearly each needs an export.

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_a_mixed_batch_gets_the_keras_models_answers_and_its_own_errors(loaded, captioner):
    walls = assert_a_mixed_batch_gets_the_models_answers(loaded, captioner)
    assert [text.split()[1] for text in walls] == list(helpers.COLOURS)


@pytest.mark.parametrize("images", [[], [b""]], ids=["empty", "all bad"])
def test_a_batch_with_nothing_to_caption_keeps_its_shapes(loaded, images):
    served = predict(loaded, "with_regions", image_bytes=images)
    assert {len(x) for x in served.values()} == {len(images)}
    assert served["boxes"].shape[1:] == (3, 4)


def test_the_public_sample_images_go_in_one_batch(loaded, captioner, sample_data):
    paths = [path for path in sorted((sample_data / "images").rglob("*")) if path.is_file()]
    served = predict(loaded, "serving_default", image_bytes=[path.read_bytes() for path in paths])
    refused = {path.name for path, error in zip(paths, served["error"], strict=True) if error}
    assert refused == {"LICENSE", "hopper.tif"}
    expected = captioner.caption(path for path in paths if path.name not in refused)
    assert served["caption"][served["error"] == ""].tolist() == list(map(str, expected))


def test_the_eight_orientations_give_the_same_boxes(loaded):
    images = [samples.oriented(samples.RGB, n, "PNG") for n in range(1, 9)]
    on_its_side = helpers.encoded(samples.RGB.transpose(samples.STORED[6]))
    *boxes, other = predict(loaded, "with_regions", image_bytes=[*images, on_its_side])["boxes"]
    np.testing.assert_allclose(boxes, [boxes[0]] * 8, atol=1e-6)  # A batch changes the rounding.
    assert np.abs(other - boxes[0]).max() > 1e-4


def test_from_features_equals_the_keras_model(loaded, captioner):
    assert_from_features_is_the_models(loaded, captioner.model)


def test_one_clients_unusable_features_leave_anothers_alone(loaded):
    inputs = helpers.random_inputs(0, (2, 2, 2, 2))
    inputs = {name: inputs[name] for name in ("features", "boxes")}
    clean = predict(loaded, "from_features", **inputs, num_regions=np.int32([2, 2, 2, 2]))
    inputs["features"][1] = np.nan
    served = predict(loaded, "from_features", **inputs, num_regions=np.int32([0, 2, 99, 2]))
    assert served["caption"][0] == ""
    assert served["caption"][2:].tolist() == clean["caption"][2:].tolist()
    np.testing.assert_allclose(served["score"][2:], clean["score"][2:], atol=1e-5)


def test_features_that_a_server_has_widened_get_an_error(loaded):
    inputs = helpers.random_inputs(0, (2, 2))
    inputs["features"][0, :, 20:] = inputs["features"][0, 0, 0]  # As its batching pads them.
    inputs = {name: inputs[name] for name in ("features", "boxes")}
    served = predict(loaded, "from_features", **inputs, num_regions=np.int32([2, 2]))
    assert served["error"].tolist() == ["The features are under 32 wide.", ""]
    assert [bool(text) for text in served["caption"]] == [False, True]


def test_from_features_refuses_other_shapes(exported):
    """Through a session's callable, which like the server does not compare them with its own."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(exported))
        signature = graph.signature_def["from_features"]
        feed = [signature.inputs[name].name for name in ("features", "boxes", "num_regions")]
        options = CallableOptions(feed=feed, fetch=[signature.outputs["score"].name])
        run = session._make_callable_from_options(options)

        def scores(width=32, regions=3, images=2):
            features, boxes = np.ones((2, 3, width), "f"), np.ones((2, regions, 4), "f")
            return run(features, boxes, np.full(images, 3, "int32"))[0]

        assert scores().shape == (2,)
        for change in {"width": 64}, {"width": 16}, {"regions": 6}, {"images": 1}:
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(images, regions, 32\)"):
                scores(**change)


def test_the_networks_and_the_search_are_free_to_run_on_a_gpu(exported):
    assert_only_resizing_needs_the_cpu(exported)


def test_the_weights_are_stored_once_beside_a_description(exported, captioner):
    stored = tf.train.list_variables(str(exported / "variables" / "variables"))
    count = sum(np.prod(shape) for name, shape in stored if "OBJECT_GRAPH" not in name)
    captioner.extractor.extract(samples.WALLS[0])
    assert count == captioner.model.count_params() + sum(
        np.prod(weight.shape) for weight in captioner.extractor.weights
    )
    description = json.loads((exported / "assets.extra" / "mtsm.json").read_text())
    assert (set(description["signatures"]), description["decode"]["beam_size"]) == ({*OUTPUTS}, 3)
    assert [path.name for path in exported.parent.iterdir()] == ["1"]


def test_the_check_tells_another_model_from_the_exported_one(exported, captioner):
    other = mtsm.ImageCaptioner(captioner.extractor, helpers.randomize(captioner.model.copy()))
    with pytest.raises(ExportError, match="where the Keras model gives"):
        check_export(exported, other, is_approximate=True)


def test_what_cannot_be_served_is_refused_and_leaves_nothing(captioner, exported, tmp_path):
    with pytest.raises(SettingsError, match="cannot draw at random"):
        mtsm.export(captioner, tmp_path, top_k=3)
    with pytest.raises(ExportError, match="holds a SavedModel"):
        mtsm.export(captioner, exported)
    model = helpers.tiny_model("fc0", decoder_layers=1)
    model.decoder.embedding.bias.assign(np.full(10, np.nan))
    with pytest.raises(ExportError, match="not finite"):
        mtsm.export(mtsm.ImageCaptioner(imported(), model), tmp_path, max_length=3)
    assert not list(tmp_path.iterdir())


def imported():
    return mtsm.RegionExtractor({"imported": "bottom-up"})


def test_imported_features_get_their_signature_alone_with_the_chosen_decoding(tmp_path):
    model = helpers.tiny_model("fc4", decoder_layers=1)
    model.vocabulary = mtsm.Vocabulary.build(["(USB-C, oz.)"], min_count=1, verbatim=True)
    mtsm.save(mtsm.ImageCaptioner(imported(), model), tmp_path / "run")
    (tmp_path / "out" / "7").mkdir(parents=True)
    decoding = {"min_length": 4, "max_length": 6, "no_repeat_ngram": 1}
    arguments = [str(tmp_path / "run"), "--out", str(tmp_path / "out"), "--beam-size", "2"]
    arguments += [f"--set=decode.{name}={value}" for name, value in decoding.items()]
    result = CliRunner().invoke(main, ["export", *arguments], catch_exceptions=False)
    assert result.stdout == f"{tmp_path / 'out' / '8'}\n"
    loaded = tf.saved_model.load(result.stdout.strip())
    assert list(loaded.signatures) == ["from_features"]
    assert_from_features_is_the_models(loaded, model, beam_size=2, **decoding)


@pytest.mark.soak
def test_tensorflow_alone_runs_every_warm_up_request_with_both_loaders(exported):
    assert_tensorflow_alone_runs_every_warm_up_request(exported)


@pytest.mark.soak
def test_an_fc_model_passes_the_same_checks(extractor, tmp_path):
    fc = mtsm.export(mtsm.ImageCaptioner(extractor, helpers.tiny_model("fc4")), tmp_path)
    assert_tensorflow_alone_runs_every_warm_up_request(fc)
    assert_only_resizing_needs_the_cpu(fc)


@pytest.mark.parametrize(
    "changes",
    [
        helpers.soak({"preset": "transformer"}),
        helpers.soak({"preset": "fc5"}),
        helpers.soak({"preset": "fc7"}),
        {"preset": "fc-sa", "look_ahead_mask": False},
    ],
    ids=lambda changes: changes["preset"],
)
def test_the_other_presets_parts_export_too(changes, tmp_path):
    model = helpers.tiny_model(decoder_layers=1, **changes)
    folder = mtsm.export(mtsm.ImageCaptioner(imported(), model), tmp_path, max_length=6)
    assert_from_features_is_the_models(tf.saved_model.load(str(folder)), model, max_length=6)
    nodes = placement.serving_nodes(folder)
    assert not [n.op for n, device in nodes if not device and not placement.has_gpu_kernel(n)]


@pytest.mark.soak
def test_an_ensemble_in_float16_stays_close_to_float32(captioner, tmp_path):
    pair = mtsm.ImageCaptioner(captioner.extractor, mtsm.Ensemble([captioner.model] * 2))
    folder = mtsm.export(pair, tmp_path, float16=True)
    served = predict(tf.saved_model.load(str(folder)), "serving_default", image_bytes=samples.WALLS)
    expected = captioner.caption(samples.WALLS)
    assert served["caption"].tolist() == list(map(str, expected))
    assert served["score"] == pytest.approx([caption.score for caption in expected], abs=0.05)
    convolutions = [node for node, _ in placement.serving_nodes(folder) if node.op == "Conv2D"]
    assert {placement.type_names(node)["T"] for node in convolutions} == {"float16"}
    assert_only_resizing_needs_the_cpu(folder)


@pytest.mark.soak
def test_with_the_real_networks_it_is_the_size_of_its_weights_and_sees_the_same(tmp_path):
    extractor = mtsm.RegionExtractor.from_preset("mtsm-small")
    model = helpers.tiny_model(feature_width=2048, decoder_layers=1)
    captioner = mtsm.ImageCaptioner(extractor, model)
    folder = mtsm.export(captioner, tmp_path, max_length=6)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert 1 < size / sum(4 * np.prod(w.shape) for w in extractor.weights + model.weights) < 1.15

    photo = helpers.demo_photo("coffee.png").read_bytes()
    images = [photo, sample_images()[1]]
    served = predict(tf.saved_model.load(str(folder)), "with_regions", image_bytes=images)
    (regions,) = extractor.extract(photo)
    assert served["labels"][0, : served["num_regions"][0]].tolist() == regions.labels
    np.testing.assert_allclose(served["boxes"][0, : len(regions)], regions.boxes, atol=1e-4)
    assert "stop sign" in served["labels"][1]  # So the warm-up reaches the crops' path.


@pytest.mark.soak
@pytest.mark.parametrize("preset", ["mtsm-fast", "mtsm-best", "mtsm-siglip"])
def test_the_presets_with_a_grid_pass_the_same_checks(preset, tmp_path):
    """With the real backbones, and for `mtsm-best` the pretrained captioner."""
    if preset == "mtsm-best":
        captioner = mtsm.load("pretrained")
    else:
        extractor = mtsm.RegionExtractor.from_preset(preset)
        width = mtsm.get_preset(preset).model.feature_width
        captioner = mtsm.ImageCaptioner(extractor, helpers.tiny_model(preset, feature_width=width))
        captioner.model.decoding = captioner.model.decoding_with(max_length=6)
    assert captioner.extractor.settings == mtsm.get_preset(preset).features
    folder = mtsm.export(captioner, tmp_path)
    loaded = tf.saved_model.load(str(folder))
    assert_a_mixed_batch_gets_the_models_answers(loaded, captioner, tolerance=2e-3)
    assert_from_features_is_the_models(loaded, captioner.model)
    assert not len(predict(loaded, "with_regions", image_bytes=[])["boxes"])
    assert_only_resizing_needs_the_cpu(folder)
    assert_tensorflow_alone_runs_every_warm_up_request(folder)
    weights = captioner.extractor.weights + captioner.model.weights
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert 1 < size / sum(4 * np.prod(weight.shape) for weight in weights) < 1.15


@pytest.mark.soak
def test_pooled_boxes_beside_a_grid_export_in_float16(extractor, tiny_dinov2, tmp_path):
    changes = {"backbone": tiny_dinov2, "grid": 2, "box_features": "pooled", "max_regions": 7}
    extractor = mtsm.RegionExtractor(extractor.settings.model_dump() | changes)
    captioner = mtsm.ImageCaptioner(extractor, helpers.tiny_model(decoder_layers=1))
    folder = mtsm.export(captioner, tmp_path, float16=True, max_length=4)
    served = predict(tf.saved_model.load(str(folder)), "with_regions", image_bytes=samples.WALLS)
    assert served["labels"][0].tolist() == extractor.extract(samples.WALLS[0])[0].labels
    assert_only_resizing_needs_the_cpu(folder)


@pytest.mark.soak
def test_a_killed_export_leaves_no_version(tmp_path):
    mtsm.save(mtsm.ImageCaptioner(imported(), helpers.tiny_model("fc0")), tmp_path / "run")
    command = [sys.executable, "-m", "mtsm", "export", "run"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Checking" in line)
        process.kill()
    (left,) = (tmp_path / "saved_models" / "mtsm").iterdir()
    assert left.name.startswith(".writing-")
    assert list(left.rglob("saved_model.pb"))  # It had been written whole.


@pytest.mark.parametrize("count", [300, helpers.soak(1000)])
def test_eight_threads_get_their_own_answers_and_memory_levels_off(
    count, exported, colours_folder, tmp_path
):
    photos = shutil.copytree(colours_folder / "images", tmp_path / "photos")
    for name in "jpeg", "gif", "bmp RGB", "webp":
        (photos / f"{name}.{name.split()[0]}").write_bytes(samples.GOOD[name])
    assert len(list(walk_images(photos))) == 28
    command = [sys.executable, BENCHMARKS / "serving.py", exported, photos, f"--images={count}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{count} images from 8 threads: 0 wrong" in done.stdout
    megabytes = list(map(int, re.findall(r"(\d+) MB", done.stdout)))
    assert megabytes[-1] - max(megabytes[:5]) < 15, megabytes
