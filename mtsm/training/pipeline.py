"""From a data set's raw images to a run folder."""

import logging
from pathlib import Path

from mtsm.config import Settings, differences
from mtsm.datasets.dataset import Dataset
from mtsm.errors import DatasetError, SettingsError
from mtsm.features.extraction import extract_features, summarize
from mtsm.features.store import FeatureStore, stored_settings
from mtsm.files import PathLike
from mtsm.models.captioner import Captioner
from mtsm.presets import DEFAULT_PRESET, get_preset
from mtsm.reward_names import CUSTOM_REWARD
from mtsm.runs import SCST, Record, RunFolder
from mtsm.text.vocabulary import Vocabulary
from mtsm.training import resuming
from mtsm.training.cross_entropy import train_cross_entropy
from mtsm.training.rewards import Reward, reward_name
from mtsm.training.self_critical import set_aside, train_self_critical
from mtsm.vision.region_extractor import RegionExtractor

_MAY_DIFFER_FROM_START = ("model.dropout", "model.feature_dropout")

logger = logging.getLogger(__name__)


def train(
    dataset: Dataset,
    out: PathLike,
    settings: Settings | str = DEFAULT_PRESET,
    *,
    features: FeatureStore | PathLike | None = None,
    resume: bool = False,
    from_run: PathLike | None = None,
    reward: Reward | None = None,
    progress: bool = True,
) -> list[Record]:
    """Extract what the store lacks, train, and return the history. `mtsm.load(out)` is the result.

    Args:
        dataset: With a `train` split, and a `val` split if the best epoch is to be chosen.
        out: The run folder.
        settings: Or the name of a preset.
        features: The store. By default, the one in the user's cache folder.
        resume: Go on from the folder's last checkpoint, if it has one.
        from_run: Another run, whose weights and vocabulary this one starts with.
        reward: For SCST, what `mtsm.make_reward` takes. By default, the one in the settings.
        progress: Show progress bars.
    """
    # What can fail in a second comes before the extraction, which takes hours.
    settings = get_preset(settings) if isinstance(settings, str) else settings
    settings, features = _for_imported(_for_reward(settings, reward), features)
    run = RunFolder(out)
    resuming.check_folder(run, settings, resume)
    if from_run is None and resume and run.manifest.is_file():
        from_run = run.read_manifest().get("from")
    start = _starting_model(run, from_run, settings)
    training = dataset.split("train")
    text = settings.text.model_dump()
    vocabulary = Vocabulary.build(training.captions, **text) if start is None else start.vocabulary
    wanted = dataset.filter(lambda example: example.split in ("train", "val") and example.captions)
    store = FeatureStore.open(features, settings.features)

    with resuming.exclusive(run):
        logger.info("The run folder is %s", run.path)
        if settings.scst.epochs:
            plan = settings.train.epochs, settings.scst.epochs
            logger.info("Up to %d epochs of cross-entropy, then %d of SCST.", *plan)
        details = {"data": resuming.describe_data(wanted, store)}
        resuming.check_data(run, details["data"])
        origin = {"from": str(Path(from_run).absolute())} if from_run else {}
        run.write_manifest(settings.model_dump(), **details, **origin)
        usable = _with_features(wanted, store, settings, progress)

        if not run.before_scst.exists():
            if start is not None and not settings.train.epochs:
                run.write_history([])
                run.write_model(start)
            else:
                train_cross_entropy(run, settings, usable, store, vocabulary, start, progress)
            if settings.scst.epochs:
                set_aside(run, settings)
        if settings.scst.epochs:
            train_self_critical(run, settings, training, usable, store, reward, progress)
        return run.read_history()


def _for_reward(settings: Settings, reward: Reward | None) -> Settings:
    if reward is not None:
        return settings.override({"scst.reward": reward_name(reward)})
    if settings.scst.epochs and settings.scst.reward == CUSTOM_REWARD:
        raise SettingsError(
            "scst.reward is custom, and a run stores no code. Pass the function to `mtsm.train` as "
            "`reward`, or set scst.reward to cider, bleu4 or rouge."
        )
    return settings


def _for_imported(
    settings: Settings, features: FeatureStore | PathLike | None
) -> tuple[Settings, FeatureStore | PathLike | None]:
    """Let a store of imported features name itself and its width in the settings."""
    stored = None
    if features is not None:
        stored = stored_settings(features.path if isinstance(features, FeatureStore) else features)
    if features is None or stored is None or not stored.imported or settings.features.imported:
        return settings, features
    store = FeatureStore.open(features, stored)
    width = store.width or settings.model.feature_width
    changes = {"features.imported": stored.imported, "model.feature_width": width}
    return settings.override(changes), store


def _starting_model(
    run: RunFolder, from_run: PathLike | None, settings: Settings
) -> Captioner | None:
    if not settings.train.epochs and not (from_run and settings.scst.epochs):
        raise SettingsError("--epochs can be 0 only with --from and --scst-epochs. Raise it.")
    if from_run is None:
        return None
    source = RunFolder(from_run)
    if resuming.has_state(run):
        origin = run.read_manifest().get("from")
        if origin is None or Path(origin).resolve() != source.path.resolve():
            raise SettingsError(
                f"{run.path} did not start from {source.path}. Leave out --from to resume it, "
                "or change --out."
            )
        return run.read_model()  # For its vocabulary. The other run may be gone by now.
    fixed = {
        name: value
        for name, value in settings.flatten().items()
        if name.startswith(("features.", "text.", "model.")) and name not in _MAY_DIFFER_FROM_START
    }
    if changed := differences(source.read_settings().flatten(), fixed):
        raise SettingsError(
            f"{source.path} has other settings: {changed}. A run that starts from "
            "another keeps its features, text and model settings, other than dropout."
        )
    if source.read_history(SCST):
        logger.info(
            "%s has had SCST. To start from before that, use --from %s",
            *(source.path, source.before_scst),
        )
    return source.read_model()


def _with_features(
    dataset: Dataset, store: FeatureStore, settings: Settings, progress: bool
) -> Dataset:
    """Extract what the store lacks, and return the images that it then holds."""
    extract_features(dataset, RegionExtractor(settings.features), store, progress=progress)
    logger.info("Regions: %s.", summarize(dataset, store))
    usable = dataset.filter(store.key_of)
    if "train" not in usable.splits:
        raise DatasetError(f"None of the training images of {dataset.source} can be read.")
    if (width := store.width) != settings.model.feature_width:
        raise SettingsError(f"The features are {width} wide: set model.feature_width={width}.")
    return usable
