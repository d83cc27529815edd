"""The primitives that a device supplies to the executor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from hoplane_engine.arrays import Array, Bytes, Floats, Rows
from hoplane_engine.layers import Layer
from hoplane_engine.manifest import Variant
from hoplane_engine.plan import Arithmetic, Sampling

if TYPE_CHECKING:
    from hoplane_engine.graph import Edges
    from hoplane_engine.live.graph import Effect, LiveGraph
    from hoplane_engine.live.patch import Patch
    from hoplane_engine.reuse.store import RowStore


class Block(NamedTuple):
    """One hop's edges: output i joins input own[i] with sources[offsets[i]:offsets[i + 1]]."""

    own: Any
    offsets: Any
    sources: Any
    weights: Any = None
    """One for each source, where the sampling has loops."""

    def first(self, outputs: int) -> Block:
        edges = self.offsets[outputs]
        weights = None if self.weights is None else self.weights[:edges]
        return Block(self.own[:outputs], self.offsets[: outputs + 1], self.sources[:edges], weights)


class LoadedLayer(Protocol):
    @property
    def sampling(self) -> Sampling: ...


class DeviceUse(NamedTuple):
    """What one batch costs a device that has memory of its own."""

    transfer_ms: float
    shipped_bytes: int
    memory_bytes: int
    """The variant's weights, and the batch's peak."""


class Placement(Protocol):
    """A live graph, kept where one back end reads it."""

    def warm(self) -> None:
        """Do now what the first batches would otherwise wait for."""

    def run(
        self, variant: Variant, patch: Patch | None, stores: Sequence[RowStore],
        layers: Sequence[Any], n_id: Rows,
    ) -> Floats:  # fmt: skip
        """`execute`, on the variant's table and adjacency as they are now."""

    def follow(self, effect: Effect) -> None:
        """Take an update over. No batch runs meanwhile."""

    def inspect(self, variant: Variant, layers: Sequence[Any], n_id: Rows) -> DeviceUse | None: ...


class Backend(Protocol):
    """Arrays that pass between these calls are the back end's own, and may live on its device."""

    device: str
    """As torch names it."""
    lanes: int
    """How many batches at once make the best use of it."""

    @property
    def hardware(self) -> str:
        """Names all that decides latency: figures measured under another name do not hold."""

    def load(
        self, layers: Sequence[Layer], table: Array, arithmetic: Arithmetic
    ) -> Sequence[LoadedLayer]:
        """Make the weights resident. The layers will read a prefix of `table`'s rows."""

    def place(self, graph: LiveGraph, variants: Sequence[Variant]) -> Placement: ...

    def take_shipped(self) -> int:
        """The bytes of rows that this thread's batches have sent to the device since it asked."""

    def sample(self, edges: Edges, nodes: Rows, sampling: Sampling) -> Block:
        """The sources of each node, as rows of the graph."""

    def compact(self, block: Block, num_nodes: int, kept: Rows | None = None) -> tuple[Block, Rows]:
        """The block over its distinct inputs alone, and those inputs. Consumes `block`.

        The inputs are in order of first appearance, `own` first. A node whose entry in `kept` is
        negative is no input: that entry stands for it in the block.
        """

    def apply(self, layer: Any, inputs: Any, block: Block, others: Array | None = None) -> Any:
        """One row for each output of the block. `inputs` is a table or an earlier result.

        A negative number r in the block stands for others[~r], a row on the host.
        """

    def spill(self, layer: Any, rows: Any) -> Bytes:
        """A hidden result as bytes on the host, as `apply` takes them. It may be a view."""

    def fetch(self, layer: Any, rows: Any) -> Floats:
        """A copy, on the host, of the last layer's result."""
