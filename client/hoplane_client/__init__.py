"""The Python SDK for a Hoplane server."""

from hoplane_client.client import AsyncClient, Client
from hoplane_client.errors import (
    ApiError,
    ConnectionFailed,
    HoplaneClientError,
    InvalidRequest,
    InvalidTolerance,
    RequestTooLarge,
    Timeout,
    UnexpectedResponse,
    UnknownModel,
    UnknownNode,
    UnknownVariant,
    VariantOutsideTolerance,
)
from hoplane_client.schemas import Answer, ModelReport, ModelSummary, VariantReport

__all__ = [
    "Answer",
    "ApiError",
    "AsyncClient",
    "Client",
    "ConnectionFailed",
    "HoplaneClientError",
    "InvalidRequest",
    "InvalidTolerance",
    "ModelReport",
    "ModelSummary",
    "RequestTooLarge",
    "Timeout",
    "UnexpectedResponse",
    "UnknownModel",
    "UnknownNode",
    "UnknownVariant",
    "VariantOutsideTolerance",
    "VariantReport",
]
