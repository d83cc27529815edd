"""What a client asks of a prediction, apart from its nodes."""

import math
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from hoplane_client.errors import ApiError, DeadlineExceeded
from hoplane_server.router import Route


class Abandoned(ApiError):
    """The client has left, so nobody will read the answer."""

    code = "abandoned"
    status = 499


@dataclass(slots=True)
class Ask:
    tolerance: str | None = None
    variant: str | None = None
    prefers_accuracy: bool = False
    due: float = math.inf
    """On the clock of `time.perf_counter`."""
    min_version: int = 0
    departure: Callable[[], Coroutine[Any, Any, None]] | None = None
    """Returns when the client has left."""
    route: Route | None = None
    """Set once it is routed."""


def late() -> DeadlineExceeded:
    return DeadlineExceeded("the answer could not be ready within the deadline")
