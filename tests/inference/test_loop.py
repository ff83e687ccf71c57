"""What `caption_each` promises, on every runtime."""

import contextlib
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import mtsm
from mtsm.errors import ImageError, RunError, SettingsError
from mtsm.images.loading import load_image
from mtsm.settings.seams import RUNTIMES, resolve
from tests.exporting import double

STORED = Path(__file__).parents[1] / "stored"
RUN = STORED / "version_3_language_model"
PHOTOS = sorted(RUN.glob("data/*.png"))
CAPTIONS = json.loads((RUN / "expected.json").read_text())["captions"]
_SLOW = {"int8", "tf-serving"}  # They convert or export the model first.


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=pytest.mark.slow if name in _SLOW else ())
        for name in (*RUNTIMES.built_in, "int8")
    ],
)
def captioner(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(RUN)  # The run names its language model's folder.
        patch.setenv("no_proxy", "127.0.0.1")

        def client():
            import tensorflow as tf

            folder = mtsm.export(mtsm.load("run"), tmp_path_factory.mktemp("served"))
            return mtsm.Client(stack.enter_context(double.serving(tf.saved_model.load(folder))).url)

        captioner = {
            "keras": lambda: mtsm.load("run"),
            "int8": lambda: mtsm.load("run", precision="int8"),
            "litert": lambda: mtsm.load(STORED / "litert_1" / "model"),
            "tf-serving": client,
        }[request.param]()
        entry = RUNTIMES[request.param.replace("int8", "litert")]
        assert type(captioner.runtime) is resolve(entry.runtime)
        yield captioner


def test_an_endless_iterator_gives_a_caption_and_then_an_error(captioner):
    taken = itertools.count()
    images = (x for x, _ in zip(itertools.cycle([PHOTOS[0], "missing.jpg"]), taken, strict=False))
    results = captioner.caption_each(images)
    assert repr(taken) == "count(0)"
    for caption, error in itertools.islice(zip(results, results, strict=True), 20):
        assert (caption.text, caption.image) == (CAPTIONS[0], PHOTOS[0])
        assert (type(error), str(error)) == (ImageError, "missing.jpg does not exist.")
    assert next(taken) <= 40 + captioner.runtime.batch_size


def test_a_long_list_keeps_its_order_and_caption_raises(captioner):
    assert list(map(str, captioner.caption(PHOTOS * 4))) == CAPTIONS * 4
    with pytest.raises(ImageError, match="is empty"):
        captioner.caption([PHOTOS[0], b""])


def test_an_iterator_may_use_one_file_or_one_array_again(captioner, tmp_path):
    def files():
        for photo in PHOTOS:
            (tmp_path / "frame.png").write_bytes(photo.read_bytes())
            yield tmp_path / "frame.png"

    def arrays():
        frame = np.empty_like(load_image(PHOTOS[0]))
        for photo in PHOTOS:
            frame[:] = load_image(photo)
            yield frame

    for frames in files, arrays:
        assert list(map(str, captioner.caption_each(frames()))) == CAPTIONS


def test_a_wrong_option_is_refused_before_an_image_is_read(captioner):
    with pytest.raises(SettingsError, match=r"Did you mean decode\.beam_size"):
        captioner.caption_each(map(pytest.fail, ["An image was read."]), beam=3)


def test_an_export_has_no_model_to_save(tmp_path):
    with pytest.raises(RunError, match="Load its run in float32"):
        mtsm.save(mtsm.load(STORED / "litert_1" / "model"), tmp_path)
