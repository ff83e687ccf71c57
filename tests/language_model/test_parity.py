"""SmolVLM against transformers' outputs, which tools/smolvlm_reference.py stored."""

import importlib.resources
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mtsm
from mtsm.text.subwords import Subwords
from tests import tiny_smolvlm
from tests.helpers import random_inputs
from tools.parity import Parity

REFERENCE = np.load(Path(__file__).with_name("reference.npz"))
CAPTION = "A red wall, 3 m: größer."


@pytest.mark.parametrize("kind", ["tiny", pytest.param("real", marks=pytest.mark.slow)])
def test_the_tower_the_connector_and_the_logits_agree(kind, lm_settings):
    settings, pixels, step = lm_settings, tiny_smolvlm.pixels(tiny_smolvlm.IMAGE_SIZE), 1
    if kind == "real":
        photo = Image.open(importlib.resources.files("skimage") / "data" / "astronaut.png")
        pixels = np.asarray(photo, "float32")[None] / 127.5 - 1
        settings, step = mtsm.get_preset("mtsm-lm"), 97
    extractor = mtsm.RegionExtractor(settings.override({"features.token_merging": None}).features)
    regions = extractor(np.round((pixels + 1) * 127.5).astype("uint8"))
    tokens = np.reshape(extractor.backbone(pixels), regions["features"].shape)
    # Each token is a region, row by row. Only the pixels' rounding to bytes differs.
    np.testing.assert_allclose(regions["features"], tokens, atol=0.05)

    model = mtsm.Captioner(Subwords(settings.text), settings.model)
    token_ids = np.tile(model.vocabulary.encode(CAPTION)[:-1], (len(pixels), 1, 1))
    inputs = {"features": tokens, "boxes": regions["boxes"], "token_ids": token_ids}
    logits = np.asarray(model(inputs | {"region_mask": np.ones(tokens.shape[:2], bool)}))[:, 0]
    for name, ours in ("tokens", tokens.reshape(len(pixels), -1)), ("logits", logits):
        references = REFERENCE[f"{kind}/{name}"], REFERENCE[f"{kind}/float64_{name}"]
        assert (parity := Parity.of(ours[..., ::step], *references)).agrees, (name, parity)


def test_a_configuration_as_transformers_5_saves_it_gives_the_same_model(lm_settings, tmp_path):
    folder = shutil.copytree(lm_settings.text.language_model, tmp_path / "smolvlm")
    config = json.loads((folder / "config.json").read_text())
    theta = config["text_config"].pop("rope_theta")
    config["text_config"]["rope_parameters"] = {"rope_theta": theta, "rope_type": "default"}
    (folder / "config.json").write_text(json.dumps(config))
    inputs = random_inputs(0, width=tiny_smolvlm.WIDTH)
    logits = [
        mtsm.Captioner(Subwords(settings.text), settings.model)(inputs)
        for settings in (lm_settings, lm_settings.override({"text.language_model": str(folder)}))
    ]
    np.testing.assert_allclose(*logits, atol=1e-6)
