"""A LiteRT folder, against the Keras model that it was exported from."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from PIL import Image

import mtsm
from mtsm.errors import ExportError, SettingsError
from mtsm.runtimes.litert import staging
from mtsm.runtimes.litert.extractor import square_image
from mtsm.vision.preprocessing import square_images
from tests.helpers import call, flip_a_bit, noise_image, randomize, tiny_model

pytestmark = pytest.mark.slow  # Each needs an export.

IMAGES = [noise_image(0, colour=(40, 40, 200)), noise_image(1, 70, 33, colour=(200, 40, 40))]
PROMPTS = ["Describe the wall, and say what stands before it.", "Why?"]


@pytest.fixture(scope="module")
def captioner(tiny_dinov2):
    extractor = mtsm.RegionExtractor.from_preset(
        "mtsm-fast", backbone=tiny_dinov2, image_size=32, grid=2
    )
    model = tiny_model("mtsm-fast", decoder_layers=1)
    model.decoding = model.decoding_with(min_length=3, max_length=6)
    return mtsm.ImageCaptioner(extractor, model)


@pytest.fixture(scope="module")
def folder(captioner, tmp_path_factory):
    root = tmp_path_factory.mktemp("litert")
    mtsm.save(captioner, root / "run")
    printed = call("export", root / "run", "--format", "litert", "--out", root / "model").stdout
    assert printed.strip() == str(root / "model" / "1")
    return root / "model" / "1"


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(IMAGES[1]).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def assert_same(found, expected):
    for own, theirs in zip(found, expected, strict=True):
        assert [one.text for one in own.candidates] == [one.text for one in theirs.candidates]
        assert own.score == pytest.approx(theirs.score, abs=0.01)
        assert (own.truncated, own.regions.labels) == (theirs.truncated, theirs.regions.labels)
        np.testing.assert_array_equal(own.regions.boxes, theirs.regions.boxes)


@pytest.mark.parametrize("shape", [(480, 640), (20, 31), (1, 900), (140, 140)])
def test_pillows_resizing_is_tensorflows_but_for_rare_rounding(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), "uint8")
    difference = np.abs(square_image(pixels, 140) - square_images(pixels, 140).numpy().astype(int))
    assert difference.max() <= 1
    assert difference.mean() < 0.01


def test_it_gives_the_keras_models_captions(folder, captioner):
    exported = mtsm.load_litert(folder.parent)
    for options in {"num_captions": 3}, {"beam_size": 1, "prefix": "w3"}:
        assert_same(exported.caption(IMAGES, **options), captioner.caption(IMAGES, **options))
    sampled = [exported.caption(IMAGES, temperature=2, num_captions=4, seed=x) for x in (1, 1, 2)]
    assert sampled[0] == sampled[1] != sampled[2]


def test_its_beams_are_reranked_in_python_and_by_the_command(folder, photo, matcher):
    exported = mtsm.load_litert(folder)
    beams = [one.text for one in exported.caption(photo, num_captions=3)[0].candidates]
    last = exported.caption(photo, rerank=lambda _, texts: list(map(beams.index, texts)))
    assert last[0].text == beams[-1] != beams[0]
    best = beams[np.argmax(mtsm.match([photo] * 3, beams))]
    assert call("caption", photo, "--model", folder, "--rerank").stdout == f"{photo}\t{best}\n"


def test_the_command_runs_it_without_importing_tensorflow(folder, captioner, photo, tmp_path):
    program = "import sys; sys.modules['tensorflow'] = None; from mtsm.cli.main import main; main()"
    options = ["--model", folder, "--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html"]
    command = [sys.executable, "-c", program, "caption", photo, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0
    assert all("is cut off" in line for line in done.stderr.splitlines())
    assert done.stdout == f"{photo}\t{captioner.caption(photo)[0].text}\n"


def test_its_note_is_enough_for_a_greedy_search_with_built_in_ops(folder, captioner):
    manifest = json.loads((folder / "litert.json").read_text())

    def signature(file, name):
        codes = flatbuffer_utils.read_model(str(folder / file)).operatorCodes
        assert not any(code.customCode for code in codes)
        assert f"`{file}`, signature `{name}`" in (folder / "README.md").read_text()
        return Interpreter(str(folder / file)).get_signature_runner(name)

    pixels = square_image(IMAGES[0], manifest["image_side"])[None]
    features = signature("extractor.tflite", "extract")(pixels=pixels)["features"]
    boxes, mask = np.array([manifest["boxes"]], "f"), np.ones(features.shape[:2], bool)
    state = signature("decoder.tflite", "encode")(features=features, boxes=boxes, region_mask=mask)
    step, ids = signature("decoder.tflite", "step"), [manifest["special_ids"][1]]
    for name, details in step.get_input_details().items():
        if name.startswith("cache_"):
            state[name] = np.zeros([1, *details["shape_signature"][1:].clip(0)], "f")
    for position in range(3):  # The least length, so the end token is left out too.
        state |= step(token_ids=np.array(ids[-1:], "i"), position=np.array(position, "i"), **state)
        ids.append(4 + state.pop("logits")[0, 4:].argmax())
    words = [manifest["tokenizer"]["words"][one - 4] for one in ids[1:]]
    assert words == captioner.caption(IMAGES[0], beam_size=1)[0].text.split()[:3]


@pytest.mark.parametrize("name", ["decoder.tflite", "extractor.tflite", "litert.json"])
def test_a_damaged_file_is_named(name, folder, photo, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    flip_a_bit(copy / name, share=0.5 if name.endswith("tflite") else 0)
    assert name in call("caption", photo, "--model", copy, status=1).stderr


def test_what_a_folder_cannot_do_is_refused(folder, photo, colours_folder):
    for options, reason in [
        (["--prompt", "Describe it."], "this model is none"),
        (["--precision", "int8"], "exported in float32"),
        (["--model", folder], "an ensemble takes runs"),
    ]:
        assert reason in call("caption", photo, "--model", folder, *options, status=2).stderr
    assert "is a LiteRT folder" in call("evaluate", folder, colours_folder, status=1).stderr


def test_what_cannot_be_exported_is_refused_before_anything_is_written(
    captioner, extractor, folder, tmp_path
):
    with pytest.raises(ExportError, match="DETR's boxes"):
        mtsm.export(mtsm.ImageCaptioner(extractor, captioner.model), tmp_path, format="litert")
    for options, reason in [
        ({"precision": "int8"}, "--format litert"),
        ({"format": "litert", "float16": True}, "is for a SavedModel"),
        ({"format": "onnx"}, "saved-model or litert"),
    ]:
        with pytest.raises(SettingsError, match=reason):
            mtsm.export(captioner, tmp_path, **options)
    with pytest.raises(ExportError, match="other format"):
        mtsm.export(captioner, folder.parent)
    assert not any(tmp_path.iterdir())


def test_a_conversion_that_differs_is_not_published(captioner, tmp_path, monkeypatch):
    other = staging.trace_decoder(randomize(captioner.model.copy(), seed=1))
    monkeypatch.setattr(staging, "trace_decoder", lambda model: other)
    with pytest.raises(ExportError, match="log-probabilities are"):
        mtsm.export(captioner, tmp_path, format="litert")
    assert not any(tmp_path.iterdir())


def test_a_language_model_takes_its_tokenizer_along_and_a_prompt_for_each_image(
    lm_settings, tmp_path
):
    base = shutil.copytree(lm_settings.text.language_model, tmp_path / "base")
    settings = lm_settings.override({"text.language_model": str(base)})
    model = randomize(mtsm.Captioner(mtsm.Subwords(settings.text), settings.model, settings.decode))
    captioner = mtsm.ImageCaptioner(mtsm.RegionExtractor(settings.features), model)
    options = {"prompt": "Describe the wall.", "adapter_scale": 0.5}
    folder = mtsm.export(captioner, tmp_path / "model", format="litert", **options)
    expected = captioner.caption(IMAGES, **options)
    alone = [captioner.caption(x, prompt=text)[0] for x, text in zip(IMAGES, PROMPTS, strict=True)]
    shutil.rmtree(base)
    assert_same((exported := mtsm.load_litert(folder)).caption(IMAGES), expected)
    assert_same(exported.caption(IMAGES, prompt=PROMPTS, adapter_scale=0), alone)
    assert_same(captioner.caption(IMAGES, prompt=PROMPTS), alone)
    assert captioner.caption(IMAGES[1], prompt=PROMPTS[0])[0].score != pytest.approx(alone[1].score)


def test_format_1_keeps_the_prompt_that_it_was_exported_with():
    with pytest.raises(SettingsError, match="prompt and adapters were fixed"):
        mtsm.load(Path(__file__).parents[1] / "stored/litert_1/model").caption([], prompt="Why?")


def test_a_tuned_backbone_exports_in_int8(siglip_changes, vocabulary, tmp_path):
    changes = siglip_changes | {"train.backbone_layers": 1, "model.inner_width": 512}
    settings = mtsm.get_preset("mtsm-siglip").override(changes)
    tuning = {"features": settings.features.model_dump(), "rate_factor": 0.1}
    model = randomize(mtsm.TunedCaptioner(vocabulary, settings.model, settings.decode, **tuning))
    captioner = mtsm.ImageCaptioner(mtsm.RegionExtractor(settings.features), model)
    folder = mtsm.export(captioner, tmp_path, format="litert", precision="int8")
    found, expected = (one.caption(IMAGES) for one in (mtsm.load_litert(folder), captioner))
    errors = [
        abs(own.score / theirs.score - 1) for own, theirs in zip(found, expected, strict=True)
    ]
    assert 1e-4 < max(errors) < 0.1


def test_the_library_benchmark_measures_both_sizes(folder, photo):
    script = Path(__file__).parents[2] / "benchmarks" / "library.py"
    command = [sys.executable, script, photo.parent, "--images", "2", "--model", folder]
    rows = [row.split() for row in subprocess.check_output(command, text=True).splitlines()[2:]]
    assert [row[1] for row in rows] == ["2", "20"]


def test_the_models_benchmark_measures_a_folder_in_its_own_precision(folder, photo):
    script = Path(__file__).parents[2] / "benchmarks" / "models.py"
    printed = subprocess.check_output([sys.executable, script, photo.parent, folder], text=True)
    model, precision, speed, memory = printed.splitlines()[2].strip("| ").split(" | ")
    assert (model, precision) == (str(folder), "float32")
    assert float(speed.split()[0]) > 0 < float(memory)
