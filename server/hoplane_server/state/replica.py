"""One worker's copy of a model's graph: it follows the log, and adds to it."""

import logging
import random
import threading
import time
from collections.abc import Callable

import orjson

from hoplane_client.errors import KeyReused
from hoplane_client.schemas import UpdateResult
from hoplane_engine.errors import StateError
from hoplane_engine.live.changes import Changes, merge
from hoplane_engine.live.graph import LiveGraph
from hoplane_engine.live.update import Update, check_update
from hoplane_engine.manifest import Manifest
from hoplane_server.state.identity import Identity, check_fit
from hoplane_server.state.log import Entry, Log, LogUnavailableError, Page, Sizes

SMALLEST_TAIL = 8 << 20
"""A snapshot is taken when the entries since the last outweigh this, and half of that one."""

_ENTRY_WEIGHT = 4_096  # replaying an entry takes as long as this many more of its bytes
_CONTENTION_SECONDS = 10

logger = logging.getLogger("uvicorn.error")


class Replica:
    def __init__(
        self, log: Log, manifest: Manifest, graph: LiveGraph, apply: Callable[[Changes], object]
    ) -> None:
        self._log, self._manifest, self._graph, self._apply = log, manifest, graph, apply
        self._identity: bytes | None = None
        self._writing, self._compacting = threading.RLock(), threading.Lock()
        self.current_at = time.monotonic()
        """When the graph was last known to hold every update."""

    def catch_up(self) -> None:
        with self._writing:
            asked_at, version = time.monotonic(), self._graph.version
            page = self._log.read(version)
            try:
                self._check(page)
                if page.head > version:
                    self._apply(self._merged(page, version).after(version))
            except StateError as error:
                raise StateError(
                    f"the updates in {self._log.place} cannot be used: {error}"
                ) from None
            self._identity, self.current_at = page.identity, asked_at

    def update(self, update: Update, key: str, digest: str) -> UpdateResult:
        """Return once it is durable and applied. `digest` tells one request from another."""
        deadline, pause = time.monotonic() + _CONTENTION_SECONDS, 0.0
        while time.monotonic() < deadline:
            with self._writing:
                if result := self._attempt(update, key, digest):
                    return result
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause + 0.001, 0.02)
        raise LogUnavailableError("other writers kept getting ahead of this update")

    def compact(self) -> None:
        """The last write of each node and edge stays, removals too: any bundle can take it."""
        page = self._log.read(after=0)
        if page.identity and page.entries:
            base = Identity.model_validate_json(page.identity).base_version
            identity, snapshot = page.identity, self._merged(page, base)
            del page
            self._log.compact(identity, snapshot.version, snapshot.to_bytes())

    def _attempt(self, update: Update, key: str, digest: str) -> UpdateResult | None:
        """None if another writer came first. That may have been this very update, sent twice."""
        self.catch_up()
        if key and (receipt := self._log.receipt(key)):
            first_digest, first_result = orjson.loads(receipt)
            if first_digest != digest:
                raise KeyReused("this Idempotency-Key was sent before, with another update")
            return UpdateResult(**first_result)
        changes, counts = check_update(self._graph, update)
        result = UpdateResult(graph_version=changes.version, **counts._asdict())
        content, receipt = changes.to_bytes(), orjson.dumps([digest, result.model_dump()])
        entry = Entry(changes.version, content, len(content) + _ENTRY_WEIGHT, key, receipt)
        identity = self._identity or Identity.of(self._manifest).model_dump_json().encode()
        if not (sizes := self._log.append(identity, entry, is_first=self._identity is None)):
            return None
        self._identity = identity
        self._apply(changes)
        if _is_due(sizes, entry.weight) and self._compacting.acquire(blocking=False):
            threading.Thread(
                target=self._compact_quietly, name="hoplane-snapshot", daemon=True
            ).start()
        return result

    def _compact_quietly(self) -> None:
        try:
            self.compact()
        except (LogUnavailableError, StateError) as error:
            logger.warning("No snapshot was taken: %s", error)
        finally:
            self._compacting.release()

    def _check(self, page: Page) -> None:
        if self._identity and (page.identity != self._identity or page.head < self._graph.version):
            raise StateError("they were deleted or replaced. Restore them, or restart the server")
        if page.identity and not self._identity:
            check_fit(page.identity, page.head, self._manifest)

    def _merged(self, page: Page, after: int) -> Changes:
        is_complete = len(page.entries) == page.head - max(after, page.snapshot_version)
        if not is_complete or (after < page.snapshot_version and not page.snapshot):
            raise StateError("some of them are missing")
        spans = [page.snapshot, *page.entries] if page.snapshot else page.entries
        return merge(list(map(Changes.from_bytes, spans)), self._graph.directed)


def _is_due(sizes: Sizes, weight: int) -> bool:
    """True for the one writer whose entry passes a multiple of the limit."""
    limit = max(SMALLEST_TAIL, sizes.snapshot_bytes // 2)
    return sizes.tail_weight // limit > (sizes.tail_weight - weight) // limit
