"""A live graph's tables and edges, kept where the device reads them."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.backend import DeviceUse
from hoplane_engine.cuda.cache import share_budget
from hoplane_engine.cuda.heads import LARGEST_FANOUT, Heads
from hoplane_engine.cuda.lane import Lane
from hoplane_engine.cuda.passes import Replays, run_pass
from hoplane_engine.cuda.program import Program
from hoplane_engine.cuda.table import DeviceTable, stride_of
from hoplane_engine.executor import execute
from hoplane_engine.graph import NO_NODE
from hoplane_engine.live.graph import Effect, LiveGraph
from hoplane_engine.live.lock import SharedLock
from hoplane_engine.live.patch import Patch
from hoplane_engine.manifest import Variant
from hoplane_engine.plan import Aggregate, Sampling
from hoplane_engine.reuse.store import RowStore

if TYPE_CHECKING:
    from hoplane_engine.cuda.backend import CudaBackend

_SPLITTING_SECONDS = 60
_MOST_OF_FREE_MEMORY = 0.25  # for one adjacency; batches need the rest


class CudaPlacement:
    """Each table and adjacency is copied on its first use, with room for new nodes."""

    _replays: WeakKeyDictionary[Lane, Replays]

    def __init__(
        self, backend: "CudaBackend", graph: LiveGraph, variants: Sequence[Variant], budget: int
    ) -> None:
        self._backend, self._card, self._graph = backend, backend.card, graph
        self._variants, self._budget = variants, budget
        self._making, self._caches_in_use = threading.Lock(), SharedLock()
        # A variant may leave this set but never join it: the host's kept rows would go unwatched.
        self._sampled_here = {v.name for v in variants if backend.has_triton and _is_bounded(v)}
        self._too_many: dict[int, tuple[int, float]] = {}
        self._start_afresh()

    def warm(self) -> None:
        for variant in self._variants:
            try:
                self._place(variant)
            except torch.OutOfMemoryError:
                raise self._backend.out_of_memory("this much --device-cache") from None

    def run(
        self,
        variant: Variant,
        patch: Patch | None,
        stores: Sequence[RowStore],
        layers: Sequence[Program],
        n_id: Rows,
    ) -> Floats:
        return self._run(partial(self._attempt, variant, patch, stores, None, layers), layers, n_id)

    def follow(self, effect: Effect) -> None:
        """It never fails: what cannot follow is dropped, and is copied again on its next use."""
        if len(self._graph.nodes.keys) <= self._capacity:
            with suppress(Exception):
                for table in self._tables.values():
                    table.follow(effect.features)
                for name, heads in self._heads.items():
                    heads.follow(effect.touched[name].nodes)
                return
        used = set(self._tables)
        self._start_afresh()
        with suppress(Exception):
            for variant in self._variants:
                if variant.table in used:
                    self._place(variant)

    def inspect(self, variant: Variant, layers: Sequence[Program], n_id: Rows) -> DeviceUse:
        transfers: list[tuple[Any, Any]] = []
        attempt = partial(self._attempt, variant, None, (), transfers, layers)
        self._backend.take_shipped()
        peak = self._card.peak_bytes(partial(self._run, attempt, layers, n_id))
        return DeviceUse(
            transfer_ms=sum(start.elapsed_time(stop) for start, stop in transfers),
            shipped_bytes=self._backend.take_shipped(),
            memory_bytes=peak + sum(layer.resident_bytes for layer in layers),
        )

    def _run(
        self, attempt: Callable[[Rows], Floats], layers: Sequence[Program], n_id: Rows
    ) -> Floats:
        """In halves, if need be. A size that did not fit is not tried again for a while."""
        if not len(n_id):
            return np.empty((0, layers[-1].layer.output_width), np.float32)
        too_many, until = self._too_many.get(id(layers), (0, 0.0))
        if len(n_id) < too_many or len(n_id) == 1 or time.monotonic() > until:
            with suppress(torch.OutOfMemoryError):
                return attempt(n_id)
            self._replays = WeakKeyDictionary()
            self._card.trim()
            if len(n_id) == 1:
                with suppress(torch.OutOfMemoryError):
                    return attempt(n_id)
                self._too_many.pop(id(layers), None)  # the fault was this node's, not the size's
                raise self._backend.out_of_memory("one node's neighbourhood")
            self._too_many[id(layers)] = len(n_id), time.monotonic() + _SPLITTING_SECONDS
        return np.concatenate(
            [self._run(attempt, layers, half) for half in np.array_split(n_id, 2)]
        )

    @torch.inference_mode(False)  # or a caller's would forbid later changes to what is made here
    def _attempt(
        self,
        variant: Variant,
        patch: Patch | None,
        stores: Sequence[RowStore],
        transfers: list[tuple[Any, Any]] | None,
        layers: Sequence[Program],
        n_id: Rows,
    ) -> Floats:
        table, heads = self._place(variant)
        with self._caches_in_use, self._backend.taking_lane() as lane:
            lane.transfers = transfers
            if heads and not patch:
                rows = self._run_pass(lane, table, heads, stores, layers, n_id)
            else:
                wiring = self._graph.wirings[variant.adjacency]
                edges = patch.edges(wiring) if patch else wiring.incoming
                locate = partial(patch.locate, variant.table) if patch else None
                rows = execute(self._backend, layers, table, edges, n_id, locate, stores)
        if table.cache and table.cache.count_batch():
            with suppress(torch.OutOfMemoryError):
                table.cache.review(self._caches_in_use)
        return rows

    def _run_pass(
        self,
        lane: Lane,
        table: DeviceTable,
        heads: Heads,
        stores: Sequence[RowStore],
        layers: Sequence[Program],
        n_id: Rows,
    ) -> Floats:
        """No hidden row is kept, since bringing it to the host would cost more than it saves."""
        work = partial(run_pass, self._backend, layers, table, heads)
        if lane.transfers is None:
            if not (replays := self._replays.get(lane)):
                replays = self._replays[lane] = Replays(self._card)
            outcome = replays.run(id(layers), n_id, work)
        else:
            outcome = work(self._card.upload(n_id))
        watched = outcome.computed if stores else []
        rows, *computed = self._card.download(outcome.rows[: len(n_id)], *watched)
        for store, nodes in zip(stores, computed, strict=False):
            store.watch(nodes[nodes != NO_NODE])
        return rows

    def _start_afresh(self) -> None:
        graph, nodes = self._graph, len(self._graph.nodes.keys)
        self._capacity = nodes + nodes // 16 + 16
        sizes = {name: self._capacity * stride_of(graph, name) for name in graph.built.tables}
        self._shares = share_budget(sizes, self._budget)
        self._replays = WeakKeyDictionary()
        self._tables: dict[str, DeviceTable] = {}
        self._heads: dict[str, Heads] = {}

    @torch.inference_mode(False)
    def _place(self, variant: Variant) -> tuple[DeviceTable, Heads | None]:
        name, adjacency = variant.table, variant.adjacency
        with self._making:
            if name not in self._tables:
                share = self._shares[name]
                table = DeviceTable(self._card, self._graph, name, self._capacity, share)
                self._card.wait()
                self._tables[name] = table
            if variant.name in self._sampled_here and adjacency not in self._heads:
                self._place_heads(adjacency)
            is_here = variant.name in self._sampled_here
            return self._tables[name], self._heads[adjacency] if is_here else None

    def _place_heads(self, adjacency: str) -> None:
        readers = [v for v in self._variants if v.adjacency == adjacency]
        hops = [hop for v in readers if v.name in self._sampled_here for hop in _samplings(v)]
        fanout, loops = max(hop.fanout or 1 for hop in hops), any(hop.loops for hop in hops)
        self._card.trim()  # what torch keeps for later counts as taken
        if 4 * self._capacity * (fanout + 1) > _MOST_OF_FREE_MEMORY * self._card.free_bytes():
            self._sampled_here -= {variant.name for variant in readers}
            return
        edges = self._graph.wirings[adjacency].incoming
        heads = Heads(self._card, edges, self._capacity, fanout, loops)
        self._card.wait()
        self._heads[adjacency] = heads


def _samplings(variant: Variant) -> list[Sampling]:
    return [step.sampling for step in variant.plan.steps if isinstance(step, Aggregate)]


def _is_bounded(variant: Variant) -> bool:
    return all(s.fanout is not None and s.fanout <= LARGEST_FANOUT for s in _samplings(variant))
