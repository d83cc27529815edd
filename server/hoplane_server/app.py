"""The routes, and the one place where errors become HTTP."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from hoplane_client import schemas
from hoplane_client.errors import ApiError
from hoplane_engine import __version__
from hoplane_server import predict_route, update_route
from hoplane_server.service import Service

_ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": schemas.ErrorBody}}


def create_app(service: Service) -> FastAPI:
    """The service's models are warm already, so the app is ready as soon as it answers."""
    app = FastAPI(title="Hoplane", version=__version__, redoc_url=None)
    for name, route, endpoint in (
        ("update", update_route, update_route.UpdateEndpoint(service)),
        ("predict", predict_route, predict_route.PredictEndpoint(service)),
    ):
        app.router.add_route(route.PATH, endpoint, ["POST"])  # type: ignore[arg-type]
        app.router.routes.insert(0, app.router.routes.pop())  # routes are tried in order
        app.post(route.PATH, responses=_ERRORS, name=name)(route.signature)

    @app.get("/v1/models")
    async def list_models() -> schemas.ModelList:
        return schemas.ModelList(models=[model.describe() for model in service.models.values()])

    @app.get("/v1/models/{model}", responses=_ERRORS)
    async def report(model: str) -> schemas.ModelReport:
        return service.model(model).describe()

    @app.get("/healthz")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @app.get("/readyz")
    async def ready() -> dict[str, bool]:
        return {"ready": True}

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        return Response(service.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def refuse(request: Request, error: Exception) -> Response:
        status, code, message = _describe(request, error)
        model = request.path_params.get("model", "")
        service.metrics.failed(model if model in service.models else "", code)
        body = {"error": {"code": code, "message": message}}
        headers = {"Retry-After": "1"} if status == 503 else getattr(error, "headers", None)
        return JSONResponse(body, status, headers)

    for kind in (ApiError, HTTPException, Exception):
        app.add_exception_handler(kind, refuse)
    return app


def _describe(request: Request, error: Exception) -> tuple[int, str, str]:
    if isinstance(error, ApiError):
        return error.status, error.code, str(error)
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.scope['path'][:100]!r}: {error.detail}. See /docs"
        return error.status_code, HTTPStatus(error.status_code).name.lower(), message
    return ApiError.status, ApiError.code, "the server failed; its log has the cause"
