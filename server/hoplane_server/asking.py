"""What a client asks, in whichever protocol."""

import math
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hoplane_client.errors import ApiError, DeadlineExceeded
from hoplane_engine.live.update import GivenNodes, Pairs
from hoplane_engine.node_ids import Nodes
from hoplane_server.router import Route


class Abandoned(ApiError):
    """The client has left, so nobody will read the answer."""

    code = "abandoned"
    status = 499


class Question(NamedTuple):
    nodes: Nodes
    outputs: Sequence[str] = ()
    new_nodes: GivenNodes = ()
    new_edges: Pairs = ()


@dataclass(slots=True)
class Ask:
    """How the question is to be answered."""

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
