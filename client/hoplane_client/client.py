"""The two clients."""

from collections.abc import Iterable
from typing import Self

import httpx

from hoplane_client.calls import (
    DEFAULT_TIMEOUT,
    DEFAULT_URL,
    Calls,
    Edges,
    GivenNodes,
    Nodes,
    Tolerance,
    parse,
    transport_errors,
    update_key,
)
from hoplane_client.errors import ConnectionFailed, Timeout
from hoplane_client.schemas import (
    Answer,
    ModelList,
    ModelReport,
    ModelSummary,
    Output,
    UpdateResult,
)


class Client:
    """Calls a Hoplane server over kept connections. Threads may share one.

    `timeout` is the seconds allowed for each of connecting, sending and waiting for the answer.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._calls = Calls(url, model, timeout)
        self._http = httpx.Client(transport=transport)

    def predict(
        self,
        nodes: Nodes,
        *,
        tolerance: Tolerance | None = None,
        variant: str | None = None,
        outputs: Iterable[Output] = (),
        new_nodes: GivenNodes = (),
        new_edges: Edges = (),
        min_graph_version: int = 0,
        model: str | None = None,
    ) -> Answer:
        """Label `nodes` with the fastest variant within `tolerance`: points, or a tier's name."""
        request = self._calls.predict(
            nodes, tolerance, variant, outputs, new_nodes, new_edges, min_graph_version, model
        )
        return parse(self._send(request), Answer)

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
        with update_key(idempotency_key) as key:
            request = self._calls.update(
                upsert_nodes, add_edges, remove_edges, remove_nodes, key, model
            )
            return self._calls.updated(self._send(request), model)

    def report(self, model: str | None = None) -> ModelReport:
        return parse(self._send(self._calls.report(model)), ModelReport)

    def models(self) -> list[ModelSummary]:
        return parse(self._send(self._calls.models()), ModelList).models

    def ready(self) -> bool:
        try:
            return self._send(self._calls.ready()).is_success
        except (ConnectionFailed, Timeout):
            return False

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, request: httpx.Request) -> httpx.Response:
        with transport_errors(request):
            return self._http.send(request)


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._calls = Calls(url, model, timeout)
        self._http = httpx.AsyncClient(transport=transport)

    async def predict(
        self,
        nodes: Nodes,
        *,
        tolerance: Tolerance | None = None,
        variant: str | None = None,
        outputs: Iterable[Output] = (),
        new_nodes: GivenNodes = (),
        new_edges: Edges = (),
        min_graph_version: int = 0,
        model: str | None = None,
    ) -> Answer:
        request = self._calls.predict(
            nodes, tolerance, variant, outputs, new_nodes, new_edges, min_graph_version, model
        )
        return parse(await self._send(request), Answer)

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
        with update_key(idempotency_key) as key:
            request = self._calls.update(
                upsert_nodes, add_edges, remove_edges, remove_nodes, key, model
            )
            return self._calls.updated(await self._send(request), model)

    async def report(self, model: str | None = None) -> ModelReport:
        return parse(await self._send(self._calls.report(model)), ModelReport)

    async def models(self) -> list[ModelSummary]:
        return parse(await self._send(self._calls.models()), ModelList).models

    async def ready(self) -> bool:
        try:
            return (await self._send(self._calls.ready())).is_success
        except (ConnectionFailed, Timeout):
            return False

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send(self, request: httpx.Request) -> httpx.Response:
        with transport_errors(request):
            return await self._http.send(request)
