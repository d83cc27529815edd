"""Request bodies: read within their limit, and refused with the cause."""

import reprlib
from contextlib import suppress
from typing import TypeVar

import orjson
from pydantic import ValidationError
from starlette.types import Receive

from hoplane_client.errors import InvalidRequest, RequestTooLarge
from hoplane_client.schemas import PredictRequest, UpdateRequest

Body = TypeVar("Body", PredictRequest, UpdateRequest)

_EXAMPLES = {PredictRequest: '{"nodes": [17, 42]}', UpdateRequest: '{"add_edges": [[17, 42]]}'}
_UNION_MEMBERS = ("int", "str", "list[any]", "dict[str,any]")


async def read_body(receive: Receive, declared_length: bytes | str | None, limit: int) -> bytes:
    chunks, size = [], 0
    fits = int(declared_length or 0) <= limit
    while fits:
        message = await receive()
        if message["type"] != "http.request":
            raise InvalidRequest("the client left before it had sent the body")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        fits = size <= limit
        if fits and not message.get("more_body"):
            return b"".join(chunks)
    raise RequestTooLarge(f"the body is over the limit of {limit:,} bytes; split the request")


def parse(kind: type[Body], body: bytes) -> Body:
    with suppress(ValueError):  # orjson is quicker, but only pydantic can say where a NaN is
        return kind.model_validate(orjson.loads(body))
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise _explain(kind, error) from None


def _explain(kind: type[Body], error: ValidationError) -> InvalidRequest:
    first = error.errors(include_url=False)[0]
    fault, location, value = first["type"], first["loc"], reprlib.repr(first["input"])
    example = _EXAMPLES[kind]
    if not location:
        return InvalidRequest(f"the body must be a JSON object such as {example}. {first['msg']}")
    if fault == "extra_forbidden":
        owner = (
            f" in {_path(location[:-1])}"
            if location[1:]
            else f"; the fields are {', '.join(kind.model_fields)}"
        )
        return InvalidRequest(f"unknown field {reprlib.repr(location[-1])}{owner}")
    if fault == "too_long" and len(location) == 1:
        limit = first["ctx"]["max_length"]
        return RequestTooLarge(f"a request may hold at most {limit:,} {location[0]}; split it")
    if location[-1] in _UNION_MEMBERS:
        is_id = location[-1] in _UNION_MEMBERS[:2]
        wanted = "an id is a whole number or text" if is_id else "give a list or an object"
        return InvalidRequest(f"{_path(location[:-1])} is {value}; {wanted}")
    if str(location[0]).endswith("_edges") and location[1:]:
        return InvalidRequest(f"{_path(location[:2])} is {value}; an edge is [source, target]")
    if fault == "missing":
        return InvalidRequest(
            f"the field '{_path(location)}' is missing" + f", as in {example}" * (not location[1:])
        )
    return InvalidRequest(f"{_path(location)} holds {value}. {first['msg']}")


def _path(location: tuple[int | str, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)[1:]
