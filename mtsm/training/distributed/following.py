"""The part of a worker that is not the chief: it takes the steps that the chief orders."""

from collections.abc import Callable, Iterator

from mtsm.errors import RunError
from mtsm.runs.folder import CROSS_ENTROPY, SCST, Record
from mtsm.training.distributed.cluster import Cluster, Order
from mtsm.training.engine.loop import Step
from mtsm.training.job import Job
from mtsm.training.stages import cross_entropy, self_critical
from mtsm.utils.signals import killable

_BUILDERS = {CROSS_ENTROPY: cross_entropy.build, SCST: self_critical.build}


def follow(cluster: Cluster, make_job: Callable[[Order], Job]) -> list[Record]:
    """Follow the chief's orders, and return its history at the end."""
    with killable():  # The chief may be extracting for hours.
        order = cluster.listen(())
    while "stage" in order:
        try:
            job = _checked(make_job(order), order)
        except BaseException:
            cluster.wait_until_ready(has_failed=True)
            raise
        cluster.wait_until_ready()
        order = _follow_stage(cluster, job, order["stage"])
    if "failure" in order:
        raise RunError(f"The chief has stopped: {order['failure']}")
    return list(order["history"])


def _checked(job: Job, order: Order) -> Job:
    if job.message_for_workers(order["stage"])["fingerprint"] != order["fingerprint"]:
        raise RunError(
            f"{job.usable.source} has other images, captions or splits than the chief's data "
            "set. Give every worker the same DATASET and options."
        )
    return job


def _follow_stage(cluster: Cluster, job: Job, name: str) -> Order:
    """Return the first order that is not of this stage."""
    model, stage = _BUILDERS[name](job, cluster)
    steps: Iterator[Step] = iter(())
    current = None
    # A signal goes to the chief, so that all stop after the same step, and that step is saved.
    with cluster.holding_signals() as signals:
        while (order := cluster.listen(signals)).keys() & {"state", "step"}:
            if "state" in order:
                cluster.broadcast_state(model)
                continue
            epoch, index = order["step"]
            if epoch != current:
                current, steps = epoch, iter(stage.steps(epoch, index))
            cluster.take(next(steps))
    return order
