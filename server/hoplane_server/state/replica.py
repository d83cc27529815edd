"""One worker's copy of a model's graph: it follows the log, and adds to it."""

import random
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import orjson

from hoplane_client.errors import KeyReused
from hoplane_client.schemas import UpdateResult
from hoplane_engine.errors import StateError
from hoplane_engine.live.changes import Changes
from hoplane_engine.live.graph import LiveGraph
from hoplane_engine.live.update import Update, check_update
from hoplane_engine.manifest import Manifest
from hoplane_server.state.identity import Identity, check_fit
from hoplane_server.state.log import Entry, LogUnavailableError, Page, Sizes
from hoplane_server.state.snapshot import Job, merged
from hoplane_server.state.store import Store

SMALLEST_TAIL = 8 << 20
"""A snapshot is taken when the entries since the last outweigh this, and a quarter of it."""

_ENTRY_WEIGHT = 4_096  # replaying an entry takes as long as this many more of its bytes
_CONTENTION_SECONDS = 10
_REPLACED = "they were deleted or replaced. Restore them, or restart the server"


class Replica:
    def __init__(
        self,
        store: Store,
        model: str,
        manifest: Manifest,
        graph: LiveGraph,
        apply: Callable[[Changes], object],
    ) -> None:
        self.log, self._job = store.log(model), Job(store=store, model=model)
        self._manifest, self._graph, self._apply = manifest, graph, apply
        self._identity: bytes | None = None
        self._mark = ""
        self._snapshot, self.writing = threading.Thread(), threading.RLock()
        """While it is held, the graph does not change."""
        self.current_at = time.monotonic()
        """When the graph was last known to hold every update."""

    @property
    def is_taking_snapshot(self) -> bool:
        return self._snapshot.is_alive()

    @property
    def has_log(self) -> bool:
        return self._identity is not None

    @property
    def log_id(self) -> str | None:
        """Of the log that the graph's last update came from."""
        if self._identity and self._graph.version > self._manifest.graph_version:
            return Identity.model_validate_json(self._identity).log_id
        return self._manifest.log_id

    def catch_up(self) -> None:
        with self.writing:
            asked_at, version = time.monotonic(), self._graph.version
            page = self.log.read(version)
            try:
                self._check(page)
                if page.head > version:
                    changes = merged(page, version, self._graph.directed)
                    if self._mark and not page.snapshot and changes.follows != self._mark:
                        raise StateError(_REPLACED)
                    self._apply(changes.after(version))
            except StateError as error:
                raise StateError(
                    f"the updates in {self.log.place} cannot be used: {error}"
                ) from None
            self._identity, self._mark, self.current_at = page.identity, page.mark, asked_at

    def update(self, update: Update, key: str, digest: str) -> UpdateResult:
        """Return once it is durable and applied. `digest` tells one request from another."""
        deadline, pause = time.monotonic() + _CONTENTION_SECONDS, 0.0
        while time.monotonic() < deadline:
            with self.writing:
                if result := self._attempt(update, key, digest):
                    return result
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause + 0.001, 0.02)
        raise LogUnavailableError("other writers kept getting ahead of this update")

    def _attempt(self, update: Update, key: str, digest: str) -> UpdateResult | None:
        """None if another writer came first. That may have been this very update, sent twice."""
        self.catch_up()
        if key and (receipt := self.log.receipt(key)):
            first_digest, first_result = orjson.loads(receipt)
            if first_digest != digest:
                raise KeyReused("this Idempotency-Key was sent before, with another update")
            return UpdateResult(**first_result)
        changes, counts = check_update(self._graph, update)
        result = UpdateResult(graph_version=changes.version, **counts._asdict())
        content, mark = replace(changes, follows=self._mark).to_bytes(), secrets.token_hex(8)
        receipt = orjson.dumps([digest, result.model_dump()])
        entry = Entry(changes.version, mark, content, len(content) + _ENTRY_WEIGHT, key, receipt)
        identity = self._identity or Identity.of(self._manifest).model_dump_json().encode()
        if not (sizes := self.log.append(identity, entry, is_first=self._identity is None)):
            return None
        self._identity, self._mark = identity, mark
        self._apply(changes)
        if _is_due(sizes, entry.weight) and not self.is_taking_snapshot:
            self._snapshot = threading.Thread(target=self._job.run_apart, daemon=True)
            self._snapshot.start()
        return result

    def _check(self, page: Page) -> None:
        version = self._graph.version
        is_set_back = page.head < version or (page.head == version and page.mark != self._mark)
        if self._identity and (page.identity != self._identity or is_set_back):
            raise StateError(_REPLACED)
        if page.identity and not self._identity:
            check_fit(page.identity, page.head, self._manifest)


def _is_due(sizes: Sizes, weight: int) -> bool:
    """True for the one writer whose entry passes a multiple of the limit."""
    limit = max(SMALLEST_TAIL, sizes.snapshot_bytes // 4)
    return sizes.tail_weight // limit > (sizes.tail_weight - weight) // limit
