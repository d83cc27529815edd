"""The primitives that a device supplies to the executor."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from hoplane_engine.arrays import Array, Bytes, Floats, Rows
from hoplane_engine.graph import Edges
from hoplane_engine.layers import Layer
from hoplane_engine.plan import Arithmetic, Sampling


class Block(NamedTuple):
    """One hop's edges: output i joins input own[i] with sources[offsets[i]:offsets[i + 1]]."""

    own: Any
    offsets: Any
    sources: Any
    weights: Any = None
    """One for each source, where the sampling has loops."""

    def first(self, outputs: int) -> "Block":
        edges = self.offsets[outputs]
        weights = None if self.weights is None else self.weights[:edges]
        return Block(self.own[:outputs], self.offsets[: outputs + 1], self.sources[:edges], weights)


class LoadedLayer(Protocol):
    @property
    def sampling(self) -> Sampling: ...


class Backend(Protocol):
    """Arrays that pass between these calls are the back end's own, and may live on its device."""

    @property
    def hardware(self) -> str:
        """Names all that decides latency: figures measured under another name do not hold."""

    def load(
        self, layers: Sequence[Layer], table: Array, arithmetic: Arithmetic
    ) -> Sequence[LoadedLayer]:
        """Make the weights resident. The layers will read a prefix of `table`'s rows."""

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
