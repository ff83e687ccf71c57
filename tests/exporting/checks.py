"""What every export must pass."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests import helpers
from tests.exporting import placement, samples

TEXT = {"caption", "score"}
OUTPUTS = {
    "serving_default": TEXT | {"error"},
    "with_regions": TEXT
    | {"error", "boxes", "labels", "probabilities", "num_regions", "truncated"},
    "from_features": TEXT | {"error"},
}


def predict(loaded, name, **inputs):
    if "image_bytes" in inputs:
        inputs["image_bytes"] = tf.constant(inputs["image_bytes"], tf.string)
    outputs = loaded.signatures[name](**inputs)
    return {
        name: np.char.decode(x.numpy().astype(bytes)) if x.dtype == tf.string else x.numpy()
        for name, x in outputs.items()
    }


def assert_from_features_is_the_models(loaded, model, **decoding):
    inputs = helpers.random_inputs(0, width=model.feature_width)
    token_ids, scores = model.generate(inputs, **decoding)
    mask = inputs["region_mask"]
    served = predict(
        loaded,
        "from_features",
        # A batching server pads with the tensor's first element.
        features=np.where(mask[..., None], inputs["features"], inputs["features"].flat[0]),
        boxes=np.where(mask[..., None], inputs["boxes"], inputs["boxes"].flat[0]),
        num_regions=mask.sum(1, "int32"),
    )
    assert served["caption"].tolist() == [model.vocabulary.decode(ids[0]) for ids in token_ids]
    np.testing.assert_array_equal(served["score"], scores[:, 0])


def assert_only_resizing_needs_the_cpu(folder):
    nodes = list(placement.serving_nodes(folder))
    assert {device for _, device in nodes} == {"", "/device:CPU:0"}
    pinned, free = ({n.op for n, device in nodes if bool(device) == pin} for pin in (True, False))
    assert {"Softmax", "BiasAdd", "TopKV2"} <= free - pinned
    assert "Conv2D" not in pinned
    assert "DecodeJpeg" in pinned - free
    lacking = {
        (node.op, *placement.type_names(node).values())
        for node, device in nodes
        if not device and not placement.has_gpu_kernel(node)
    }
    assert lacking == {("ScaleAndTranslate", "uint8")}


def assert_a_mixed_batch_gets_the_models_answers(loaded, captioner, tolerance=1e-4):
    """Return the captions of the three walls."""
    good = [*samples.WALLS, samples.GOOD["jpeg"], samples.GOOD["png one pixel"]]
    bad, messages = zip(*samples.BAD, strict=True)
    served = predict(loaded, "with_regions", image_bytes=[bad[0], *good, *bad[1:]])
    rows = [{name: x[index] for name, x in served.items()} for index in range(len(good) + len(bad))]
    for row, caption in zip(rows[1:], captioner.caption(good), strict=False):
        count, regions = row["num_regions"], caption.regions
        assert (row["caption"], row["error"]) == (caption.text, "")
        assert row["truncated"] == caption.truncated
        assert row["score"] == pytest.approx(caption.score, abs=tolerance)
        assert row["labels"][:count].tolist() == regions.labels
        np.testing.assert_allclose(row["boxes"][:count], regions.boxes, atol=1e-5)
        np.testing.assert_allclose(row["probabilities"][:count], regions.probabilities, atol=1e-5)
    for row, message in zip([rows[0], *rows[1 + len(good) :]], messages, strict=True):
        assert message in row["error"]
        assert (row["caption"], row["score"], row["num_regions"]) == ("", 0, 0)
        assert set(row["labels"]) == {""}
    return served["caption"][1:4]


def assert_tensorflow_alone_runs_every_warm_up_request(*folders, outputs=OUTPUTS):
    command = [sys.executable, "-I", Path(__file__).with_name("standalone.py"), *folders]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for report in json.loads(done.stdout):
        assert {name: {*one["eager"]} for name, one in report["results"].items()} == outputs
        for one in report["results"].values():
            assert all(one["eager"]["caption"])
            assert one["session"]["caption"] == one["eager"]["caption"]
            assert one["session"]["score"] == pytest.approx(one["eager"]["score"], abs=1e-4)
        foreign = re.compile("PyFunc|Xla")
        assert not [
            op for op, is_core in report["ops"].items() if foreign.search(op) or not is_core
        ]
