"""From a data set's raw images to a run folder."""

import contextlib
import logging
from collections.abc import Collection, Iterator

import tensorflow as tf

from mtsm.config import BACKBONES, Settings
from mtsm.datasets.dataset import Dataset
from mtsm.errors import DatasetError, RunError, SettingsError
from mtsm.features.extraction import extract_features, summarize
from mtsm.features.store import FeatureStore, stored_settings
from mtsm.files import PathLike
from mtsm.models.captioner import Captioner
from mtsm.presets import DEFAULT_PRESET, get_preset
from mtsm.reward_names import CUSTOM_REWARD
from mtsm.run_folder import PRETRAINED, Record, RunFolder
from mtsm.signals import sigterm_as_ctrl_c
from mtsm.text.vocabulary import Vocabulary
from mtsm.training import resuming
from mtsm.training.adapting import adapt
from mtsm.training.cluster import Cluster, Order
from mtsm.training.cross_entropy import train_cross_entropy
from mtsm.training.fine_tuning import starting_model
from mtsm.training.following import follow
from mtsm.training.job import Job
from mtsm.training.rewards import Reward, reward_name
from mtsm.training.self_critical import set_aside, train_self_critical
from mtsm.training.strategies import choose_strategy
from mtsm.vision.region_extractor import RegionExtractor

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
    chosen: Collection[str] | None = None,
    strategy: tf.distribute.Strategy | None = None,
    progress: bool = True,
) -> list[Record]:
    """Extract what the store lacks, train, and return the history. `mtsm.load(out)` is the result.

    Args:
        dataset: With a `train` split, and a `val` split if the best epoch is to be chosen.
        out: The run folder.
        settings: Or the name of a preset.
        features: The store. By default, the one in the user's cache folder.
        resume: Go on from the folder's last checkpoint, if it has one.
        from_run: Another run, or "pretrained", whose weights and vocabulary this one starts with.
            New words are added.
        reward: For SCST, what `mtsm.make_reward` takes. By default, the one in the settings.
        chosen: The names of the settings that must stay as they are, while the others adapt to a
            small data set. By default none of a preset's, and all of a `Settings` object's.
        strategy: A mirrored or multi-worker one. By default, every GPU and every worker of
            `TF_CONFIG`. Each worker makes the same call, and the chief alone writes to `out`.
        progress: Show progress bars.
    """
    if isinstance(settings, str):
        settings, chosen = get_preset(settings), chosen or ()
    cluster = Cluster(strategy or choose_strategy(settings.train.distribute))
    if cluster.size > 1 and tf.distribute.has_strategy():
        raise SettingsError("Call `mtsm.train` outside the strategy's scope, with `strategy=`.")

    def job_of(order: Order) -> Job:
        ordered = Settings.model_validate(order["settings"])
        store = FeatureStore.open(features, ordered.features)
        store.refresh()  # The chief may just have filled it.
        usable = _with_features(_wanted(dataset), store, ordered, progress)
        vocabulary = Vocabulary.from_config(order["vocabulary"])
        return Job(ordered, dataset.split("train"), usable, store, vocabulary, reward)

    with sigterm_as_ctrl_c(), cluster.watching(), _out_of_room_as_error():
        if not cluster.is_chief:
            return follow(cluster, job_of)
        arguments = features, resume, from_run, reward, chosen, progress
        history = _lead(cluster, dataset, RunFolder(out), settings, *arguments)
        cluster.tell({"history": history})
        return history


def _lead(
    cluster: Cluster,
    dataset: Dataset,
    run: RunFolder,
    settings: Settings,
    features: FeatureStore | PathLike | None,
    resume: bool,
    from_run: PathLike | None,
    reward: Reward | None,
    chosen: Collection[str] | None,
    progress: bool,
) -> list[Record]:
    # What can fail in a second comes before the extraction, which takes hours.
    is_resumed = resume and run.manifest.is_file()
    if from_run is None and is_resumed:
        from_run = run.read_manifest().get("from")
    from_run = from_run and RunFolder.find(from_run).path
    earlier = run if is_resumed else RunFolder(from_run) if from_run else None
    is_begun = is_resumed and resuming.has_state(run)
    settings, adapted = adapt(
        settings, dataset, chosen, earlier, is_begun=is_begun, keeps_vocabulary=bool(from_run)
    )
    settings, features = _for_imported(_for_reward(settings, reward), features)
    resuming.check_folder(run, settings, resume)
    vocabulary = resuming.stored_vocabulary(run)
    start = starting_model(run, from_run, settings, is_needed=vocabulary is None)
    training = dataset.split("train")
    vocabulary = vocabulary or _vocabulary(training, settings, start)
    wanted, store = _wanted(dataset), FeatureStore.open(features, settings.features)

    with run.locked():
        if run.manifest.is_file():  # Another process may have been here since the check.
            resuming.check_folder(run, settings, resume)
        logger.info("The run folder is %s", run.path)
        if settings.scst.epochs:
            plan = settings.train.epochs, settings.scst.epochs
            logger.info("Up to %d epochs of cross-entropy, then %d of SCST.", *plan)
        details = {"data": resuming.describe_data(wanted, store), "adapted": adapted}
        resuming.check_data(run, details["data"])
        origin = {"from": _origin(RunFolder(from_run))} if from_run else {}
        resuming.restart_changed_scst(run, settings)
        run.write_manifest(settings.model_dump(), **details, **origin)
        usable = _with_features(wanted, store, settings, progress)
        job = Job(settings, training, usable, store, vocabulary, reward)

        if not run.before_scst.exists():
            if start is not None and not settings.train.epochs:
                run.write_history([])
                run.write_model(start)
            else:
                train_cross_entropy(run, job, cluster, start, progress)
            if settings.scst.epochs:
                set_aside(run, settings)
        if settings.scst.epochs:
            train_self_critical(run, job, cluster, progress)
        return run.read_history()


def _origin(start: RunFolder) -> str:
    return PRETRAINED if start.is_packaged else str(start.path.absolute())


def _wanted(dataset: Dataset) -> Dataset:
    return dataset.filter(lambda example: example.split in ("train", "val") and example.captions)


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


def _vocabulary(training: Dataset, settings: Settings, start: Captioner | None) -> Vocabulary:
    if start is None:
        return Vocabulary.build(training.captions, **settings.text.model_dump())
    vocabulary = start.vocabulary.extended(training.captions, settings.text)
    added = len(vocabulary) - len(start.vocabulary)
    if not settings.train.epochs:
        if added:
            logger.warning("SCST alone cannot learn the %d new words. Give --epochs too.", added)
        return start.vocabulary
    if added:
        logger.info(f"Adding {added:,} new words to the {len(start.vocabulary.words):,} known.")
    return vocabulary


@contextlib.contextmanager
def _out_of_room_as_error() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:  # From TensorBoard's writer, or from a GPU.
        raise RunError(
            f"The disk or the memory is full: {error.message:.300}. What was saved before is "
            "whole. Make room and resume; for the memory, start again with a smaller batch_size."
        ) from None


def _with_features(
    dataset: Dataset, store: FeatureStore, settings: Settings, progress: bool
) -> Dataset:
    """Extract what the store lacks, and return the images that it then holds."""
    extractor = RegionExtractor(settings.features)
    if (width := _width(store, extractor)) and width != settings.model.feature_width:
        raise SettingsError(f"The features are {width} wide: set model.feature_width={width}.")
    extract_features(dataset, extractor, store, progress=progress)
    logger.info("Regions: %s.", summarize(dataset, store))
    usable = dataset.filter(store.key_of)
    if "train" not in usable.splits:
        raise DatasetError(f"None of the training images of {dataset.source} can be read.")
    return usable


def _width(store: FeatureStore, extractor: RegionExtractor) -> int | None:
    """Return the width that the store's features have, or will have once they are extracted."""
    if store.width or store.settings.imported:
        return store.width
    if known := BACKBONES.get(store.settings.backbone):
        return known[1]  # No download yet: the images may turn out to be missing.
    extractor.build(None)
    return int(extractor.backbone.width)
