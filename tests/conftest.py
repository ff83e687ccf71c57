import gc
import os
import random
from pathlib import Path

import hypothesis
import pytest
from PIL import Image

import mtsm
from tests import helpers, tiny_siglip, tiny_smolvlm
from tests.concepts.toys import recogniser_of

pytest.register_assert_rewrite("tests.exporting.checks")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[hypothesis.Phase.generate],  # Shrinking a failure through TensorFlow takes minutes.
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """Tracing makes millions of objects, and each collection would scan TensorFlow's own too."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(autouse=True)
def seeded_weights():
    """Keras takes its initialisers' and dropout's seeds from here, whatever test ran before."""
    random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MTSM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MTSM_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def sample_data():
    """Public data sets, which the repository does not hold."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MTSM_SAMPLE_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs the public sample data; set MTSM_SAMPLE_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def tiny_changes(tmp_path_factory):
    """Settings for small random networks and a small model, as `--set` would give them."""
    folder = tmp_path_factory.mktemp("networks")
    return {
        "features.detector": str(helpers.write_tiny_detr(folder / "detr")),
        "features.backbone": str(helpers.write_tiny_resnet(folder / "resnet")),
        "features.detector_size": 32,
        "features.detector_max_size": 48,
        "features.crop_size": 32,
        "features.image_size": 40,
        "features.threshold": 0.0,
        "features.max_regions": 3,
        "text.min_count": 1,
        "model.feature_width": helpers.FEATURE_WIDTH,
        "model.width": 24,
        "model.num_heads": 2,
        "model.inner_width": 32,
        "model.decoder_layers": 1,
        "model.feature_dropout": 0.05,
        "train.batch_size": 2,
        "train.learning_rate": 0.01,
        "decode.max_length": 8,
    }


@pytest.fixture(scope="session")
def tiny_settings(tiny_changes):
    return mtsm.get_preset("mtsm-small").override(tiny_changes)


@pytest.fixture(scope="session")
def extractor(tiny_settings):
    return mtsm.RegionExtractor(tiny_settings.features)


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    return str(helpers.write_tiny_dinov2(tmp_path_factory.mktemp("networks") / "dinov2"))


@pytest.fixture(scope="session")
def lm_settings(tmp_path_factory):
    """`mtsm-lm` on a tiny SmolVLM."""
    folder = str(tiny_smolvlm.write_tiny_smolvlm(tmp_path_factory.mktemp("networks") / "smolvlm"))
    changes = dict.fromkeys(["features.backbone", "text.language_model"], folder)
    changes |= dict.fromkeys(["model.width", "model.feature_width"], tiny_smolvlm.WIDTH)
    changes |= {"features.image_size": tiny_smolvlm.IMAGE_SIZE, "features.grid": tiny_smolvlm.GRID}
    changes |= {"decode.whole_sentences": False}  # A random model never ends one.
    return mtsm.get_preset("mtsm-lm").override(
        changes | {"decode.max_length": 12, "features.token_merging": "0:12"}
    )


@pytest.fixture(scope="session")
def siglip_changes(tmp_path_factory, tiny_changes):
    """What makes `mtsm-siglip` tiny."""
    folder = tiny_siglip.write_tiny_siglip(tmp_path_factory.mktemp("networks") / "siglip")
    changes = {key: value for key, value in tiny_changes.items() if "features." not in key}
    changes |= {"features.backbone": str(folder), "features.image_size": tiny_siglip.IMAGE_SIZE}
    return changes | {"features.grid": 2, "model.feature_width": tiny_siglip.WIDTH}


@pytest.fixture(scope="session")
def tiny_matcher(siglip_changes):
    from mtsm.inference.matching import Matcher
    from mtsm.runtimes.embedder import Embedder

    return Matcher(Embedder(mtsm.get_preset("mtsm-siglip").override(siglip_changes).features))


@pytest.fixture(scope="session")
def tiny_recogniser(tiny_matcher):
    """It sees a tomato in a red picture, a lime in a green one, and the sea in a blue one."""
    walls = [Image.new("RGB", (32, 32), colour) for colour in helpers.COLOURS.values()]
    vectors = tiny_matcher.embedder.embed_images(walls)
    return recogniser_of(dict(zip(["tomato", "lime", "sea"], vectors, strict=True)))


@pytest.fixture
def matcher(tiny_matcher, tiny_recogniser, monkeypatch):
    """Makes `mtsm.match`, `--check` and the concepts use a tiny SigLIP."""
    monkeypatch.setattr("mtsm.concepts.recogniser.Recogniser.shipped", lambda: tiny_recogniser)
    monkeypatch.setattr("mtsm.inference.matching.default_matcher", lambda *_: tiny_matcher)
    return tiny_matcher


@pytest.fixture(scope="session")
def colours_folder(tmp_path_factory):
    return helpers.write_colours(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def colours(colours_folder):
    return mtsm.load_dataset(colours_folder)


@pytest.fixture(scope="session")
def store(colours, extractor):
    return mtsm.extract_features(colours, extractor, progress=False)


@pytest.fixture(scope="session")
def vocabulary(colours):
    return mtsm.Vocabulary.build(colours.split("train").captions, min_count=1)


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, colours, tiny_settings, store):
    """A finished run that tests may read, and must copy before they change it."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    mtsm.train(
        colours, folder, tiny_settings.override({"train.epochs": 12, "train.patience": None})
    )
    return folder


@pytest.fixture(scope="session")
def captioner(trained_run):
    return mtsm.load(trained_run)


@pytest.fixture(scope="session")
def exported(captioner, tmp_path_factory):
    return mtsm.export(captioner, tmp_path_factory.mktemp("models") / "mtsm")


@pytest.fixture(scope="session")
def loaded(exported):
    import tensorflow as tf

    return tf.saved_model.load(str(exported))
