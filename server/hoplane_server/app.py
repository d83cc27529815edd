"""The routes, and the one place where errors become HTTP."""

from http import HTTPStatus
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from hoplane_client import schemas
from hoplane_client.errors import ApiError
from hoplane_server import predict_route
from hoplane_server.service import Service

_ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": schemas.ErrorBody}}


def create_app(service: Service) -> FastAPI:
    """The service's models are warm already, so the app is ready as soon as it answers."""
    app = FastAPI(title="Hoplane", version=version("hoplane"), redoc_url=None)
    app.router.add_route(predict_route.PATH, predict_route.PredictEndpoint(service), ["POST"])  # type: ignore[arg-type]
    app.router.routes.insert(0, app.router.routes.pop())  # routes are tried in order
    app.post(predict_route.PATH, responses=_ERRORS, name="predict")(_predict_signature)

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
        return Response(service.metrics.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def refuse(request: Request, error: Exception) -> Response:
        status, code, message = _describe(request, error)
        model = request.path_params.get("model", "")
        service.metrics.failed(model if model in service.models else "", code)
        body = {"error": {"code": code, "message": message}}
        return JSONResponse(body, status, getattr(error, "headers", None))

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


def _predict_signature(
    model: str,
    body: schemas.PredictRequest,
    tolerance: Annotated[
        str | None,
        Header(alias=schemas.TOLERANCE_HEADER, description="Points, or a tier. Default: exact."),
    ] = None,
    variant: Annotated[
        str | None, Header(alias=schemas.VARIANT_HEADER, description="Answer with this variant.")
    ] = None,
) -> schemas.Answer:
    """Label nodes with the fastest variant whose max_loss is within the tolerance."""
    raise AssertionError("this describes PredictEndpoint for OpenAPI, which is matched first")
