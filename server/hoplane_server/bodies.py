"""Request bodies: parsed, or refused with the cause."""

import json
import reprlib
from contextlib import suppress
from typing import TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from hoplane_client.errors import InvalidRequest, RequestTooLarge

Body = TypeVar("Body", bound=BaseModel)

_UNION_MEMBERS = ("int", "str", "list[any]", "dict[str,any]")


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
    example = _example(kind)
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
    if "parameters" in location[:-2]:
        return InvalidRequest(
            f"{_path(location[:-1])[:200]} is {value}; give a number, text or a boolean"
        )
    if location[-1] in _UNION_MEMBERS:
        noun, is_scalar = (
            "a label" if location[0] == "labels" else "an id",
            location[-1] in _UNION_MEMBERS[:2],
        )
        wanted = f"{noun} is a whole number or text" if is_scalar else "give a list or an object"
        return InvalidRequest(f"{_path(location[:-1])} is {value}; {wanted}")
    if str(location[0]).endswith("_edges") and location[1:]:
        return InvalidRequest(f"{_path(location[:2])} is {value}; an edge is [source, target]")
    if fault == "missing":
        return InvalidRequest(
            f"the field '{_path(location)}' is missing" + f", as in {example}" * (not location[1:])
        )
    return InvalidRequest(f"{_path(location)} holds {value}. {first['msg']}")


def _example(kind: type[BaseModel]) -> str:
    fields = kind.model_fields.items()
    return json.dumps({name: f.examples[0] for name, f in fields if f.examples and f.examples[0]})


def _path(location: tuple[int | str, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)[1:]
