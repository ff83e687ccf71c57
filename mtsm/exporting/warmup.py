"""The requests that TF Serving runs before it offers a new version."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from mtsm.exporting.samples import sample_images, sample_regions
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runtimes.tf_serving.protocol import CAPTIONS, FROM_FEATURES, WITH_PROMPTS, WITH_REGIONS

FILE_NAME = "tf_serving_warmup_requests"


def write_warmup(folder: Path, signatures: Collection[str], captioner: ImageCaptioner[Any]) -> None:
    """Write one request for each signature: the server prepares each graph separately."""
    images = sample_images()
    requests: dict[str, dict[str, Any]] = {
        CAPTIONS: {"image_bytes": images},
        WITH_REGIONS: {"image_bytes": images},
        FROM_FEATURES: sample_regions(captioner),
    }
    if WITH_PROMPTS in signatures:
        (ids,) = captioner.model.prompt_inputs(captioner.model.decoding)["prompt_ids"].tolist()
        prompts = {"prompt_ids": [ids] * len(images), "prompt_length": [len(ids)] * len(images)}
        requests[WITH_PROMPTS] = requests[CAPTIONS] | prompts
    with tf.io.TFRecordWriter(str(folder / FILE_NAME)) as writer:
        for signature in signatures:
            log = PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            for name, value in requests[signature].items():
                log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
            writer.write(log.SerializeToString())
