"""A whole batch on the device, sampling included. The host waits only for its answer."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import OutOfMemoryError, Tensor

from hoplane_engine.arrays import Rows
from hoplane_engine.backend import Block
from hoplane_engine.cuda.card import Card
from hoplane_engine.cuda.heads import Heads
from hoplane_engine.cuda.program import Program
from hoplane_engine.cuda.table import DeviceTable
from hoplane_engine.executor import execute
from hoplane_engine.graph import NO_NODE
from hoplane_engine.plan import Sampling

if TYPE_CHECKING:
    from hoplane_engine.cuda.backend import CudaBackend

LARGEST_REPLAYED = 1_024


class Outcome(NamedTuple):
    rows: Tensor
    computed: list[Tensor]
    """For each earlier layer, the nodes whose rows it computed, and NO_NODE."""


def run_pass(
    backend: "CudaBackend", layers: Sequence[Program], table: DeviceTable, heads: Any, n_id: Any
) -> Outcome:
    primitives: Any = _OnDevice(backend)
    rows: Any = execute(primitives, layers, table, heads, n_id)
    return Outcome(rows, primitives.frontiers[::-1])


class _OnDevice:
    """The primitives of `Backend` that the executor uses without reuse."""

    def __init__(self, backend: "CudaBackend") -> None:
        self.apply, self._ops = backend.apply, backend.triton
        self.frontiers: list[Tensor] = []

    def sample(self, heads: Heads, nodes: Tensor, sampling: Sampling) -> Block:
        return self._ops.sample(heads.sources, heads.degrees, nodes, sampling)

    def compact(self, block: Block, num_nodes: int, _kept: None) -> tuple[Block, Tensor]:
        block, frontier = self._ops.compact(block, num_nodes)
        self.frontiers.append(frontier)
        return block, frontier

    def fetch(self, _layer: Program, rows: Tensor) -> Tensor:
        return rows


class _Recording(NamedTuple):
    n_id: Tensor
    replay: Callable[[], None]
    outcome: Outcome


class Replays:
    """One lane's CUDA graphs. They share their memory, so an outcome lasts until the next run."""

    def __init__(self, card: Card) -> None:
        self._card, self._pool = card, card.new_pool()
        self._recordings: dict[tuple[int, int], _Recording | None] = {}
        self._has_failed = False

    def run(self, plan: int, n_id: Rows, work: Callable[[Tensor], Outcome]) -> Outcome:
        """`work` must be the same for one `plan`. The outcome may have rows past `n_id`'s."""
        if len(n_id) > LARGEST_REPLAYED or self._has_failed:
            return work(self._card.upload(n_id))
        padded = np.full(1 << (len(n_id) - 1).bit_length(), NO_NODE, np.int32)
        padded[: len(n_id)] = n_id
        key, nodes = (plan, len(padded)), self._card.upload(padded)
        if key not in self._recordings:  # a first run compiles and loads, which no capture may
            outcome = work(nodes)
            self._recordings[key] = None
            return outcome
        if recording := self._recordings[key]:
            recording.n_id.copy_(nodes)
        else:
            try:
                recording = _Recording(nodes, *self._card.capture(lambda: work(nodes), self._pool))
            except RuntimeError as error:
                self._has_failed = True  # its pool may be unusable now
                if isinstance(error, OutOfMemoryError):
                    raise
                logging.getLogger("hoplane").warning("Going on without CUDA graphs: %s", error)
                return work(nodes)
            self._recordings[key] = recording
        recording.replay()
        return recording.outcome
