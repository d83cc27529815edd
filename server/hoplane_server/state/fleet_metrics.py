"""Replicas behind one address leave their metrics in Redis, so that any scrape has them all."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families

from hoplane_server.state.log import LogUnavailableError
from hoplane_server.state.redis_connection import connect, failures

_PUBLISH_SECONDS, _GONE_SECONDS = 2, 15


class FleetMetrics:
    def __init__(self, url: str, fleet: str, replica: str, own: Callable[[], bytes]) -> None:
        self._redis, self._replica, self._own = connect(url), replica, own
        self._prefix = f"hoplane:{{{fleet}}}:metrics:"
        self._publishing = threading.Lock()
        threading.Thread(target=self._keep_publishing, name="hoplane-metrics", daemon=True).start()

    def scrape(self) -> bytes:
        """Each series gains the label `replica`."""
        return generate_latest(self)

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for replica, text in self._gather().items():
            for family in text_string_to_metric_families(text.decode()):
                samples, family.samples = family.samples, []
                merged.setdefault(family.name, family).samples += [
                    sample._replace(labels=sample.labels | {"replica": replica})
                    for sample in samples
                ]
        return merged.values()

    def _gather(self) -> dict[str, Any]:
        """Its own are published first, or the next scrape could see a counter go back."""
        found = {self._replica: self._publish()}
        with suppress(LogUnavailableError), failures():
            names = [name.decode() for name in self._redis.zrange(self._prefix, 0, -1)]
            texts = self._redis.mget([self._prefix + name for name in names])
            found |= {name: text for name, text in zip(names, texts, strict=True) if text}
        return found

    def _publish(self) -> bytes:
        with self._publishing:
            text = self._own()
            with suppress(LogUnavailableError), failures():
                now, writes = self._redis.time()[0], self._redis.pipeline()
                writes.set(self._prefix + self._replica, text, ex=_GONE_SECONDS)
                writes.zadd(self._prefix, {self._replica: now}).expire(self._prefix, _GONE_SECONDS)
                writes.zremrangebyscore(self._prefix, 0, now - _GONE_SECONDS).execute()
            return text

    def _keep_publishing(self) -> None:
        while True:
            self._publish()
            time.sleep(_PUBLISH_SECONDS)
