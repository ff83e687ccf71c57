"""SigLIP 2 against transformers' outputs, which tools/siglip_reference.py stored."""

from pathlib import Path

import numpy as np
import pytest

from mtsm.inference.matching import default_matcher
from tests import tiny_siglip
from tools.parity import Parity

REFERENCE = np.load(Path(__file__).with_name("siglip.npz"))


@pytest.mark.parametrize("kind", ["tiny", pytest.param("real", marks=pytest.mark.slow)])
def test_both_towers_agree(kind, tiny_matcher):
    embedder = (tiny_matcher if kind == "tiny" else default_matcher()).embedder
    pixels, texts = tiny_siglip.inputs(kind)
    embedder.extractor.graph  # noqa: B018 (It builds the backbone.)
    images, tokens = map(np.asarray, embedder.extractor.backbone.describe(pixels.astype("float32")))
    found = {"images": images, "tokens": tokens.reshape(len(pixels), -1)[:, ::97]}
    found["texts"] = np.stack(embedder.embed_texts([f" {text.title()}" for text in texts]))
    for name, ours in found.items():
        references = REFERENCE[f"{kind}/{name}"], REFERENCE[f"{kind}/float64_{name}"]
        assert (parity := Parity.of(ours, *references)).agrees, (name, parity)
