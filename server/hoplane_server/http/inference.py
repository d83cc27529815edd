"""The Open Inference Protocol over REST, on the same models as /v1."""

import asyncio
import gzip
import reprlib
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
from fastapi import APIRouter, Request

from hoplane_client import schemas
from hoplane_client.errors import InvalidRequest, UnknownModel
from hoplane_engine import __version__
from hoplane_engine.arrays import Array
from hoplane_engine.node_ids import ID_TEXT
from hoplane_engine.task import Label, Task
from hoplane_server.asking import Question
from hoplane_server.bodies import parse
from hoplane_server.http import tensors
from hoplane_server.http.exchange import JSON, Exchange
from hoplane_server.http.gate import ONLY_DESCRIBES, Endpoint
from hoplane_server.http.predicting import conclude, encode_gently, read_ask
from hoplane_server.http.tensors import (
    BINARY_SIZE,
    DATATYPES,
    InferRequest,
    InferResponse,
    Parameters,
)
from hoplane_server.model import Model
from hoplane_server.service import Service

OPEN_PATHS = ("/v2/health/live", "/v2/health/ready")

_VERSION = "1"
_MODEL_PATHS = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")
_JSON_LENGTH = b"inference-header-content-length"
_BINARY = (b"content-type", b"application/octet-stream")
_MATRICES = ("probabilities", "logits", "embeddings")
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


async def infer(exchange: Exchange, model: Model) -> None:
    _check_version(exchange.path_parameters.groupdict().get("version"))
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
        "model_version": _VERSION,
        "outputs": outputs,
    }
    reply["parameters"] = {name: answer[name] for name in _REPLY_PARAMETERS}
    head = orjson.dumps(reply if request.id is None else reply | {"id": request.id})
    headers = [_BINARY, (_JSON_LENGTH, b"%d" % len(head))] if blobs else [*JSON]
    content = b"".join([head, *blobs])
    # Most clients accept gzip without a thought, and on a near network it only costs them time.
    compresses = b"content-encoding" in exchange.headers and len(content) >= _WORTH_COMPRESSING
    if compresses and b"gzip" in exchange.headers.get(b"accept-encoding", b"").replace(
        b"gzip;q=0", b""
    ):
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
    Endpoint("POST", f"{_MODEL_PATHS[0]}/infer", "read", infer, infer_signature),
    Endpoint("POST", f"{_MODEL_PATHS[1]}/infer", "read", infer, infer_version_signature),
]


def describing_routes(service: Service) -> APIRouter:
    router = APIRouter()

    def find(request: Request, model: str) -> Model:
        _check_version(request.path_params.get("version"))
        return service.model(model)

    @router.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "hoplane", "version": __version__, "extensions": ["binary_tensor_data"]}

    @router.get(_MODEL_PATHS[0])
    @router.get(_MODEL_PATHS[1], include_in_schema=False)
    async def model_metadata(request: Request, model: str) -> dict[str, Any]:
        engine = find(request, model).engine
        task, classes = engine.task, len(engine.task.classes)
        label = DATATYPES[_as_tensor(task.classes).dtype.name]
        outputs = {
            "labels": ("BOOL", [-1, classes]) if task.multilabel else (label, [-1]),
            "probabilities": ("FP32", [-1, classes]),
            "logits": ("FP32", [-1, classes]),
            "embeddings": ("FP32", [-1, -1]),
            "classes": (label, [classes]),
        }
        ids = "BYTES" if ID_TEXT in engine.bundle.files.arrays else "INT64"
        return {
            "name": model,
            "versions": [_VERSION],
            "platform": "hoplane",
            "inputs": [{"name": "nodes", "datatype": ids, "shape": [-1]}],
            "outputs": [
                {"name": n, "datatype": kind, "shape": s} for n, (kind, s) in outputs.items()
            ],
        }

    @router.get(f"{_MODEL_PATHS[0]}/ready")
    @router.get(f"{_MODEL_PATHS[1]}/ready", include_in_schema=False)
    async def model_ready(request: Request, model: str) -> dict[str, Any]:
        return {"name": find(request, model).name, "ready": True}

    return router


def _check_version(version: str | None) -> None:
    if version not in (None, _VERSION):
        raise UnknownModel(f"every model has the one version {_VERSION}")


def _take_as_headers(exchange: Exchange, parameters: Parameters) -> None:
    for name in parameters.keys() & _HEADERS.keys():
        value = str(parameters[name]).removesuffix(".0").encode(errors="replace")
        if (
            exchange.headers.setdefault(_HEADERS[name].lower().encode(), value).removesuffix(b".0")
            != value
        ):
            raise InvalidRequest(f"the parameter {name} and the header {_HEADERS[name]} differ")


def _tensor(name: str, answer: dict[str, Any], task: Task) -> Array:
    if name == "classes":
        return _as_tensor(task.classes)
    values: Array = answer[name]
    return _as_tensor(task.classes)[values] if name == "labels" and not task.multilabel else values


@lru_cache(maxsize=64)
def _as_tensor(classes: tuple[Label, ...]) -> Array:
    if all(isinstance(label, int) and abs(label) < 2**63 for label in classes):
        return np.array(classes, np.int64)
    return np.array(list(map(str, classes)), object)
