"""Tensors of the Open Inference Protocol, in JSON and in its binary extension."""

import math
import reprlib
import struct
from functools import lru_cache
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import BaseModel, Field, StrictBool, StrictFloat, StrictInt, StrictStr

from hoplane_client.errors import InvalidRequest, RequestTooLarge
from hoplane_client.schemas import MAX_NODES
from hoplane_engine.arrays import Array
from hoplane_engine.node_ids import Nodes
from hoplane_engine.task import Label

Parameters: TypeAlias = dict[str, StrictBool | StrictInt | StrictFloat | StrictStr]

BINARY_SIZE = "binary_data_size"
DATATYPES = {"int64": "INT64", "float32": "FP32", "bool": "BOOL", "object": "BYTES"}

_LENGTH = struct.Struct("<I")


class Tensor(BaseModel):
    name: StrictStr
    shape: Annotated[list[Annotated[StrictInt, Field(ge=0)]], Field(max_length=8, fail_fast=True)]
    datatype: StrictStr
    parameters: Parameters | None = None
    data: list[Any] | None = None


class WantedOutput(BaseModel):
    name: StrictStr
    parameters: Parameters | None = None


class InferRequest(BaseModel):
    """Clients add fields of their own, which are ignored."""

    id: StrictStr | None = None
    parameters: Parameters | None = None
    inputs: Annotated[
        list[Tensor],
        Field(
            fail_fast=True,
            examples=[[{"name": "nodes", "shape": [2], "datatype": "INT64", "data": [17, 42]}]],
        ),
    ]
    outputs: Annotated[list[WantedOutput], Field(fail_fast=True)] | None = None


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: Parameters
    outputs: list[Tensor]


def read_nodes(inputs: list[Tensor], binary: bytes) -> Nodes:
    if [tensor.name for tensor in inputs] != ["nodes"]:
        raise InvalidRequest("send exactly one input, named 'nodes'")
    (tensor,) = inputs
    if tensor.datatype not in ("INT64", "BYTES"):
        raise InvalidRequest(f"nodes must be INT64 or BYTES, not {reprlib.repr(tensor.datatype)}")
    count, size = math.prod(tensor.shape), (tensor.parameters or {}).get(BINARY_SIZE)
    if count > MAX_NODES:
        raise RequestTooLarge(f"a request may hold at most {MAX_NODES:,} nodes; split it")
    if not tensor.shape or (count and count != max(tensor.shape)):
        raise InvalidRequest(f"nodes must be a list, not of shape {tensor.shape}")
    if (size is None) == (tensor.data is None) or (size or 0) != len(binary):
        raise InvalidRequest(
            f"nodes needs either data, or a {BINARY_SIZE} that equals the {len(binary)} bytes "
            "after the JSON"
        )
    nodes: Nodes
    if tensor.data is not None:
        nodes = _from_json(
            tensor.data, len(tensor.shape), int if tensor.datatype == "INT64" else str
        )
    elif tensor.datatype == "BYTES":
        nodes = _texts(binary, count)
    elif len(binary) % 8:
        raise InvalidRequest(f"{len(binary)} bytes are not a whole number of INT64s")
    else:
        nodes = np.frombuffer(binary, "<i8")
    if len(nodes) != count:
        raise InvalidRequest(f"the data of nodes does not have its shape, {tensor.shape}")
    return nodes


@lru_cache(maxsize=64)
def as_tensor(classes: tuple[Label, ...]) -> Array:
    if all(isinstance(label, int) and abs(label) < 2**63 for label in classes):
        return np.array(classes, np.int64)
    return np.array(list(map(str, classes)), object)


def to_binary(values: Array) -> bytes:
    if values.dtype != object:
        return values.tobytes()
    texts = map(str.encode, values.tolist())
    return b"".join([_LENGTH.pack(len(text)) + text for text in texts])


def _from_json(data: list[Any], dimensions: int, kind: type) -> list[Any]:
    """It may be flat, or nested as its shape is."""
    for _ in range(dimensions - 1):
        if set(map(type, data)) == {list}:
            data = [item for row in data for item in row]
    if set(map(type, data)) - {kind}:
        odd = next(item for item in data if type(item) is not kind)
        raise InvalidRequest(
            f"the data of nodes holds {reprlib.repr(odd)}, which is not of its datatype"
        )
    return data


def _texts(binary: bytes, count: int) -> list[str]:
    """Each is its length in four bytes, then UTF-8."""
    texts: list[str] = []
    end, size, length_at = 0, len(binary), _LENGTH.unpack_from
    try:
        for _ in range(count + 1):
            if end >= size:
                break
            start = end + 4
            end = start + length_at(binary, end)[0]
            texts.append(binary[start:end].decode())
    except (struct.error, UnicodeError):
        end = -1
    if not 0 <= end <= len(binary):
        raise InvalidRequest("the binary data of nodes is not a row of lengths and UTF-8 texts")
    return texts
