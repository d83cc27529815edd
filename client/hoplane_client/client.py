"""The two clients."""

import asyncio
import time
from collections.abc import Iterable
from os import PathLike
from typing import Any, Self, cast

import httpx

from hoplane_client.calls import (
    DEFAULT_RETRIES,
    DEFAULT_TIMEOUT,
    DEFAULT_URL,
    Calls,
    Edges,
    GivenNodes,
    Nodes,
    Preference,
    Tolerance,
)
from hoplane_client.schemas import (
    Answer,
    FeedbackResult,
    ModelReport,
    ModelSummary,
    Output,
    RolloutResult,
    UpdateResult,
)
from hoplane_client.sending import Call, Outcome, T


class Client:
    """Calls a Hoplane server over kept connections. Threads may share one.

    `timeout` is the seconds allowed for a request and its `retries` together. `api_key` defaults
    to the variable HOPLANE_API_KEY.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retries: int = DEFAULT_RETRIES,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._calls = Calls(url, model, api_key, timeout, retries)
        self._http = httpx.Client(transport=transport)

    def predict(
        self,
        nodes: Nodes,
        *,
        tolerance: Tolerance | None = None,
        variant: str | None = None,
        prefer: Preference | None = None,
        deadline_ms: float | None = None,
        outputs: Iterable[Output] = (),
        new_nodes: GivenNodes = (),
        new_edges: Edges = (),
        min_graph_version: int = 0,
        model: str | None = None,
    ) -> Answer:
        """Label `nodes` with the fastest variant within `tolerance`: points, or a tier's name."""
        call = self._calls.predict(
            nodes, tolerance, variant, prefer, deadline_ms,
            outputs, new_nodes, new_edges, min_graph_version, model,
        )  # fmt: skip
        return self._run(call)

    def update(
        self,
        *,
        upsert_nodes: GivenNodes = (),
        add_edges: Edges = (),
        remove_edges: Edges = (),
        remove_nodes: Nodes = (),
        idempotency_key: str | None = None,
        model: str | None = None,
    ) -> UpdateResult:
        """Change the graph, all or nothing. This client's later predictions see the change."""
        changes = upsert_nodes, add_edges, remove_edges, remove_nodes
        return self._run(self._calls.update(*changes, idempotency_key, model))

    def feedback(
        self,
        nodes: Nodes,
        labels: Iterable[Any],
        *,
        representative: bool = False,
        idempotency_key: str | None = None,
        model: str | None = None,
    ) -> FeedbackResult:
        """Give true labels. They affect routing only if they are a fair sample of the traffic."""
        call = self._calls.feedback(nodes, labels, representative, idempotency_key, model)
        return self._run(call)

    def roll_out(self, bundle: str | PathLike[str], model: str | None = None) -> RolloutResult:
        """Serve the bundle in that folder of the server. It may take ten minutes."""
        return self._run(self._calls.roll_out(bundle, model))

    def report(self, model: str | None = None) -> ModelReport:
        return self._run(self._calls.report(model))

    def models(self) -> list[ModelSummary]:
        return self._run(self._calls.models())

    def ready(self) -> bool:
        return self._run(self._calls.ready())

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        outcome: Outcome = None
        while True:
            try:
                step = call.send(outcome)
            except StopIteration as end:
                return cast(T, end.value)
            try:
                if isinstance(step, httpx.Request):
                    outcome = self._http.send(step)
                else:
                    time.sleep(step)
            except httpx.RequestError as error:
                outcome = error


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retries: int = DEFAULT_RETRIES,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._calls = Calls(url, model, api_key, timeout, retries)
        self._http = httpx.AsyncClient(transport=transport)

    async def predict(
        self,
        nodes: Nodes,
        *,
        tolerance: Tolerance | None = None,
        variant: str | None = None,
        prefer: Preference | None = None,
        deadline_ms: float | None = None,
        outputs: Iterable[Output] = (),
        new_nodes: GivenNodes = (),
        new_edges: Edges = (),
        min_graph_version: int = 0,
        model: str | None = None,
    ) -> Answer:
        call = self._calls.predict(
            nodes, tolerance, variant, prefer, deadline_ms,
            outputs, new_nodes, new_edges, min_graph_version, model,
        )  # fmt: skip
        return await self._run(call)

    async def update(
        self,
        *,
        upsert_nodes: GivenNodes = (),
        add_edges: Edges = (),
        remove_edges: Edges = (),
        remove_nodes: Nodes = (),
        idempotency_key: str | None = None,
        model: str | None = None,
    ) -> UpdateResult:
        changes = upsert_nodes, add_edges, remove_edges, remove_nodes
        return await self._run(self._calls.update(*changes, idempotency_key, model))

    async def feedback(
        self,
        nodes: Nodes,
        labels: Iterable[Any],
        *,
        representative: bool = False,
        idempotency_key: str | None = None,
        model: str | None = None,
    ) -> FeedbackResult:
        call = self._calls.feedback(nodes, labels, representative, idempotency_key, model)
        return await self._run(call)

    async def roll_out(
        self, bundle: str | PathLike[str], model: str | None = None
    ) -> RolloutResult:
        return await self._run(self._calls.roll_out(bundle, model))

    async def report(self, model: str | None = None) -> ModelReport:
        return await self._run(self._calls.report(model))

    async def models(self) -> list[ModelSummary]:
        return await self._run(self._calls.models())

    async def ready(self) -> bool:
        return await self._run(self._calls.ready())

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, call: Call[T]) -> T:
        outcome: Outcome = None
        while True:
            try:
                step = call.send(outcome)
            except StopIteration as end:
                return cast(T, end.value)
            try:
                if isinstance(step, httpx.Request):
                    outcome = await self._http.send(step)
                else:
                    await asyncio.sleep(step)
            except httpx.RequestError as error:
                outcome = error
