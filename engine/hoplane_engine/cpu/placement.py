"""The CPU reads a live graph where it is."""

from collections.abc import Sequence
from functools import partial

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.backend import Backend, LoadedLayer
from hoplane_engine.executor import execute
from hoplane_engine.live.graph import Effect, LiveGraph
from hoplane_engine.live.patch import Patch
from hoplane_engine.manifest import Variant
from hoplane_engine.mapping import touch
from hoplane_engine.reuse.store import RowStore


class HostPlacement:
    def __init__(self, backend: Backend, graph: LiveGraph) -> None:
        self._backend, self._graph = backend, graph

    def warm(self) -> None:
        for table in self._graph.built.tables.values():
            touch(table)

    def run(
        self,
        variant: Variant,
        patch: Patch | None,
        stores: Sequence[RowStore],
        layers: Sequence[LoadedLayer],
        n_id: Rows,
    ) -> Floats:
        graph, table = self._graph, variant.table
        wiring, locate = graph.wirings[variant.adjacency], None
        edges = patch.edges(wiring) if patch else wiring.incoming
        if patch or graph.features.is_written:
            locate = partial((patch or graph.features).locate, table)
        return execute(
            self._backend, layers, graph.built.tables[table], edges, n_id, locate, stores
        )

    def follow(self, effect: Effect) -> None:
        pass

    def inspect(self, variant: Variant, layers: Sequence[LoadedLayer], n_id: Rows) -> None:
        return None
