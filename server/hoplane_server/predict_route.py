"""POST /v1/models/{model}/predict.

It is a bare ASGI endpoint, because FastAPI's own parsing would cost more than scoring a node.
"""

import time

import orjson
from starlette.types import Receive, Scope, Send

from hoplane_client.errors import InvalidRequest
from hoplane_client.schemas import TOLERANCE_HEADER, VARIANT_HEADER
from hoplane_server.bodies import parse_predict, read_body
from hoplane_server.service import Service

PATH = "/v1/models/{model}/predict"

_TOLERANCE, _VARIANT = TOLERANCE_HEADER.lower().encode(), VARIANT_HEADER.lower().encode()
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
        request = parse_predict(await read_body(receive, headers.get(b"content-length")))

        answer, route = await model.predict(
            request.nodes,
            request.outputs,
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
        if name in (_TOLERANCE, _VARIANT) and value != last[name]:
            raise InvalidRequest(
                f"the header {name.decode()} was sent twice, with different values"
            )
