"""How the log and the ledger reach Redis."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from hoplane_engine.errors import StateError
from hoplane_server.state.log import LogUnavailableError

_CONNECT_SECONDS, _REPLY_SECONDS = 2, 5


def connect(url: str) -> Any:
    try:
        # No retries: after a lost reply, only the caller can tell whether to write again.
        return redis.Redis.from_url(
            url,
            socket_connect_timeout=_CONNECT_SECONDS,
            socket_timeout=_REPLY_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
    except ValueError:
        raise StateError("--redis-url must look like redis://127.0.0.1:6379/0") from None


@contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise LogUnavailableError(f"cannot use Redis: {error}") from error
