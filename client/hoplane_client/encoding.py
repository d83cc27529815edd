"""Callers' lists, arrays and tensors into JSON."""

import operator
from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from hoplane_client.errors import InvalidRequest


def as_json(**fields: Any) -> bytes:
    try:
        return to_json(fields, fallback=plain)
    except PydanticSerializationError as error:
        raise InvalidRequest(f"the request cannot be sent as JSON: {error}") from None


def plain(value: Any) -> Any:
    """NumPy's and torch's arrays and numbers, and any mapping or iterable."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else list(value)


def with_column_names(nodes: Any) -> list[Any]:
    """A pandas row has `tolist` too, but its order need not be the model's."""

    def named(node: Any) -> Any:
        row: Any = node.get("features") if isinstance(node, Mapping) else None
        if hasattr(row, "to_dict"):
            columns = row.to_dict()
            if all(isinstance(name, str) for name in columns):
                return {**node, "features": columns}
        return node

    return list(map(named, nodes))


def id_list(nodes: Any) -> list[int | str]:
    """Lists, ranges, NumPy arrays and tensors alike."""
    if isinstance(nodes, str | bytes):
        raise InvalidRequest("nodes must be a list, not one string")
    listed = nodes.tolist() if hasattr(nodes, "tolist") else nodes
    if isinstance(listed, list) and set(map(type, listed)) <= {int, str}:
        return listed.copy()
    try:
        return [node if isinstance(node, int | str) else operator.index(node) for node in listed]
    except TypeError as error:
        raise InvalidRequest(f"nodes must be a list of whole numbers or text: {error}") from None
