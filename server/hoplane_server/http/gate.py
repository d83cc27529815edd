"""Every request passes here: it is checked, dispatched and logged, and errors become HTTP."""

import json
import logging
import math
import re
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, NamedTuple

from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as Connection

from hoplane_client.errors import ApiError, Unauthorized
from hoplane_server.http.access import Access
from hoplane_server.http.exchange import JSON, Exchange
from hoplane_server.keys import Scope
from hoplane_server.logs import logger
from hoplane_server.model import Model
from hoplane_server.service import Service

ONLY_DESCRIBES = "this describes an endpoint for OpenAPI; the gate has dispatched its requests"

_REFUSALS_LOGGED_A_SECOND = 20


class Endpoint(NamedTuple):
    """A route that bypasses FastAPI, whose parsing would cost more than scoring a node."""

    method: str
    path: str
    scope: Scope
    handle: Callable[[Exchange, Model], Awaitable[None]]
    signature: Callable[..., Any]


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        service: Service,
        access: Access,
        endpoints: Sequence[Endpoint],
        open_paths: Collection[str],
    ) -> None:
        self._app, self._service, self._access, self._open = app, service, access, open_paths
        self._endpoints = [
            (re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", endpoint.path)).fullmatch, endpoint)
            for endpoint in endpoints
        ]
        self._logs_all = service.config.access_log
        self._second, self._logged = 0, 0

    async def __call__(self, connection: Connection, receive: Receive, send: Send) -> None:
        if connection["type"] != "http":
            await self._app(connection, receive, send)
            return
        exchange, method = Exchange(connection, receive, send), connection["method"]
        path, route = connection["path"].removeprefix(connection.get("root_path", "")) or "/", ""
        try:
            for match, endpoint in self._endpoints:
                if method == endpoint.method and (found := match(path)):
                    route, name, exchange.path_parameters = endpoint.path, found[1], found
                    exchange.model = name if name in self._service.models else ""
                    self._access.check(exchange, endpoint.scope)
                    await endpoint.handle(exchange, self._service.model(name))
                    if self._logs_all or endpoint.scope == "admin":
                        self._log(exchange, route, logging.INFO)
                    return
            if path not in self._open:
                self._access.check(exchange, "read")
            await self._app(connection, receive, exchange.relay)
            if self._logs_all:
                self._log(exchange, route, logging.INFO)
        except Exception as error:
            if exchange.status:
                raise
            await self._refuse(exchange, path, route, error)

    async def _refuse(self, exchange: Exchange, path: str, route: str, cause: Exception) -> None:
        is_fault = not isinstance(cause, ApiError)
        error = (
            cause
            if isinstance(cause, ApiError)
            else ApiError("the server failed; its log has the cause")
        )
        self._service.metrics.failed(exchange.model, exchange.ask, error.code)
        headers = [*JSON, *getattr(error, "headers", ())]
        if error.retry_after:
            headers.append((b"retry-after", b"%d" % math.ceil(error.retry_after)))
        if isinstance(error, Unauthorized):
            headers.append((b"www-authenticate", b"Bearer"))
        is_open_inference = path == "/v2" or path.startswith("/v2/")
        detail = str(error) if is_open_inference else {"code": error.code, "message": str(error)}
        await exchange.respond(json.dumps({"error": detail}).encode(), headers, error.status)
        if (second := int(exchange.arrived)) > self._second:
            self._second, self._logged = second, 0
        self._logged += 1
        if is_fault:
            self._log(exchange, route, logging.ERROR, cause, code=error.code)
        elif self._logs_all or self._logged <= _REFUSALS_LOGGED_A_SECOND:
            self._log(exchange, route, logging.WARNING, code=error.code)

    def _log(
        self,
        exchange: Exchange,
        route: str,
        level: int,
        fault: Exception | None = None,
        **more: str,
    ) -> None:
        """The route's pattern stands for the path, in which a client could have put a key."""
        chosen = exchange.route
        fields = {
            "request_id": exchange.id.decode(),
            "method": exchange.scope["method"],
            "route": route or getattr(exchange.scope.get("route"), "path", None),
            "model": exchange.model or None,
            "variant": chosen and chosen.profile.name,
            "key_number": exchange.key_number,
            "status": exchange.status,
            "ms": round(1e3 * (time.perf_counter() - exchange.arrived), 3),
        }
        known = {name: value for name, value in fields.items() if value is not None}
        logger.log(level, "request", exc_info=fault, extra={"fields": known | more})
