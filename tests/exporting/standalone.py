"""Runs an export's warm-up requests with both loaders, in a process that has TensorFlow alone."""

import json
import sys

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog  # Protos, and no ops.


def run(folder):
    loaded = tf.saved_model.load(folder)
    results = {}
    records = tf.data.TFRecordDataset(f"{folder}/assets.extra/tf_serving_warmup_requests")
    requests = [PredictionLog.FromString(r.numpy()).predict_log.request for r in records]
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
    for request in requests:
        name = request.model_spec.signature_name
        inputs = {key: tf.make_ndarray(value) for key, value in request.inputs.items()}
        eager = loaded.signatures[name](**{key: tf.constant(x) for key, x in inputs.items()})
        fetches = {key: info.name for key, info in signatures[name].outputs.items()}
        feeds = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
        results[name] = {
            "eager": {key: value.numpy().tolist() for key, value in eager.items()},
            "session": {key: value.tolist() for key, value in session.run(fetches, feeds).items()},
        }

    with tf.io.gfile.GFile(f"{folder}/saved_model.pb", "rb") as file:
        graph = SavedModel.FromString(file.read()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return {"results": results, "ops": {n.op: bool(op_def_registry.get(n.op)) for n in nodes}}


if __name__ == "__main__":
    reports = list(map(run, sys.argv[1:]))
    assert not {"mtsm", "tensorflow_text"} & set(sys.modules)
    json.dump(reports, sys.stdout, default=bytes.decode)
