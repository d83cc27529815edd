"""POST /v1/models/{model}/updates."""

from typing import Annotated

from fastapi import Header, Request, Response
from starlette.types import Receive, Scope, Send

from hoplane_client.errors import Forbidden, InvalidRequest
from hoplane_client.schemas import (
    KEY_HEADER,
    MAX_KEY_LENGTH,
    MAX_UPDATE_BYTES,
    UpdateRequest,
    UpdateResult,
)
from hoplane_server.bodies import read_body
from hoplane_server.service import Service

PATH = "/v1/models/{model}/updates"

_OWN_NAMES = ("localhost", "127.0.0.1", "[::1]")


class UpdateEndpoint:
    """It takes the body as bytes, so that parsing a large one does not hold the event loop."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        model, headers = self._service.model(scope["path_params"]["model"]), Request(scope).headers
        _refuse_other_pages(headers.get("origin"), headers.get("host", ""))
        key, *others = headers.getlist(KEY_HEADER) or [""]
        if len(key) > MAX_KEY_LENGTH or set(others) - {key}:
            raise InvalidRequest(f"send one {KEY_HEADER}, of at most {MAX_KEY_LENGTH} characters")
        body = await read_body(receive, headers.get("content-length"), MAX_UPDATE_BYTES)
        result = await model.update(body, key)
        await Response(result.model_dump_json(), media_type="application/json")(
            scope, receive, send
        )


def _refuse_other_pages(origin: str | None, host: str) -> None:
    """Any page in a browser can post to loopback, if need be under a name that its author owns."""
    is_own = (
        origin == f"http://{host}" and host.rstrip("0123456789").removesuffix(":") in _OWN_NAMES
    )
    if origin is not None and not is_own:
        raise Forbidden("a web page cannot send updates")


def signature(
    model: str,
    body: UpdateRequest,
    key: Annotated[
        str | None, Header(alias=KEY_HEADER, description="A repeat gets the first answer.")
    ] = None,
) -> UpdateResult:
    """Change the graph, all or nothing. The answer comes once the change is durable."""
    raise AssertionError("this describes UpdateEndpoint for OpenAPI, which is matched first")
