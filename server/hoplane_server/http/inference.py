"""The Open Inference Protocol's infer route, on the same models as /v1."""

import asyncio
import gzip
import re
import reprlib
from typing import Any, get_args

import orjson

from hoplane_client import schemas
from hoplane_client.errors import InvalidRequest
from hoplane_engine.arrays import Array
from hoplane_engine.task import Task
from hoplane_server.asking import Question
from hoplane_server.bodies import parse
from hoplane_server.http import tensors
from hoplane_server.http.exchange import JSON, Exchange
from hoplane_server.http.gate import ONLY_DESCRIBES, Endpoint
from hoplane_server.http.metadata import MODEL_PATHS, VERSION, check_version
from hoplane_server.http.predicting import conclude, encode_gently, read_ask
from hoplane_server.http.tensors import (
    BINARY_SIZE,
    DATATYPES,
    InferRequest,
    InferResponse,
    Parameters,
    as_tensor,
)
from hoplane_server.model import Model

_JSON_LENGTH = b"inference-header-content-length"
_BINARY = (b"content-type", b"application/octet-stream")
_MATRICES = get_args(schemas.Output)
_OUTPUTS = ("labels", *_MATRICES, "classes")
_REPLY_PARAMETERS = ("variant", "reference", "max_loss", "bundle_id", "graph_version")
_HEADERS = {
    "accuracy_tolerance": schemas.TOLERANCE_HEADER,
    "variant": schemas.VARIANT_HEADER,
    "prefer": schemas.PREFER_HEADER,
    "deadline_ms": schemas.DEADLINE_HEADER,
    "min_graph_version": schemas.MIN_VERSION_HEADER,
}
_WORTH_COMPRESSING = 16 << 10
_ACCEPTS_GZIP = re.compile(rb"gzip(?! *; *q=0(\.0*)? *(,|$))", re.IGNORECASE)


async def infer(exchange: Exchange, model: Model) -> None:
    check_version(exchange.path_parameters.groupdict().get("version"))
    body = await exchange.body(schemas.MAX_BODY_BYTES)
    length = exchange.headers.get(_JSON_LENGTH, b"%d" % len(body))
    if not (length.isdigit() and len(length) < 10 and int(length) <= len(body)):
        raise InvalidRequest(f"Inference-Header-Content-Length must be from 0 to {len(body)}")
    request = parse(InferRequest, body[: int(length)])
    nodes, parameters = (
        tensors.read_nodes(request.inputs, body[int(length) :]),
        request.parameters or {},
    )
    _take_as_headers(exchange, parameters)
    all_binary = parameters.get("binary_data_output") is True
    wanted = {
        output.name: (output.parameters or {}).get("binary_data", all_binary) is True
        for output in request.outputs or ()
    } or {"labels": all_binary}
    if unknown := wanted.keys() - _OUTPUTS:
        raise InvalidRequest(
            f"there is no output {reprlib.repr(min(unknown))}; choose from {', '.join(_OUTPUTS)}"
        )
    matrices = [name for name in wanted if name in _MATRICES]
    asked = Question(nodes, matrices)
    exchange.ask = read_ask(exchange)
    answer = await model.predict(asked, exchange.ask)

    outputs, blobs = [], []
    for name, is_binary in wanted.items():
        values = _tensor(name, answer, model.engine.task)
        output: dict[str, Any] = {
            "name": name,
            "datatype": DATATYPES[values.dtype.name],
            "shape": values.shape,
        }
        if is_binary:
            blobs.append(tensors.to_binary(values))
            output["parameters"] = {BINARY_SIZE: len(blobs[-1])}
        else:
            output["data"] = (
                values.tolist() if values.dtype == object else await encode_gently(values.ravel())
            )
        outputs.append(output)
    reply: dict[str, Any] = {
        "model_name": model.name,
        "model_version": VERSION,
        "outputs": outputs,
    }
    reply["parameters"] = {name: answer[name] for name in _REPLY_PARAMETERS}
    head = orjson.dumps(reply if request.id is None else reply | {"id": request.id})
    headers = [_BINARY, (_JSON_LENGTH, b"%d" % len(head))] if blobs else [*JSON]
    content = b"".join([head, *blobs])
    # Most clients accept gzip without a thought, and on a near network it only costs them time.
    compresses = b"content-encoding" in exchange.headers and len(content) >= _WORTH_COMPRESSING
    if compresses and _ACCEPTS_GZIP.search(exchange.headers.get(b"accept-encoding", b"")):
        content = await asyncio.to_thread(gzip.compress, content, 1)
        headers.append((b"content-encoding", b"gzip"))
    await conclude(exchange, model, len(nodes), content, headers)


def infer_signature(model: str, body: InferRequest) -> InferResponse:
    """Label the input `nodes`. The parameter `accuracy_tolerance` is points or a tier."""
    raise AssertionError(ONLY_DESCRIBES)


def infer_version_signature(model: str, version: str, body: InferRequest) -> InferResponse:
    """The same. Every model has the one version `1`."""
    raise AssertionError(ONLY_DESCRIBES)


ENDPOINTS = [
    Endpoint("POST", f"{MODEL_PATHS[0]}/infer", "read", infer, infer_signature),
    Endpoint("POST", f"{MODEL_PATHS[1]}/infer", "read", infer, infer_version_signature),
]


def _take_as_headers(exchange: Exchange, parameters: Parameters) -> None:
    for name in parameters.keys() & _HEADERS.keys():
        whole = b"" if name == "variant" else b".0"  # clients send whole numbers as floats
        value = str(parameters[name]).encode(errors="replace").removesuffix(whole)
        header = exchange.headers.setdefault(_HEADERS[name].lower().encode(), value)
        if header.removesuffix(whole) != value:
            raise InvalidRequest(f"the parameter {name} and the header {_HEADERS[name]} differ")


def _tensor(name: str, answer: dict[str, Any], task: Task) -> Array:
    if name == "classes":
        return as_tensor(task.classes)
    values: Array = answer[name]
    return as_tensor(task.classes)[values] if name == "labels" and not task.multilabel else values
