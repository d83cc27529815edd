"""The routes."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn

from fastapi import FastAPI, Request, Response, Security
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from hoplane_client import schemas
from hoplane_client.errors import ApiError
from hoplane_engine import __version__
from hoplane_server.http import inference, metadata, predicting, status_page, writing
from hoplane_server.http.access import Access
from hoplane_server.http.gate import Endpoint, Gate
from hoplane_server.rollout import Rollouts
from hoplane_server.service import Service

_MODEL = "/v1/models/{model}"
_OPEN_PATHS = {
    "/healthz",
    "/readyz",
    "/docs",
    "/openapi.json",
    *metadata.OPEN_PATHS,
    *status_page.FILES,
}


class PlainError(BaseModel):
    error: str


def create_app(
    service: Service, rollouts: Rollouts | None, access: Access, scrape: Callable[[], bytes]
) -> Gate:
    """The service's models are warm already, so the app is ready as soon as it answers."""
    app = FastAPI(title="Hoplane", version=__version__, redoc_url=None)
    described: dict[str, Any] = {
        "responses": {status: {"model": schemas.ErrorBody} for status in ("4XX", "5XX")},
        "dependencies": [Security(HTTPBearer(auto_error=False))] if access.keys else [],
    }
    plain_errors: dict[str, Any] = {
        "responses": {status: {"model": PlainError} for status in ("4XX", "5XX")}
    }
    endpoints = [
        Endpoint(
            "POST", f"{_MODEL}/predict", "read", predicting.predict, predicting.predict_signature
        ),
        Endpoint("POST", f"{_MODEL}/updates", "write", writing.update, writing.update_signature),
        Endpoint(
            "POST", f"{_MODEL}/feedback", "write", writing.feedback, writing.feedback_signature
        ),
        Endpoint(
            "PUT", _MODEL, "admin", partial(writing.roll_out, rollouts), writing.roll_out_signature
        ),
        *inference.ENDPOINTS,
    ]
    for method, path, _, _, signature in endpoints:
        name = signature.__name__.removesuffix("_signature")
        options = described | (plain_errors if path.startswith("/v2") else {})
        app.add_api_route(path, signature, methods=[method], name=name, **options)
    app.include_router(metadata.describing_routes(service), **described | plain_errors)
    app.include_router(status_page.routes())

    @app.get("/v1/models", **described)
    async def list_models() -> schemas.ModelList:
        return schemas.ModelList(models=[model.describe() for model in service.models.values()])

    @app.get(_MODEL, **described)
    async def report(model: str) -> schemas.ModelReport:
        return service.model(model).describe()

    @app.get("/healthz")
    @app.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @app.get("/readyz")
    @app.get("/v2/health/ready")
    async def ready() -> dict[str, bool]:
        return {"ready": True}

    @app.get("/metrics", response_class=Response, **described)
    def metrics() -> Response:
        return Response(scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.add_exception_handler(HTTPException, _pass_to_gate)
    app.add_exception_handler(Exception, _pass_to_gate)
    return Gate(app, service, access, endpoints, _OPEN_PATHS)


class _NoSuchRoute(ApiError):
    def __init__(self, request: Request, cause: HTTPException) -> None:
        path = request.scope["path"][:100]
        super().__init__(f"{request.method} {path!r}: {cause.detail}. See /docs")
        self.status, self.code = cause.status_code, HTTPStatus(cause.status_code).name.lower()
        self.headers = [(k.lower().encode(), v.encode()) for k, v in (cause.headers or {}).items()]


async def _pass_to_gate(request: Request, error: Any) -> NoReturn:
    raise _NoSuchRoute(request, error) if isinstance(error, HTTPException) else error
