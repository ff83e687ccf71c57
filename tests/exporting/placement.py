"""Where a SavedModel's ops could run, from the kernels that TensorFlow's wheel lists."""

import functools

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import kernels, op_def_registry


def serving_nodes(folder):
    """Yield each node that a signature runs, with the device that it or a caller is pinned to."""
    meta_graph = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
    functions = {each.signature.name: each for each in meta_graph.graph_def.library.function}
    seen = set()

    def visit(nodes, outer_device):
        for node in nodes:
            device = node.device or outer_device
            yield node, device
            for value in node.attr.values():
                for called in (value.func, *value.list.func):
                    if called.name and (called.name, device) not in seen:
                        seen.add((called.name, device))
                        yield from visit(functions[called.name].node_def, device)

    outputs = (info for each in meta_graph.signature_def.values() for info in each.outputs.values())
    roots = {info.name.partition(":")[0] for info in outputs}
    return visit([node for node in meta_graph.graph_def.node if node.name in roots], "")


def type_names(node):
    return {name: tf.as_dtype(value).name for name, value in _types(node).items()}


def has_gpu_kernel(node):
    types = _types(node)
    return any(
        all(
            types.get(limit.name) in limit.allowed_values.list.type
            for limit in kernel.constraint
            if limit.name in types
        )
        for kernel in _gpu_kernels(node.op)
    )


def _types(node):
    attributes = (each for each in op_def_registry.get(node.op).attr if each.type == "type")
    return {each.name: node.attr.get(each.name, each.default_value).type for each in attributes}


@functools.cache
def _gpu_kernels(op):
    found = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in found if kernel.device_type in ("GPU", "DEFAULT")]
