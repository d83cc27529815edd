"""Prometheus metrics. No label ever holds a client's text."""

import math
from collections.abc import Iterable
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, values
from prometheus_client.multiprocess import MultiProcessCollector

from hoplane_profiler.standing import Standing
from hoplane_server.asking import Ask
from hoplane_server.router import Route

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

UNROUTED = "unrouted"

_SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_NODES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096)
_MODEL, _VARIANT, _ROUTE = ("model",), ("model", "variant"), ("model", "tier", "variant")
_SHED_CODES = ("overloaded", "rate_limited", "abandoned")


class Metrics:
    def __init__(self, slo_seconds: float, slot: int | None = None) -> None:
        """With a worker's `slot`, a scrape sums all the files under SHARED_FOLDER_VARIABLE."""
        self._scraped = own = CollectorRegistry()
        if slot is not None:
            # A worker takes over the files of the one that it replaces, so they never pile up.
            values.ValueClass = values.MultiProcessValue(lambda: slot)  # type: ignore[no-untyped-call]
            self._scraped = CollectorRegistry()
            MultiProcessCollector(self._scraped)  # type: ignore[no-untyped-call]
        counter = partial(Counter, namespace="hoplane", registry=own)
        histogram = partial(Histogram, namespace="hoplane", registry=own)
        gauge = partial(Gauge, namespace="hoplane", registry=own, multiprocess_mode="mostrecent")
        seconds = sorted({*_SECONDS, slo_seconds})

        self.requests = counter("requests", "Answered predictions.", _ROUTE)
        self.nodes = counter("nodes", "Nodes in those answers.", _ROUTE)
        self.duration = histogram(
            "request_duration_seconds",
            "From the headers to the encoded answer.",
            _ROUTE,
            buckets=seconds,
        )
        self.errors = counter("errors", "Refused and failed requests.", (*_ROUTE, "code"))
        self.shed = counter("shed_requests", "Requests dropped unanswered.", (*_MODEL, "code"))
        self.late = counter("late_requests", "Requests that missed their deadline.", _MODEL)
        self.batch = histogram("batch_nodes", "Nodes in each batch.", _VARIANT, buckets=_NODES)
        self.stage = histogram(
            "stage_duration_seconds",
            "Each batch's time by stage.",
            (*_VARIANT, "stage"),
            buckets=seconds,
        )
        self.reused = counter("reused_nodes", "Nodes answered from kept rows.", _VARIANT)
        self.shipped = counter("shipped_bytes", "Rows sent from the host to a GPU.", _VARIANT)
        self.updates = counter("updates", "Acknowledged updates.", _MODEL)
        self.shadowed = counter("shadowed_nodes", "Nodes also run on the reference.", _MODEL)
        self.labels = counter("feedback_labels", "Late labels.", (*_MODEL, "representative"))
        self.max_loss = gauge("variant_max_loss_points", "As routing uses it now.", _VARIANT)
        self.rise = gauge("variant_drift_points", "What the alarm adds to max_loss.", _VARIANT)
        self.disagreement = gauge(
            "variant_disagreement_ratio", "With the reference, on recent traffic.", _VARIANT
        )
        self.version = gauge(
            "graph_version",
            "Of the worker that is furthest behind.",
            _MODEL,
            multiprocess_mode="min",
        )
        self.staleness = gauge(
            "graph_staleness_seconds",
            "Since it was known to be current.",
            _MODEL,
            multiprocess_mode="max",
        )
        self.queue_depth = gauge(
            "queue_requests", "Requests that wait for a thread.", multiprocess_mode="sum"
        )
        self.queue_wait = gauge(
            "queue_wait_seconds", "The longest expected wait.", multiprocess_mode="max"
        )
        self.reuse_memory = gauge(
            "reuse_memory_bytes", "Claimed for kept rows.", multiprocess_mode="sum"
        )
        gauge("slo_threshold_seconds", "The latency objective.").set(slo_seconds)

    def failed(self, model: str, ask: Ask | None, code: str) -> None:
        route = ask.route if ask else None
        self.errors.labels(
            model,
            *((route.tier, route.profile.name) if route else (UNROUTED if ask else "", "")),
            code,
        ).inc()
        if code in _SHED_CODES:
            self.shed.labels(model, code).inc()
        elif code == "deadline_exceeded":
            self.late.labels(model).inc()

    def scrape(self) -> bytes:
        return generate_latest(self._scraped)


class ModelMetrics:
    """One model's series. Looking labels up costs more than counting, so they are kept."""

    def __init__(self, metrics: Metrics, model: str, variants: Iterable[str]) -> None:
        self._all, self.model = metrics, model
        self._route = cache(partial(_route_series, metrics, model))
        self._batch = cache(
            lambda variant: (
                metrics.batch.labels(model, variant),
                *(metrics.stage.labels(model, variant, s) for s in ("queue", "compute", "label")),
            )
        )
        # A rate needs a sample from before the first event.
        self._reused = {variant: metrics.reused.labels(model, variant) for variant in variants}
        self._shipped = {name: metrics.shipped.labels(model, name) for name in self._reused}
        for kind in (metrics.late, metrics.updates, metrics.shadowed):
            kind.labels(model)
        for code in _SHED_CODES:
            metrics.shed.labels(model, code)

    def answered(self, route: Route, nodes: int, seconds: float) -> None:
        requests, node_count, duration = self._route(route.tier, route.profile.name)
        requests.inc()
        node_count.inc(nodes)
        duration.observe(seconds)

    def batched(self, variant: str, nodes: int, reused: int, *stage_seconds: float) -> None:
        for histogram, value in zip(self._batch(variant), (nodes, *stage_seconds), strict=True):
            histogram.observe(value)
        if reused:
            self._reused[variant].inc(reused)

    def shipped(self, variant: str, size: int) -> None:
        if size:
            self._shipped[variant].inc(size)

    def updated(self) -> None:
        self._all.updates.labels(self.model).inc()

    def shadowed(self, nodes: int) -> None:
        self._all.shadowed.labels(self.model).inc(nodes)

    def labelled(self, nodes: int, representative: bool) -> None:
        self._all.labels.labels(self.model, str(representative).lower()).inc(nodes)

    def followed(self, version: int, staleness: float) -> None:
        self._all.version.labels(self.model).set(version)
        self._all.staleness.labels(self.model).set(staleness)

    def stands(self, variant: str, standing: Standing | None) -> None:
        """None for a variant that is no longer served: several workers cannot remove a series."""
        figures = [math.nan] * 3
        if standing:
            share = math.nan if standing.disagreement is None else standing.disagreement / 100
            figures = [standing.max_loss, standing.rise, share]
        kinds = self._all.max_loss, self._all.rise, self._all.disagreement
        for kind, figure in zip(kinds, figures, strict=True):
            kind.labels(self.model, variant).set(figure)


def _route_series(metrics: Metrics, *labels: str) -> tuple[Counter, Counter, Histogram]:
    for code in ("overloaded", "deadline_exceeded"):  # or a rate would miss their first burst
        metrics.errors.labels(*labels, code)
    return (
        metrics.requests.labels(*labels),
        metrics.nodes.labels(*labels),
        metrics.duration.labels(*labels),
    )
