"""Request bodies: read within their limit, and refused with the cause."""

import reprlib

from pydantic import ValidationError
from starlette.types import Receive

from hoplane_client.errors import InvalidRequest, RequestTooLarge
from hoplane_client.schemas import MAX_BODY_BYTES, MAX_NODES, PredictRequest

_EXAMPLE = '{"nodes": [17, 42]}'


async def read_body(receive: Receive, declared_length: bytes | None) -> bytes:
    chunks, size = [], 0
    fits = int(declared_length or 0) <= MAX_BODY_BYTES
    while fits:
        message = await receive()
        if message["type"] != "http.request":
            raise InvalidRequest("the client left before it had sent the body")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        fits = size <= MAX_BODY_BYTES
        if fits and not message.get("more_body"):
            return b"".join(chunks)
    raise RequestTooLarge(
        f"the body is over the limit of {MAX_BODY_BYTES:,} bytes; split the request"
    )


def parse_predict(body: bytes) -> PredictRequest:
    try:
        return PredictRequest.model_validate_json(body)
    except ValidationError as error:
        raise _explain(error) from None


def _explain(error: ValidationError) -> InvalidRequest:
    first = error.errors(include_url=False, include_context=False)[0]
    kind, location, value = first["type"], first["loc"], reprlib.repr(first["input"])
    if not location:
        return InvalidRequest(f"the body must be a JSON object such as {_EXAMPLE}. {first['msg']}")
    if kind == "too_long":
        return RequestTooLarge(f"a request may name at most {MAX_NODES:,} nodes; split it")
    if kind == "extra_forbidden":
        known = ", ".join(PredictRequest.model_fields)
        return InvalidRequest(f"unknown field {reprlib.repr(location[0])}; the fields are {known}")
    if kind == "missing":
        return InvalidRequest(f"the field '{location[0]}' is missing, as in {_EXAMPLE}")
    if location[0] == "nodes" and len(location) > 1:
        return InvalidRequest(f"nodes[{location[1]}] is {value}; an id is a whole number or text")
    return InvalidRequest(f"{location[0]} holds {value}. {first['msg']}")
