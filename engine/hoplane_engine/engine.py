"""A bundle, loaded and ready to answer."""

import os
import reprlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from hoplane_engine import layout
from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.backend import Backend, DeviceUse, LoadedLayer
from hoplane_engine.bundle import Bundle, damage_in
from hoplane_engine.devices import open_backend
from hoplane_engine.errors import BundleError, UnknownVariantError, UnseenNodeError
from hoplane_engine.layers import group_layers
from hoplane_engine.live.changes import Changes
from hoplane_engine.live.graph import LiveGraph
from hoplane_engine.live.lock import SharedLock
from hoplane_engine.live.patch import Patch
from hoplane_engine.live.update import Counts, GivenNodes, Pairs, Update, check_update
from hoplane_engine.manifest import Variant
from hoplane_engine.node_ids import Nodes
from hoplane_engine.plan import logits_agree
from hoplane_engine.prediction import Prediction
from hoplane_engine.reuse.budget import DEFAULT_MEGABYTES, Budget
from hoplane_engine.reuse.memo import Memo
from hoplane_engine.sweep import sweep


class NotKeptError(Exception):
    """An answer would have had to be computed."""


def _refuse(*_: object) -> Floats:
    raise NotKeptError


@dataclass(frozen=True, slots=True)
class _Resident:
    variant: Variant
    to_logits: Sequence[LoadedLayer]
    to_embeddings: Sequence[LoadedLayer]
    embedding_width: int
    memo: Memo | None


class Engine:
    """Holds every variant of a bundle. Several threads may call it at once."""

    def __init__(self, bundle: Bundle, backend: Backend, budget: Budget | None = None) -> None:
        """Rows are reused within `budget`, if there is one."""
        self.bundle = bundle
        self.backend = backend
        self.task = bundle.manifest.task
        self.graph = LiveGraph(bundle)
        self.reading = SharedLock()
        """While it is held, the graph stays at one version."""
        self._updating = threading.Lock()
        self._residents = {v.name: self._load(v, budget) for v in bundle.manifest.variants}
        self._placement = backend.place(self.graph, bundle.manifest.variants)

    @classmethod
    def open(
        cls,
        bundle: str | os.PathLike[str],
        *,
        device: str | None = None,
        device_cache_megabytes: float = 0,
        threads: int | None = None,
        reuse_megabytes: float = DEFAULT_MEGABYTES,
    ) -> Self:
        """Load a bundle onto a GPU or `threads` cores (default: all), checked and warm."""
        budget = Budget(reuse_megabytes) if reuse_megabytes else None
        backend = open_backend(device, threads, device_cache_megabytes)
        return cls(Bundle.open(bundle), backend, budget).warmed()

    @property
    def variants(self) -> list[str]:
        return list(self._residents)

    def warmed(self) -> Self:
        self._placement.warm()
        for name in self._residents:
            self.check(name)
        return self

    def check(self, variant: str, scratch: Path | None = None) -> None:
        """Before any update: refuse to go on unless `variant` gives the answers of the build.

        With `scratch`, it is `sweep_rows` that must give them.
        """
        arrays, arithmetic = self.bundle.files.arrays, self._resident(variant).variant.arithmetic
        with damage_in(self.bundle.path, f"the reference answers of {variant}"):
            n_id = arrays[layout.PROBE_NODES].astype(np.int32)
            if not 0 <= n_id.min() <= n_id.max() < self.graph.built.num_nodes:
                raise ValueError("they name a node outside the graph")
            expected = arrays[layout.probe_logits(variant)]
            if scratch:
                runs = [np.concatenate([p.logits for p in self.sweep_rows(n_id, variant, scratch)])]
            else:  # a GPU runs a batch, records the next, and replays the third
                steps = (1,) if self.backend.device == "cpu" else (1, -1, 1)
                runs = [
                    self.predict_rows(n_id[::s].copy(), variant, reuse=False).logits[::s]
                    for s in steps
                ]
            agree = all(logits_agree(logits, expected, arithmetic) for logits in runs)
        if not agree:
            raise BundleError(
                f"{variant} does not reproduce the reference answers of {self.bundle.path} "
                f"on {self.backend.hardware}"
            )

    def predict(
        self,
        nodes: Nodes,
        variant: str,
        *,
        embeddings: bool = False,
        new_nodes: GivenNodes = (),
        new_edges: Pairs = (),
    ) -> Prediction:
        """`new_nodes` and `new_edges` exist for this call alone."""
        with self.reading:
            n_id, patch = self.find(nodes, new_nodes, new_edges)
            return self.predict_rows(n_id, variant, embeddings=embeddings, patch=patch)

    def find(
        self, nodes: Nodes, new_nodes: GivenNodes, new_edges: Pairs
    ) -> tuple[Rows, Patch | None]:
        """The arguments of `predict_rows`. They hold only as long as `reading` is held."""
        if not (len(new_nodes) or len(new_edges)):
            return self.graph.nodes.rows(nodes), None
        patch = Patch(self.graph, nodes, new_nodes, new_edges)
        return patch.n_id, patch

    def predict_rows(
        self,
        n_id: Rows,
        variant: str,
        *,
        embeddings: bool = False,
        patch: Patch | None = None,
        reuse: bool = True,
        kept_only: bool = False,
    ) -> Prediction:
        """`predict` for rows of the graph, unchecked. Hold `reading` if updates may come.

        With `kept_only`, it raises NotKeptError rather than compute anything.
        """
        resident, graph = self._resident(variant), self.graph
        if resident.variant.sparsity and not graph.nodes.are_built(n_id):
            raise UnseenNodeError(f"{variant} answers only for nodes that its build saw")
        memo = resident.memo if reuse and not patch else None
        stores = memo.acquire(len(graph.nodes.keys)) if memo else ()
        run = (
            _refuse if kept_only else partial(self._placement.run, resident.variant, patch, stores)
        )
        try:
            if memo and stores:
                logits, reused, fresh = memo.answer(n_id, partial(run, resident.to_logits))
            else:
                logits, reused, fresh = run(resident.to_logits, n_id), 0, 1.0
            hidden = run(resident.to_embeddings, n_id) if embeddings else None
        finally:
            if memo and stores:
                memo.release()
        calibration = resident.variant.calibration
        return Prediction(
            logits, self.task, calibration, variant, graph.version, hidden, reused, fresh
        )

    def count_missing(self, n_id: Rows, variant: str) -> int:
        """About how many of these answers are not kept."""
        memo = self._residents[variant].memo
        return memo.count_missing(n_id) if memo else len(n_id)

    def embedding_width(self, variant: str) -> int:
        return self._residents[variant].embedding_width

    def inspect(self, n_id: Rows, variant: str) -> DeviceUse | None:
        """Run one batch, and say what it cost the device. None on a CPU."""
        resident = self._resident(variant)
        return self._placement.inspect(resident.variant, resident.to_logits, n_id)

    def sweep_rows(self, n_id: Rows, variant: str, scratch: Path) -> Iterator[Prediction]:
        """`predict_rows` for much of the graph as built, in chunks and in bounded memory."""
        resident, graph = self._resident(variant), self.graph.built
        table = graph.tables[resident.variant.table]
        adjacency = graph.adjacencies[resident.variant.adjacency]
        for logits in sweep(self.backend, resident.to_logits, table, adjacency, n_id, scratch):
            yield Prediction(
                logits, self.task, resident.variant.calibration, variant, graph.version
            )

    def update(
        self,
        *,
        upsert_nodes: GivenNodes = (),
        add_edges: Pairs = (),
        remove_edges: Pairs = (),
        remove_nodes: Nodes = (),
    ) -> Counts:
        """Change this engine's graph, all or nothing. Only a server makes updates durable."""
        with self._updating:
            update = Update(upsert_nodes, add_edges, remove_edges, remove_nodes)
            changes, counts = check_update(self.graph, update)
            self.apply(changes)
        return counts

    def apply(self, changes: Changes) -> None:
        graph = self.graph
        with self.reading.exclusive():
            features, touched = effect = graph.apply(changes)
            for resident in self._residents.values():
                if resident.memo:
                    name, rows = resident.variant.adjacency, len(graph.nodes.keys)
                    resident.memo.invalidate(features, touched[name], graph.wirings[name], rows)
            self._placement.follow(effect)

    def _resident(self, name: str) -> _Resident:
        if name not in self._residents:
            raise UnknownVariantError(
                f"there is no variant {reprlib.repr(name)}; choose from {', '.join(self.variants)}"
            )
        return self._residents[name]

    def _load(self, variant: Variant, budget: Budget | None) -> _Resident:
        plan, table = variant.plan, self.graph.built.tables[variant.table]
        with damage_in(self.bundle.path, f"the variant {variant.name}"):
            weights, classes = self.bundle.files.weights[variant.weights], len(self.task.classes)
            whole = group_layers(plan.steps, weights, variant.columns)
            if whole[-1].output_width != classes:
                raise ValueError("it does not give one logit for each class")
            body = group_layers(plan.steps[: plan.embedding_steps], weights, variant.columns)
            return _Resident(
                variant,
                to_logits=self.backend.load(whole, table, variant.arithmetic),
                to_embeddings=self.backend.load(body, table, variant.arithmetic),
                embedding_width=body[-1].output_width,
                memo=Memo([layer.aggregate for layer in whole], classes, budget)
                if budget
                else None,
            )
