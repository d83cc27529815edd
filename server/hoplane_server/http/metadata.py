"""The Open Inference Protocol's routes that describe the server and its models."""

from typing import Any

from fastapi import APIRouter, Request

from hoplane_client.errors import UnknownModel
from hoplane_engine import __version__
from hoplane_engine.node_ids import ID_TEXT
from hoplane_server.http.tensors import DATATYPES, as_tensor
from hoplane_server.model import Model
from hoplane_server.service import Service

OPEN_PATHS = ("/v2/health/live", "/v2/health/ready")
VERSION = "1"
MODEL_PATHS = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")


def describing_routes(service: Service) -> APIRouter:
    router = APIRouter()

    def find(request: Request, model: str) -> Model:
        check_version(request.path_params.get("version"))
        return service.model(model)

    @router.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "hoplane", "version": __version__, "extensions": ["binary_tensor_data"]}

    @router.get(MODEL_PATHS[0])
    @router.get(MODEL_PATHS[1], include_in_schema=False)
    async def model_metadata(request: Request, model: str) -> dict[str, Any]:
        engine = find(request, model).engine
        task, classes = engine.task, len(engine.task.classes)
        label = DATATYPES[as_tensor(task.classes).dtype.name]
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
            "versions": [VERSION],
            "platform": "hoplane",
            "inputs": [{"name": "nodes", "datatype": ids, "shape": [-1]}],
            "outputs": [
                {"name": n, "datatype": kind, "shape": s} for n, (kind, s) in outputs.items()
            ],
        }

    @router.get(f"{MODEL_PATHS[0]}/ready")
    @router.get(f"{MODEL_PATHS[1]}/ready", include_in_schema=False)
    async def model_ready(request: Request, model: str) -> dict[str, Any]:
        return {"name": find(request, model).name, "ready": True}

    return router


def check_version(version: str | None) -> None:
    if version not in (None, VERSION):
        raise UnknownModel(f"every model has the one version {VERSION}")
