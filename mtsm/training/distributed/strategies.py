"""Choosing a distribution strategy from the GPUs and from `TF_CONFIG`."""

import functools
import importlib.util
import json
import logging
import os

import tensorflow as tf

from mtsm.errors import ClusterError, SettingsError
from mtsm.training.distributed.loopback import on_loopback
from mtsm.utils.signals import killable

_INSTALL = 'the extra `distributed`: pip install --use-pep517 ".[distributed]" in a clone'

logger = logging.getLogger(__name__)


def choose_strategy(distribute: bool) -> tf.distribute.Strategy:
    """Return the strategy in whose scope this is, or else one for every worker and GPU."""
    if tf.distribute.has_strategy() or not distribute:
        return tf.distribute.get_strategy()
    workers, gpus = worker_index_and_count()[1], len(tf.config.get_visible_devices("GPU"))
    is_installed = importlib.util.find_spec("official") is not None
    if workers > 1:
        if not is_installed:
            raise SettingsError(f"TF_CONFIG names {workers} workers, which takes {_INSTALL}.")
        return _join_cluster(workers)
    if gpus > 1 and is_installed:
        return _from_the_garden("mirrored", num_gpus=gpus)
    if gpus > 1:
        logger.warning("Training on one of the %d GPUs. All of them take %s.", gpus, _INSTALL)
    return tf.distribute.get_strategy()


def worker_index_and_count() -> tuple[int, int]:
    """Return this worker's number in `TF_CONFIG`, the chief's being 0, and their count."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = config.get("cluster", {})
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(jobs.get(job, ())))]
        if len(tasks) < 2:
            return 0, 1
        return tasks.index((config["task"]["type"], int(config["task"]["index"]))), len(tasks)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise SettingsError(
            f"TF_CONFIG cannot be used ({error!r}). It is JSON with a `cluster` of `worker` "
            "addresses, perhaps a `chief`, and a `task` whose `type` and `index` name one of them."
        ) from None


@functools.cache  # A process can join once.
def _join_cluster(workers: int) -> tf.distribute.Strategy:
    logger.info("Waiting until all %d workers of TF_CONFIG have started.", workers)
    jobs = json.loads(os.environ["TF_CONFIG"])["cluster"].values()
    try:
        with killable(), on_loopback([str(address) for job in jobs for address in job]):
            return _from_the_garden("multi_worker_mirrored")
    except RuntimeError as error:
        raise SettingsError(
            f"Cannot join the workers of TF_CONFIG: {error}. Create the strategy before TensorFlow "
            "computes anything, and give it to `mtsm.train` as `strategy`."
        ) from None
    except (tf.errors.UnavailableError, tf.errors.FailedPreconditionError) as error:
        raise ClusterError(f"A worker was lost at the start: {error.message:.300}") from None
    except tf.errors.OpError as error:
        raise SettingsError(
            f"Cannot join the workers of TF_CONFIG: {error.message:.300}. Check their addresses, "
            "and that this worker's port is free."
        ) from None


def _from_the_garden(name: str, num_gpus: int = 0) -> tf.distribute.Strategy:
    from official.common import distribute_utils

    # The Garden calls TensorFlow by an older name, which a user cannot help.
    def is_not_deprecation(record: logging.LogRecord) -> bool:
        return "is deprecated" not in record.getMessage()

    tf.get_logger().addFilter(is_not_deprecation)
    try:
        return distribute_utils.get_distribution_strategy(name, num_gpus)
    finally:
        tf.get_logger().removeFilter(is_not_deprecation)
