import runpy
from pathlib import Path

import numpy as np
import pytest

BENCHMARK = Path(__file__).parents[1] / "scripts" / "benchmark_fit.py"


def test_the_benchmarks_batches_have_the_stated_shape():
    batch = runpy.run_path(BENCHMARK)["make_batch"](np.random.default_rng(0))
    regions, words = batch["region_mask"].sum(-1), (batch["token_ids"] > 3).sum(-1)
    assert words.shape == (32, 5)
    assert words.mean() == pytest.approx(10.5, abs=0.5)
    assert 3 <= regions.min() <= regions.max() <= 17


@pytest.mark.slow
def test_the_benchmark_times_each_step():
    seconds = runpy.run_path(BENCHMARK)["step_seconds"]("mtsm-small", "float32", steps=2)
    assert len(seconds) == 2
    assert min(seconds) > 0
