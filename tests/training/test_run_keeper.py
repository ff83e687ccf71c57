import types
from unittest import mock

import numpy as np
import pytest

import mtsm
from mtsm.errors import RunError
from mtsm.runs.selection import best_epoch
from mtsm.training.engine.run_keeper import RunKeeper


def keep(scores, history, patience, weight=0.0, which="best"):
    """Play epochs with these validation scores; return the epochs whose model was saved."""
    saved, run = [], mock.Mock()
    run.write_model.side_effect = lambda model: saved.append(len(history))
    settings = mtsm.Settings().override({"train.patience": patience, "train.keep": which})
    keeper = RunKeeper(run, settings, "cross_entropy")
    keeper.history, keeper.checkpoints = history, mock.Mock()
    model = types.SimpleNamespace(optimizer=mock.Mock(learning_rate=0.1), stop_training=False)
    model.get_weights = lambda: [np.ones(2), np.array([1, weight])]
    keeper.set_model(model)
    for epoch, (cider, loss) in enumerate(scores, len(history)):
        keeper.on_epoch_begin(epoch)
        keeper.on_epoch_end(epoch, {"loss": 1.0, "val_loss": loss, "val_CIDEr": cider})
        if model.stop_training:
            break
    return saved


def test_the_best_model_is_kept_and_patience_outlasts_a_restart():
    history = []
    assert keep([(10, 3), (30, 3), (20, 2)], history, patience=2) == [1, 2]
    assert keep([(25, 1), (99, 1)], history, patience=2) == []
    assert len(history) == 4


def test_validation_loss_settles_a_tie():
    assert keep([(0, 3), (0, 2), (0, 2.5)], [], patience=None) == [1, 2]


def test_without_validation_the_last_epoch_is_best():
    assert best_epoch([{"epoch": 1, "loss": 1}, {"epoch": 2, "loss": 2}])["epoch"] == 2


def test_a_loss_that_is_not_finite_is_never_saved():
    history = []
    with pytest.raises(RunError, match="nan in epoch 2"):
        keep([(10, 3), (50, float("nan"))], history, patience=None)
    assert len(history) == 1


def test_nor_are_weights_that_the_last_update_ruined():
    history = []
    with pytest.raises(RunError, match="A weight became nan"):
        keep([(10, 3)], history, patience=None, weight=float("nan"))
    assert not history


def test_keeping_the_last_epoch_ignores_scores_and_patience():
    assert keep([(30, 1), (20, 2), (10, 3)], [], patience=1, which="last") == [1, 2, 3]
