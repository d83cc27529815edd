"""One error tree: the server raises these, and the SDK raises them again from their codes."""

from typing import ClassVar


class HoplaneClientError(Exception):
    """The base of every failure of a call."""

    idempotency_key: str | None = None
    """If the call was an update or feedback: the key to send it again with."""
    retry_after: float | None = None
    """Seconds, if the server asked for a wait."""
    request_id: str | None = None
    """As in the server's log."""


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
        if "code" in vars(cls):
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


class InvalidLabel(InvalidRequest):
    code = "invalid_label"


class InvalidBundle(InvalidRequest):
    code = "invalid_bundle"


class Unauthorized(ApiError):
    code = "unauthorized"
    status = 401


class DeadlineExceeded(ApiError, Timeout):
    code = "deadline_exceeded"
    status = 504


class Forbidden(ApiError):
    code = "forbidden"
    status = 403


class Unavailable(ApiError):
    """Worth sending again. An update may or may not have been applied: use the same key."""

    code = "unavailable"
    status = 503
    retry_after: float | None = 1


class OutOfDeviceMemory(Unavailable):
    code = "out_of_device_memory"


class Overloaded(Unavailable):
    """The request was turned away before any work was done for it."""

    code = "overloaded"


class RateLimited(Overloaded):
    code = "rate_limited"
    status = 429
