"""What `/metrics` reports to Prometheus. No label holds anything that a client wrote."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """The measurements of one server."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "tf_transformer_requests",
            "Requests to translate. Status 499 means that the client left.",
            ["endpoint", "status"],
            registry=self.registry,
        )
        self.request_seconds = Histogram(
            "tf_transformer_request_seconds",
            "The time from a request's arrival to its answer.",
            ["endpoint"],
            registry=self.registry,
        )
        self.requests_in_progress = Gauge(
            "tf_transformer_requests_in_progress",
            "Requests that wait for the model or are being translated.",
            registry=self.registry,
        )
        self.batch_sentences = Histogram(
            "tf_transformer_batch_sentences",
            "The sentences in one call to the model.",
            buckets=[2**power for power in range(9)],
            registry=self.registry,
        )
