"""Prometheus metrics. No label ever holds a client's text."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_NODES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096)
_ROUTE = ("model", "tier", "variant")


class Metrics:
    def __init__(self, shared: bool) -> None:
        """With `shared`, a scrape sums all the workers' files under SHARED_FOLDER_VARIABLE."""
        self._scraped = own = CollectorRegistry()
        if shared:
            self._scraped = CollectorRegistry()
            MultiProcessCollector(self._scraped)  # type: ignore[no-untyped-call]
        self._requests = Counter("hoplane_requests", "Answered predictions.", _ROUTE, registry=own)
        self._nodes = Counter("hoplane_nodes", "Nodes in those answers.", _ROUTE, registry=own)
        self._seconds = Histogram(
            "hoplane_request_duration_seconds",
            "From a prediction's headers to its encoded answer.",
            _ROUTE,
            buckets=_SECONDS,
            registry=own,
        )
        self._batches = Histogram(
            "hoplane_batch_nodes",
            "Nodes in each call of the engine.",
            ("model", "variant"),
            buckets=_NODES,
            registry=own,
        )
        self._shipped = Counter(
            "hoplane_shipped_bytes",
            "Rows sent from the host to a GPU.",
            ("model", "variant"),
            registry=own,
        )
        self._errors = Counter(
            "hoplane_errors", "Refused and failed requests.", ("model", "code"), registry=own
        )
        self._updates = Counter(
            "hoplane_updates", "Acknowledged updates.", ("model",), registry=own
        )
        self._versions, self._staleness = (
            Gauge(name, meaning, ("model",), registry=own, multiprocess_mode="mostrecent")
            for name, meaning in (
                ("hoplane_graph_version", "The version that answers come from."),
                ("hoplane_graph_staleness_seconds", "Since the graph was known to be current."),
            )
        )
        # Looking labels up costs more than counting.
        self._route_series = cache(self._find_route_series)
        self._batch_series = cache(self._batches.labels)

    def answered(self, model: str, tier: str, variant: str, nodes: int, seconds: float) -> None:
        requests, node_count, duration = self._route_series(model, tier, variant)
        requests.inc()
        node_count.inc(nodes)
        duration.observe(seconds)

    def batched(self, model: str, variant: str, nodes: int) -> None:
        self._batch_series(model, variant).observe(nodes)

    def shipped(self, model: str, variant: str, size: int) -> None:
        self._shipped.labels(model, variant).inc(size)

    def updated(self, model: str) -> None:
        self._updates.labels(model).inc()

    def followed(self, model: str, version: int, staleness: float) -> None:
        self._versions.labels(model).set(version)
        self._staleness.labels(model).set(staleness)

    def failed(self, model: str, code: str) -> None:
        self._errors.labels(model, code).inc()

    def scrape(self) -> bytes:
        return generate_latest(self._scraped)

    def _find_route_series(self, *route: str) -> tuple[Counter, Counter, Histogram]:
        return (
            self._requests.labels(*route),
            self._nodes.labels(*route),
            self._seconds.labels(*route),
        )
