"""One request and its answer, over bare ASGI: a framework's objects cost more than a prediction."""

import asyncio
import re
import secrets
import time
import zlib
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any, TypeAlias

from starlette.types import Message, Receive, Scope, Send

from hoplane_client.errors import InvalidRequest, RequestTooLarge
from hoplane_server.allowance import Allowance
from hoplane_server.asking import Abandoned, Ask
from hoplane_server.router import Route

Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

JSON: Headers = [(b"content-type", b"application/json")]

_UPLOAD_SECONDS = 60
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_REQUEST_ID = re.compile(rb"[A-Za-z0-9_.:-]{1,64}")
_PROCESS, _NUMBERS = secrets.token_hex(6).encode(), count(1)
_uploads = Allowance(256 << 20, "bodies are arriving at once")


class Exchange:
    ask: Ask | None = None
    key_number: int | None = None
    model = ""
    """Once it is known to be a served model's name."""
    status = 0
    path_parameters: re.Match[str]

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.arrived = time.perf_counter()
        self.scope, self._receive, self._send = scope, receive, send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        is_fit = given and _REQUEST_ID.fullmatch(given)
        self.id = given if given and is_fit else b"%s-%d" % (_PROCESS, next(_NUMBERS))

    @property
    def route(self) -> Route | None:
        return self.ask.route if self.ask else None

    def refuse_conflicts(self, names: Sequence[bytes]) -> None:
        if len(self.headers) < len(self.scope["headers"]):
            for name, value in self.scope["headers"]:
                if name in names and value != self.headers[name]:
                    raise InvalidRequest(
                        f"the header {name.decode()} was sent twice, with different values"
                    )

    async def body(self, limit: int) -> bytes:
        if int(self.headers.get(b"content-length", 0)) > limit:
            raise too_large(limit)
        message = await self._receive()
        body = _chunk(message)
        if message.get("more_body"):
            body = await self._rest(body, limit)
        if len(body) <= limit and (coding := self.headers.get(b"content-encoding")):
            body = _expanded(body, coding.lower(), limit)
        if len(body) > limit:
            raise too_large(limit)
        return body

    async def _rest(self, first: bytes, limit: int) -> bytes:
        body, has_more = bytearray(first), True
        with ExitStack() as held:
            held.enter_context(_uploads.holding(len(first)))
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    while has_more and len(body) <= limit:
                        message = await self._receive()
                        chunk, has_more = _chunk(message), message.get("more_body", False)
                        held.enter_context(_uploads.holding(len(chunk)))
                        body += chunk
            except TimeoutError:
                raise InvalidRequest(f"the body took over {_UPLOAD_SECONDS} seconds") from None
        return bytes(body)

    @property
    def departure(self) -> Callable[[], Coroutine[Any, Any, None]]:
        """To call after `body`. A bound method, kept in `ask`, would make a cycle."""
        return partial(_until_departure, self._receive)

    async def respond(self, body: bytes, headers: Headers = JSON, status: int = 200) -> None:
        self.status = status
        sent = [*headers, (b"content-length", b"%d" % len(body)), (b"x-request-id", self.id)]
        await self._send({"type": "http.response.start", "status": status, "headers": sent})
        await self._send({"type": "http.response.body", "body": body})

    async def relay(self, message: Message) -> None:
        """A `send` for another app."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.id)]
        await self._send(message)


async def _until_departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def too_large(limit: int) -> RequestTooLarge:
    return RequestTooLarge(f"the body is over the limit of {limit:,} bytes; split the request")


def _expanded(body: bytes, coding: bytes, limit: int) -> bytes:
    """It stops one byte past the limit."""
    if coding == b"identity":
        return body
    if coding not in (b"gzip", b"deflate"):
        raise InvalidRequest("the Content-Encoding must be gzip or deflate")
    stream = zlib.decompressobj(_ZLIB_OR_GZIP)
    try:
        expanded = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise InvalidRequest(f"the body cannot be decompressed: {error}") from None
    if len(expanded) <= limit and (not stream.eof or stream.unused_data):
        raise InvalidRequest("the body is not one whole compressed stream")
    return expanded


def _chunk(message: Message) -> bytes:
    if message["type"] != "http.request":
        raise Abandoned
    chunk: bytes = message.get("body", b"")
    return chunk
