"""The losses and the training step, which `model.fit` and `mtsm train` share."""
