"""Late labels: all are stored for the next export, and representative ones become evidence."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import orjson
from xxhash import xxh3_128_hexdigest

from hoplane_client.errors import InvalidLabel, InvalidRequest, KeyReused, Unavailable
from hoplane_client.schemas import FeedbackRequest, FeedbackResult
from hoplane_engine.arrays import Array
from hoplane_engine.engine import Engine
from hoplane_engine.errors import LabelError
from hoplane_engine.node_ids import canonical
from hoplane_engine.task import Task
from hoplane_server.drift.observer import Observer
from hoplane_server.drift.window import Window
from hoplane_server.logs import logger
from hoplane_server.metrics import ModelMetrics
from hoplane_server.state.ledger import Ledger
from hoplane_server.state.log import LogUnavailableError

InTurn: TypeAlias = Callable[[str, int, Callable[[], None]], Awaitable[object]]
"""Runs a variant's work on that many nodes, in the queue and under the engine's `reading`."""


async def take_feedback(
    request: FeedbackRequest,
    key: str,
    engine: Engine,
    in_turn: InTurn,
    ledger: Ledger,
    window: Window | None,
    metrics: ModelMetrics,
) -> FeedbackResult:
    count = len(request.nodes)
    if count != len(request.labels):
        raise InvalidRequest(f"there are {count} nodes, but {len(request.labels)} labels")

    def check() -> Array:
        with engine.reading:
            engine.graph.nodes.rows(request.nodes)
        return _encode(engine.task, request)

    y, observer = await asyncio.to_thread(check), None
    if window and request.representative and count:
        kept = min(count, window.size)
        observer = Observer(engine, metrics, request.nodes[-kept:], y[-kept:])
        for variant in engine.variants:
            await in_turn(variant, kept, partial(observer.run, variant, np.arange(kept)))
    ids = map(str, canonical(request.nodes))
    labels = dict(zip(ids, map(orjson.dumps, request.labels), strict=True))

    def store() -> None:
        digest = xxh3_128_hexdigest(request.model_dump_json().encode())
        if ledger.put_labels(labels, key, digest) != digest:
            raise KeyReused("this Idempotency-Key was sent before, with other labels")
        if window and observer:
            window.share(observer.observed, key)

    try:
        await asyncio.to_thread(store)
    except LogUnavailableError as error:
        logger.warning("Labels for %s could not be stored: %s", metrics.model, error)
        raise Unavailable("labels cannot be stored now; the server's log has the cause") from None
    metrics.labelled(count, request.representative)
    return FeedbackResult(labelled_nodes=len(labels), representative=request.representative)


def _encode(task: Task, request: FeedbackRequest) -> Array:
    rows = []
    for place, label in enumerate(request.labels):
        try:
            rows.append(task.encode(label))
        except LabelError as error:
            raise InvalidLabel(f"labels[{place}]: {error}") from None
    return np.array(rows, np.int8 if task.multilabel else np.int32)
