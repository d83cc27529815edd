"""Why work is refused: it is past a limit, or the engine finds fault with it."""

from collections.abc import Iterator
from contextlib import contextmanager

from hoplane_client import errors
from hoplane_engine.engine import Engine
from hoplane_engine.errors import (
    DeviceMemoryError,
    FeatureError,
    UnknownNodeError,
    UnseenNodeError,
    UpdateError,
)
from hoplane_profiler.pace import Pace
from hoplane_server.asking import Question

MAX_WORK_MS = 5_000
MAX_VALUES = 4_000_000

_REFUSALS = {
    UnknownNodeError: errors.UnknownNode,
    FeatureError: errors.InvalidFeatures,
    UpdateError: errors.InvalidRequest,
    DeviceMemoryError: errors.OutOfDeviceMemory,
    UnseenNodeError: errors.Unavailable,  # a node was replaced after the request was routed
}


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except tuple(_REFUSALS) as error:
        raise _REFUSALS[type(error)](str(error)) from None


def check_time(pace: Pace, variant: str, size: int) -> None:
    """A deep model's single node may take long, and no split could help that."""
    ms = pace.profiled_ms(variant, size)
    if ms > MAX_WORK_MS and ms > 2 * pace.profiled_ms(variant, 1):
        raise errors.RequestTooLarge(
            f"{variant} would take about {ms:,.0f} ms, over the limit of {MAX_WORK_MS:,}; "
            "split the request"
        )


def check_outputs(engine: Engine, variant: str, question: Question) -> None:
    width = len(engine.task.classes) * engine.task.multilabel + sum(
        engine.embedding_width(variant) if output == "embeddings" else len(engine.task.classes)
        for output in set(question.outputs)
    )
    if width * len(question.nodes) > MAX_VALUES:
        raise errors.RequestTooLarge(
            f"the outputs would hold over {MAX_VALUES:,} numbers; split the request"
        )
