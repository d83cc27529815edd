"""Shadows a sample of the traffic, off the request path, and reviews all evidence."""

import threading
import time
from collections import defaultdict
from contextlib import suppress

import numpy as np

from hoplane_engine.engine import Engine
from hoplane_engine.errors import DeviceMemoryError, FeatureError, UnknownNodeError
from hoplane_engine.node_ids import canonical, digests
from hoplane_profiler.late_labels import LateLabels
from hoplane_profiler.observed import Observed
from hoplane_profiler.standing import SHADOW_WINDOWS
from hoplane_server.drift.observer import Observer
from hoplane_server.drift.sampler import Sample, Sampler
from hoplane_server.drift.window import Window
from hoplane_server.logs import logger
from hoplane_server.metrics import ModelMetrics
from hoplane_server.routing import Routing
from hoplane_server.state.ledger import Ledger
from hoplane_server.state.log import LogUnavailableError

TIME_SHARE = 0.02
"""Of the wall clock, the most that shadowing and its reviews take."""

_POLL_SECONDS = 0.1
_LABEL_TIME_SHARE = 0.1
_MOST_LABELS, _MOST_LABEL_BYTES, _FEWEST_LABELS = 32_768, 32 << 20, 2_048
_WINDOW_STEPS = 4


class Monitor:
    def __init__(
        self, engine: Engine, routing: Routing, ledger: Ledger, metrics: ModelMetrics, share: float
    ) -> None:
        """Returns with the stored evidence reviewed, if the store can be read."""
        self._engine, self._routing, self._metrics = engine, routing, metrics
        self.sampler, bundle_id = Sampler(share), engine.bundle.manifest.bundle_id
        one_row = Observer(engine, metrics, [0], np.zeros(1)).observed.arrays().values()
        labels = _MOST_LABEL_BYTES // sum(array.nbytes for array in one_row)
        self.labelled = Window(
            ledger, f"{bundle_id}:labelled", min(max(labels, _FEWEST_LABELS), _MOST_LABELS)
        )
        self._shadowed = Window(ledger, f"{bundle_id}:shadowed", 2 * max(SHADOW_WINDOWS))
        self._labels: LateLabels | None = None
        self._is_stopped, self._is_sharing = threading.Event(), True
        self._shadow_at = self._label_at = 0.0
        self._rng = np.random.default_rng()
        self._step()
        threading.Thread(target=self._watch, name="hoplane-drift", daemon=True).start()

    def stop(self) -> None:
        self._is_stopped.set()

    def _watch(self) -> None:
        while not self._is_stopped.wait(_POLL_SECONDS):
            try:
                self._step()
            except Exception:  # requests go on by the last verdict
                logger.exception("The evidence on %s could not be reviewed", self._metrics.model)
                self._is_stopped.wait(10)

    def _step(self) -> None:
        """Each kind of work rests in proportion to the time that it took, the store's aside."""
        if time.monotonic() >= self._label_at and self._catch_up(self.labelled):
            start, self._labels = time.monotonic(), self._late_labels()
            self._review()
            self._label_at = start + (time.monotonic() - start) / _LABEL_TIME_SHARE
        if (start := time.monotonic()) < self._shadow_at:
            return
        rows = self._shadow(samples) if (samples := self.sampler.drain()) else None
        computed_at, processor_time = time.monotonic(), time.thread_time()
        is_news = bool(rows and self._record(rows))
        if self._catch_up(self._shadowed) or is_news:
            self._review()
        spent = computed_at - start + time.thread_time() - processor_time
        self._shadow_at = start + spent / TIME_SHARE

    def _catch_up(self, window: Window) -> bool:
        with suppress(LogUnavailableError):
            return window.catch_up()
        return False

    def _late_labels(self) -> LateLabels | None:
        """The window's start moves in steps, since each start is a test of its own."""
        window, step = self.labelled, self.labelled.size // _WINDOW_STEPS
        restarts = max(-((window.size - window.total) // step), 0)
        rows = window.rows and window.rows[restarts * step - window.total :]
        return LateLabels(self._engine.task, rows, restarts) if rows else None

    def _review(self) -> None:
        before = self._routing.promises
        self._routing.review(self._shadowed.rows, self._labels)
        if (after := self._routing.promises) != before:
            fields = {"model": self._metrics.model} | after
            logger.warning("Live evidence has changed the tiers", extra={"fields": fields})

    def _shadow(self, samples: list[Sample]) -> Observed:
        observer = Observer(self._engine, self._metrics, [n for s in samples for n in s.nodes])
        plain, start, keys = defaultdict(list), 0, observer.observed.keys
        for nodes, variants, new_nodes, new_edges in samples:
            places, start = np.arange(start, start + len(nodes)), start + len(nodes)
            if new_nodes:  # their ids mean nothing outside the request
                is_new = np.isin(keys[places], digests(canonical([n["id"] for n in new_nodes]))[0])
                keys[places[is_new]] ^= self._rng.integers(2**63, dtype=np.uint64)
            for variant in self._routing.references.union(variants):
                if not (new_nodes or new_edges):
                    plain[variant].append(places)
                    continue
                with (
                    self._engine.reading,
                    suppress(UnknownNodeError, FeatureError, DeviceMemoryError),
                ):
                    observer.run(variant, places, new_nodes, new_edges)
        for variant, parts in plain.items():
            with self._engine.reading, suppress(DeviceMemoryError):
                observer.run(variant, np.concatenate(parts))
        self._metrics.shadowed(len(keys))
        return observer.observed

    def _record(self, rows: Observed) -> bool:
        """Whether the rows stayed in this worker, because the store failed."""
        was_sharing, self._is_sharing = self._is_sharing, True
        try:
            self._shadowed.share(rows)
        except LogUnavailableError as error:
            self._is_sharing = False
            self._shadowed.keep([rows])
            if was_sharing:
                logger.warning("Evidence on %s is not being stored: %s", self._metrics.model, error)
        return not self._is_sharing
