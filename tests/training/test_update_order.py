"""A gradient must come from the weights before the update, however the threads are scheduled."""

import itertools
from collections import defaultdict

import keras
import pytest
from tensorflow.python.eager import context

import mtsm
from tests.helpers import tiny_model

READS = "ReadVariableOp", "ResourceGather"


def optimised_graphs(work):
    """Return the graphs that `work` runs, as Grappler left them."""
    context.enable_graph_collection()
    try:
        work()
        return [x.post_optimization_graph for x in context.export_run_metadata().function_graphs]
    finally:
        context.disable_graph_collection()


def accesses(graph):
    """Yield each read and write of one variable, and whether either waits for the other."""
    inputs = {x.name: [name.lstrip("^").split(":")[0] for name in x.input] for x in graph.node}
    reads, writes = defaultdict(list), defaultdict(list)
    for node in graph.node:
        if node.op in READS or node.op.startswith("Assign"):
            (reads if node.op in READS else writes)[inputs[node.name][0]].append(node.name)

    def waits_for(name, other):
        seen, frontier = set(), {name}
        while frontier and other not in frontier:
            seen |= frontier
            frontier = {earlier for x in frontier for earlier in inputs[x]} - seen
        return bool(frontier)

    for variable, own in writes.items():
        for read, write in itertools.product(reads[variable], own):
            yield read, write, waits_for(write, read) or waits_for(read, write)


@pytest.mark.parametrize(
    ("preset", "dtype"),
    [("fc4", "float32"), pytest.param("mtsm-small", "mixed_bfloat16", marks=pytest.mark.slow)],
)
def test_no_update_of_scst_races_with_a_read_of_its_weight(preset, dtype, colours, store):
    model = tiny_model(preset, dtype=dtype, decoder_layers=1)
    trainer = mtsm.SelfCriticalTrainer(model, colours, store, optimizer=keras.optimizers.Adam())
    assert trainer.policy.recorder is not None
    graphs = optimised_graphs(lambda: trainer.train_step([3, 0], [1, 2]))
    found = [access for graph in graphs for access in accesses(graph)]
    assert len(found) >= len(model.trainable_weights)
    assert [(read, write) for read, write, is_ordered in found if not is_ordered] == []
