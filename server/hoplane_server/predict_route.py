"""POST /v1/models/{model}/predict.

It is a bare ASGI endpoint, because FastAPI's own parsing would cost more than scoring a node.
"""

import time
from typing import Annotated

import orjson
from fastapi import Header
from starlette.types import Receive, Scope, Send

from hoplane_client.errors import InvalidRequest
from hoplane_client.schemas import (
    MAX_BODY_BYTES,
    MIN_VERSION_HEADER,
    TOLERANCE_HEADER,
    VARIANT_HEADER,
    Answer,
    PredictRequest,
)
from hoplane_server.bodies import parse, read_body
from hoplane_server.service import Service

PATH = "/v1/models/{model}/predict"

_TOLERANCE, _VARIANT = TOLERANCE_HEADER.lower().encode(), VARIANT_HEADER.lower().encode()
_MIN_VERSION = MIN_VERSION_HEADER.lower().encode()
_JSON = (b"content-type", b"application/json")


class PredictEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived = time.perf_counter()
        model = self._service.model(scope["path_params"]["model"])
        headers = dict(scope["headers"])
        if len(headers) < len(scope["headers"]):
            _refuse_conflicts(scope["headers"], headers)
        tolerance, variant = headers.get(_TOLERANCE), headers.get(_VARIANT)
        request = parse(
            PredictRequest, await read_body(receive, headers.get(b"content-length"), MAX_BODY_BYTES)
        )
        if (version := headers.get(_MIN_VERSION)) is not None:
            if not (version.isdigit() and len(version) < 20):
                raise InvalidRequest(f"{MIN_VERSION_HEADER} must be a whole number from 0 up")
            await model.reach(int(version))

        answer, route = await model.predict(
            request,
            None if tolerance is None else tolerance.decode("latin-1"),
            None if variant is None else variant.decode("latin-1"),
        )
        body = orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
        self._service.metrics.answered(
            model.name, route.tier, route.profile.name, len(request.nodes),
            time.perf_counter() - arrived,
        )  # fmt: skip
        reply_headers = [_JSON, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": reply_headers})
        await send({"type": "http.response.body", "body": body})


def _refuse_conflicts(sent: list[tuple[bytes, bytes]], last: dict[bytes, bytes]) -> None:
    for name, value in sent:
        if name in (_TOLERANCE, _VARIANT, _MIN_VERSION) and value != last[name]:
            raise InvalidRequest(
                f"the header {name.decode()} was sent twice, with different values"
            )


def signature(
    model: str,
    body: PredictRequest,
    tolerance: Annotated[
        str | None,
        Header(alias=TOLERANCE_HEADER, description="Points, or a tier. Default: exact."),
    ] = None,
    variant: Annotated[
        str | None, Header(alias=VARIANT_HEADER, description="Answer with this variant.")
    ] = None,
    min_version: Annotated[
        int | None, Header(alias=MIN_VERSION_HEADER, description="Wait for this graph version.")
    ] = None,
) -> Answer:
    """Label nodes with the fastest variant whose max_loss is within the tolerance."""
    raise AssertionError("this describes PredictEndpoint for OpenAPI, which is matched first")
