import types
from unittest import mock

import pytest

from mtsm.errors import RunError
from mtsm.training.run_keeper import RunKeeper, best_epoch


def keep(scores, history, patience):
    """Play epochs with these validation scores; return the epochs whose model was saved."""
    saved, run = [], mock.Mock()
    run.write_model.side_effect = lambda model: saved.append(len(history))
    keeper = RunKeeper(run, mock.Mock(), history, "stage", patience)
    model = types.SimpleNamespace(optimizer=mock.Mock(learning_rate=0.1), stop_training=False)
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
