"""From a data set's raw images to a run folder: make a plan, then run it."""

import contextlib
import functools
import logging
from collections.abc import Collection, Iterator

import tensorflow as tf

from mtsm.datasets.dataset import Dataset
from mtsm.errors import RunError, SettingsError
from mtsm.evaluation.inspection import warn_of_losses
from mtsm.features.store import FeatureStore
from mtsm.models.saving.archive import ModelSpec
from mtsm.runs.card import write_card
from mtsm.runs.folder import Record, RunFolder
from mtsm.runs.splits import record_splits, splits_by_key, with_splits
from mtsm.settings.groups import Settings
from mtsm.settings.presets import DEFAULT_PRESET, get_preset
from mtsm.training import resuming
from mtsm.training.distributed.cluster import Cluster, Order
from mtsm.training.distributed.following import follow
from mtsm.training.distributed.strategies import choose_strategy
from mtsm.training.job import Job, captioned_splits, with_features
from mtsm.training.plan import Plan, Request, make_plan
from mtsm.training.stages.cross_entropy import train_cross_entropy
from mtsm.training.stages.rewards import Reward
from mtsm.training.stages.self_critical import keep_model_before_scst, train_self_critical
from mtsm.utils.files import PathLike
from mtsm.utils.signals import sigterm_as_ctrl_c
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
        resume: Continue from the folder's last checkpoint, if it has one.
        from_run: What `mtsm.load` takes: the run whose weights and vocabulary this one starts with.
            New words are added.
        reward: For SCST, what `mtsm.make_reward` takes. By default, the one in the settings.
        chosen: The names of the settings that must stay as they are, while the others adapt to a
            small data set. By default none of a preset's, and all of a `Settings` object's.
        strategy: A mirrored or multi-worker one. By default, every GPU and every worker of
            `TF_CONFIG`. Each worker makes the same call, and the chief alone writes to `out`.
        progress: Show progress bars.

    Example:

    ```python
    settings = mtsm.get_preset("mtsm-small").override({"train.epochs": 2})
    history = mtsm.train(dataset, "runs/first/", settings)
    print(history[-1]["val_CIDEr"])
    ```
    """
    if isinstance(settings, str):
        settings, chosen = get_preset(settings), chosen or ()
    cluster = Cluster(strategy or choose_strategy(settings.train.distribute))
    if cluster.size > 1 and tf.distribute.has_strategy():
        raise SettingsError("Call `mtsm.train` outside the strategy's scope, with `strategy=`.")
    request = Request(dataset, RunFolder(out), settings, features, resume, from_run, reward, chosen)

    with sigterm_as_ctrl_c(), cluster.watching(), _out_of_room_as_error():
        if not cluster.is_chief:
            return follow(cluster, functools.partial(_ordered_job, request, progress))
        history = run_plan(make_plan(request), cluster, progress)
        cluster.tell({"history": history})
        return history


def run_plan(plan: Plan, cluster: Cluster, progress: bool) -> list[Record]:
    """Extract the features and train both stages, as the chief. Return the history."""
    request, run, settings = plan.request, plan.request.run, plan.settings
    if cluster.size > 1 and plan.extractor.changed_weights():
        raise SettingsError(
            "The extractor's weights have been changed, and the other workers would load the "
            "pretrained ones. Train this run on one machine."
        )
    with run.locked():
        _begin(plan)
        wanted = captioned_splits(request.dataset)
        usable = with_features(wanted, plan.extractor, plan.store, settings, progress)
        training = request.dataset.split("train")
        job = Job(settings, training, usable, plan.store, plan.model_spec, request.reward)
        job = job._replace(splits=splits_by_key(request.dataset))

        if not run.before_scst.exists():
            if plan.start is not None and not settings.train.epochs:
                run.write_history([])
                run.write_model(plan.start)
            else:
                train_cross_entropy(run, job, cluster, plan.start, progress)
            if settings.scst.epochs:
                keep_model_before_scst(run)
        if settings.scst.epochs:
            train_self_critical(run, job, cluster, progress)
        write_card(run, request.dataset)
        return run.read_history()


def _begin(plan: Plan) -> None:
    """Check the locked folder once more, and write the manifest."""
    run, settings = plan.request.run, plan.settings
    if run.manifest.is_file():  # Another process may have been here since the plan was made.
        resuming.check_folder(run, settings, plan.request.resume)
    logger.info("The run folder is %s", run.path)
    if settings.scst.epochs:
        epochs = settings.train.epochs, settings.scst.epochs
        logger.info("Up to %d epochs of cross-entropy, then %d of SCST.", *epochs)
    manifest = plan.manifest()
    resuming.check_data(run, manifest)
    resuming.restart_changed_scst(run, settings)
    run.save_manifest(manifest)
    record_splits(plan.request.dataset, run)
    warn_of_losses(plan.request.dataset, settings.text)
    run.write_extractor_weights(plan.extractor.changed_weights())


def _ordered_job(request: Request, progress: bool, order: Order) -> Job:
    """Return another worker's job: the chief's settings and model, with its own data."""
    settings = Settings.model_validate(order["settings"])
    store = FeatureStore.open(request.features, settings.features)
    store.refresh()  # The chief may just have filled it.
    dataset = with_splits(request.dataset, order["splits"])
    wanted, extractor = captioned_splits(dataset), RegionExtractor(settings.features)
    usable = with_features(wanted, extractor, store, settings, progress)
    training, model_spec = dataset.split("train"), ModelSpec(*order["model_spec"])
    return Job(settings, training, usable, store, model_spec, request.reward)


@contextlib.contextmanager
def _out_of_room_as_error() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:  # From TensorBoard's writer, or from a GPU.
        raise RunError(
            f"The disk or the memory is full: {error.message:.300}. What was saved before is "
            "whole. Free some space and resume; for the memory, start again with a smaller "
            "batch_size."
        ) from None
