"""Starting from another run: its weights, and its vocabulary with the new data's words."""

import logging

import numpy as np

from mtsm.errors import SettingsError
from mtsm.models.captioner import Captioner
from mtsm.models.tuned_captioner import TunedCaptioner
from mtsm.runs.folder import RunFolder
from mtsm.settings.as_text import differences
from mtsm.settings.groups import Settings
from mtsm.training import resuming
from mtsm.utils.files import quoted

_MAY_DIFFER = (
    *("features.precision", "features.reduced_jpeg", "features.resize"),
    "features.token_merging",
    *("model.dropout", "model.feature_dropout"),
    *("text.min_count", "text.max_words", "text.max_length"),
)

logger = logging.getLogger(__name__)


def starting_model(
    run: RunFolder, source: RunFolder | None, settings: Settings, is_needed: bool
) -> Captioner | None:
    """Check that `run` can start from the other run, and return its model if that is needed."""
    if not settings.train.epochs and not (source and settings.scst.epochs):
        raise SettingsError("--epochs can be 0 only with --from and --scst-epochs. Raise it.")
    if source is None:
        return None
    if resuming.has_state(run):
        origin = run.load_manifest().origin
        if origin is None or RunFolder.find(origin).path.resolve() != source.path.resolve():
            raise SettingsError(
                f"{run.path} did not start from {source.path}. Leave out --from to resume it, "
                "or change --out."
            )
        if not is_needed:
            return None  # The other run may be gone by now.
    fixed = {
        name: value
        for name, value in settings.flatten().items()
        if name.startswith(("features.", "text.", "model.")) and name not in _MAY_DIFFER
    }
    earlier = source.read_settings()
    if not earlier.features.trained_layers and settings.train.epochs:
        del fixed["features.trained_layers"]  # A frozen backbone may begin to learn.
    if changed := differences(earlier.flatten(), fixed):
        raise SettingsError(
            f"{source.path} has other settings: {changed}. A run that starts from another keeps "
            f"its features, text and model settings, other than {', '.join(_MAY_DIFFER)}."
        )
    if source.before_scst.exists():
        logger.info(
            "%s has had SCST. To start from before that, use --from %s",
            *(source.path, quoted(source.before_scst)),
        )
    return source.read_model()


def copy_weights(source: Captioner, target: Captioner) -> None:
    """Copy the weights into a model whose vocabulary may extend the source's."""
    weights, earlier = [], source.get_weights()
    if isinstance(target, TunedCaptioner):  # Its changes to the top blocks are its last weights.
        blocks = target.top_blocks
        if isinstance(source, TunedCaptioner):
            scale, count = source.top_blocks.rate_factor / blocks.rate_factor, len(blocks.weights)
            earlier[-count:] = [scale * change for change in earlier[-count:]]
        else:
            earlier += blocks.get_weights()
    for old, fresh in zip(earlier, target.get_weights(), strict=True):
        if old.shape != fresh.shape:
            axis = int(np.flatnonzero(np.subtract(old.shape, fresh.shape))[0])
            known, words = np.moveaxis(old, axis, 0), np.moveaxis(fresh, axis, 0)  # Views.
            # Near the mean of the others, a new word takes little probability from any of them.
            words[len(known) :] += known.mean(axis=0)
            words[: len(known)] = known
        weights.append(old if old.shape == fresh.shape else fresh)
    target.set_weights(weights)
