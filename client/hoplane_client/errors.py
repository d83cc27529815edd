"""One error tree: the server raises these, and the SDK raises them again from their codes."""

from typing import ClassVar


class HoplaneClientError(Exception):
    """The base of every failure of a call."""

    idempotency_key: str | None = None
    """If the call was an update: the key to send it again with."""


class ConnectionFailed(HoplaneClientError):
    """The server could not be reached, or the connection broke."""


class Timeout(HoplaneClientError):
    """The server did not answer in time."""


class UnexpectedResponse(HoplaneClientError):
    """Something answered, but not as a Hoplane server does."""


class ApiError(HoplaneClientError):
    """The server refused the request, or failed."""

    code = "internal_error"
    status = 500
    by_code: ClassVar[dict[str, type["ApiError"]]] = {}

    def __init_subclass__(cls) -> None:
        ApiError.by_code.setdefault(cls.code, cls)


class InvalidRequest(ApiError):
    code = "invalid_request"
    status = 400


class UnknownNode(InvalidRequest):
    code = "unknown_node"


class UnknownVariant(InvalidRequest):
    code = "unknown_variant"


class InvalidTolerance(InvalidRequest):
    code = "invalid_tolerance"


class VariantOutsideTolerance(InvalidRequest):
    code = "variant_outside_tolerance"


class UnknownModel(InvalidRequest):
    code = "unknown_model"
    status = 404


class RequestTooLarge(InvalidRequest):
    code = "request_too_large"
    status = 413


class InvalidFeatures(InvalidRequest):
    code = "invalid_features"


class UnseenNode(InvalidRequest):
    code = "unseen_node"


class KeyReused(InvalidRequest):
    code = "idempotency_key_reused"
    status = 422


class Forbidden(ApiError):
    code = "forbidden"
    status = 403


class Unavailable(ApiError):
    """Worth sending again. An update may or may not have been applied: use the same key."""

    code = "unavailable"
    status = 503


class OutOfDeviceMemory(Unavailable):
    code = "out_of_device_memory"
