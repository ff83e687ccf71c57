"""What `/metrics` reports."""

from collections.abc import Callable

import prometheus_client as prometheus
from starlette.responses import Response


class Metrics:
    """The counts of one server. `waiting` returns the length of its queue."""

    def __init__(self, waiting: Callable[[], int]) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        self.requests = prometheus.Counter(
            "mtsm_requests", "Requests, by the status of the reply", ["status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "mtsm_request_seconds",
            "From a request's first byte to its reply",
            buckets=[0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120],
            registry=registry,
        )
        self.batches = prometheus.Summary("mtsm_batch_images", "Images a batch", registry=registry)
        gauge = prometheus.Gauge("mtsm_waiting_images", "Images in the queue", registry=registry)
        gauge.set_function(waiting)
        prometheus.ProcessCollector(registry=registry)

    def response(self) -> Response:
        """Return them in Prometheus's text format."""
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type="text/plain; version=0.0.4")
