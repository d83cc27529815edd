"""Latency curves: measuring them through the engine, and keeping them beside the bundle."""

import statistics
import time
import uuid
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from hoplane_engine import layout
from hoplane_engine.backend import DeviceUse
from hoplane_engine.bundle import Bundle, damage_in
from hoplane_engine.plan import Record
from hoplane_engine.progress import SILENT, Progress

if TYPE_CHECKING:
    from hoplane_engine.engine import Engine

BATCH_SIZES = (1, 8, 32, 128, 1024)

_INSPECTED_SIZES = BATCH_SIZES[-2:]  # a smaller transfer is over before its launch is
_ROUNDS = 7
_TURN_SECONDS = 0.008
_TURN_CALLS = 40
_ENOUGH_SECONDS = 0.4  # a deep model's single call takes many turns' time


class Latency(Record):
    """Median milliseconds a call, by variant and batch size."""

    bundle_id: str
    hardware: str
    ms: dict[str, Annotated[dict[PositiveInt, PositiveFloat], Field(min_length=1)]]
    device_use: dict[str, dict[PositiveInt, DeviceUse]] = Field(default_factory=dict)

    @classmethod
    def read(cls, bundle: Bundle) -> Self | None:
        """The stored figures, or None where they are absent or belong to another bundle."""
        path = bundle.path / layout.LATENCY
        if not path.exists():
            return None
        with damage_in(bundle.path, f"{layout.LATENCY}, which `hoplane profile` writes anew"):
            latency = cls.model_validate_json(path.read_bytes())
        names = {variant.name for variant in bundle.manifest.variants}
        fits = latency.bundle_id == bundle.manifest.bundle_id and latency.ms.keys() == names
        return latency if fits else None

    def write(self, bundle: Bundle) -> None:
        partial = bundle.path / f".latency-{uuid.uuid4().hex[:8]}"
        try:
            partial.write_text(self.model_dump_json(indent=1), encoding="utf-8")
            partial.replace(bundle.path / layout.LATENCY)
        finally:
            partial.unlink(missing_ok=True)


def latency_here(engine: "Engine", progress: Progress = SILENT) -> Latency:
    """The bundle's own figures if they are from this hardware, or else new ones."""
    stored, hardware = Latency.read(engine.bundle), engine.backend.hardware
    if stored and stored.hardware == hardware:
        return stored
    progress.say(f"{engine.bundle.path.name} was not timed on {hardware}; measuring it now")
    return measure(engine, progress)


def measure(engine: "Engine", progress: Progress = SILENT) -> Latency:
    """Time whole calls, sampling included and without reuse, on fresh random nodes.

    The variants take short turns, so that a busy moment on the machine slows them all alike.
    """
    rng = np.random.default_rng(0)
    seconds: dict[tuple[str, int], list[float]] = defaultdict(list)
    with progress.task("Measuring latency", _ROUNDS * len(BATCH_SIZES)) as advance:
        for size in BATCH_SIZES * _ROUNDS:
            for variant in engine.variants:
                if (
                    sum(seconds[variant, size]) > _ENOUGH_SECONDS
                    and len(seconds[variant, size]) > 2
                ):
                    continue
                batches = rng.integers(engine.graph.built.num_nodes, size=(_TURN_CALLS, size))
                if engine.backend.device != "cpu" and not seconds[variant, size]:
                    for n_id in batches[-2:].astype(np.int32):  # one compiles, one is recorded
                        engine.predict_rows(n_id, variant, reuse=False)
                turn_ends = time.perf_counter() + _TURN_SECONDS
                for n_id in batches.astype(np.int32):
                    start = time.perf_counter()
                    engine.predict_rows(n_id, variant, reuse=False)
                    stop = time.perf_counter()
                    seconds[variant, size].append(stop - start)
                    if stop > turn_ends:
                        break
            advance(1)
    ms = {
        name: {size: round(1e3 * statistics.median(seconds[name, size]), 5) for size in BATCH_SIZES}
        for name in engine.variants
    }
    return Latency(
        bundle_id=engine.bundle.manifest.bundle_id,
        hardware=engine.backend.hardware,
        ms=ms,
        device_use={name: use for name in engine.variants if (use := _inspect(engine, name, rng))},
    )


def _inspect(engine: "Engine", variant: str, rng: np.random.Generator) -> dict[int, DeviceUse]:
    """For each size, the batch with the median transfer time."""
    found = {}
    for size in _INSPECTED_SIZES:
        batches = rng.integers(engine.graph.built.num_nodes, size=(_ROUNDS, size), dtype=np.int32)
        if uses := sorted(filter(None, (engine.inspect(n_id, variant) for n_id in batches))):
            found[size] = uses[len(uses) // 2]
    return found
