"""One request, sent until it is answered or time is up.

A call is a generator of steps, so that the sync and async clients differ only in taking them.
"""

import math
import random
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TypeAlias, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from hoplane_client.errors import (
    ApiError,
    ConnectionFailed,
    HoplaneClientError,
    Timeout,
    Unavailable,
    UnexpectedResponse,
)
from hoplane_client.schemas import REQUEST_ID_HEADER, ErrorBody

T = TypeVar("T")
Reply = TypeVar("Reply", bound=BaseModel)

Outcome: TypeAlias = httpx.Response | httpx.RequestError | None
Call: TypeAlias = Generator[httpx.Request | float, Outcome, T]
"""It yields a request to send, or seconds to wait."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


def send(
    build: Callable[[float], httpx.Request], reply: type[Reply], due: float, retries: int
) -> Call[Reply]:
    """`build` is given the seconds that are left until `due`, on the monotonic clock."""
    pause = _FIRST_PAUSE
    while True:
        if (left := due - time.monotonic()) <= 0:
            raise Timeout("the call's time was up before it could be sent")
        request = build(left)
        outcome = yield request
        try:
            return _read(request, outcome, reply)
        except HoplaneClientError as error:
            # The jitter keeps clients that were refused together from returning together.
            wait = (error.retry_after or 0) + pause * random.uniform(0.5, 1)
            if not (retries and _may_pass(error, outcome)) or time.monotonic() + wait >= due:
                raise
        yield wait
        retries, pause = retries - 1, min(2 * pause, _LONGEST_PAUSE)


def _may_pass(error: HoplaneClientError, outcome: Outcome) -> bool:
    if isinstance(error, UnexpectedResponse) and isinstance(outcome, httpx.Response):
        return outcome.is_server_error or outcome.status_code == 429  # from a proxy
    return isinstance(error, ConnectionFailed | Unavailable)


def _read(request: httpx.Request, outcome: Outcome, reply: type[Reply]) -> Reply:
    if isinstance(outcome, httpx.TimeoutException):
        raise Timeout(f"{request.url.netloc.decode()} did not answer in time") from outcome
    if not isinstance(outcome, httpx.Response):
        raise ConnectionFailed(
            f"cannot reach {request.url.netloc.decode()}: {outcome}"
        ) from outcome
    error: HoplaneClientError
    try:
        if outcome.is_success:
            return reply.model_validate_json(outcome.content)
        detail = ErrorBody.model_validate_json(outcome.content).error
        error = refusal = ApiError.by_code.get(detail.code, ApiError)(detail.message)
        refusal.code, refusal.status = detail.code, outcome.status_code
    except ValidationError:
        error = UnexpectedResponse(
            f"{request.url.netloc.decode()} answered {outcome.status_code} "
            f"with {outcome.text[:200]!r}"
        )
    error.request_id, error.retry_after = outcome.headers.get(REQUEST_ID_HEADER), None
    with suppress(KeyError, ValueError):
        if 0 <= (seconds := float(outcome.headers["Retry-After"])) < math.inf:
            error.retry_after = seconds
    raise error
