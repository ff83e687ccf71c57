"""A PyTorch backbone in ONNX Runtime."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic


def in_onnx_runtime(network: Any, example: Any, int8: bool, threads: int) -> Callable[[Any], Any]:
    """Return a function of a batch of pixels. int8 is dynamic, for the dense layers."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with tempfile.TemporaryDirectory() as folder:
        path, axes = Path(folder, "float32.onnx"), {"pixels": {0: "images"}}
        torch.onnx.export(
            network, (example,), path, input_names=["pixels"], dynamic_axes=axes, dynamo=False
        )
        if int8:
            source, path = path, Path(folder, "int8.onnx")
            quantize_dynamic(source, path, ["MatMul"], per_channel=True)
        session = onnxruntime.InferenceSession(path, options)
    return lambda pixels: session.run(None, {"pixels": pixels.numpy()})
