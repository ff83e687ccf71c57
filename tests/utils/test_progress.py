import logging
from unittest import mock

import pytest

from mtsm.utils import progress


@pytest.mark.parametrize(
    ("total", "said"), [(101, ["It will take about 8 more minutes."]), (9, [])]
)
def test_an_estimate_leaves_out_the_start_up_and_is_given_once(total, said, monkeypatch, caplog):
    clock = iter(range(300, 1000, 5))  # The first item has taken minutes, and each later one 5 s.
    monkeypatch.setattr(progress, "time", mock.Mock(monotonic=clock.__next__))
    caplog.set_level(logging.INFO, "mtsm")
    estimate = progress.Estimate("It", total)
    for _ in range(8):
        estimate.advance()
    assert caplog.messages == said
