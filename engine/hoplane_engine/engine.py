"""A bundle, loaded and ready to answer."""

import os
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hoplane_engine import layout
from hoplane_engine.arrays import Rows
from hoplane_engine.backend import Backend, LoadedLayer
from hoplane_engine.bundle import Bundle, damage_in
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.errors import BundleError, UnknownVariantError
from hoplane_engine.executor import execute
from hoplane_engine.layers import group_layers
from hoplane_engine.manifest import Variant
from hoplane_engine.mapping import touch
from hoplane_engine.node_ids import Nodes, RowIds, open_ids
from hoplane_engine.plan import logits_agree
from hoplane_engine.prediction import Prediction
from hoplane_engine.sweep import sweep


@dataclass(frozen=True, slots=True)
class _Resident:
    variant: Variant
    to_logits: Sequence[LoadedLayer]
    to_embeddings: Sequence[LoadedLayer]


class Engine:
    """Holds every variant of a bundle. Several threads may call it at once."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.bundle = bundle
        self.backend = backend
        self.task = bundle.manifest.task
        self.graph = bundle.graph()
        with damage_in(bundle.path, "the node ids"):
            self.ids = open_ids(bundle.files.arrays, self.graph.num_nodes)
        self._residents = {
            variant.name: self._load(variant) for variant in bundle.manifest.variants
        }

    @classmethod
    def open(cls, bundle: str | os.PathLike[str], *, threads: int | None = None) -> Self:
        """Load a bundle onto `threads` cores (default: all), then check and warm each variant."""
        return cls(Bundle.open(bundle), CpuBackend(threads)).warmed()

    @property
    def variants(self) -> list[str]:
        return list(self._residents)

    def warmed(self) -> Self:
        for table in self.graph.tables.values():
            touch(table)
        for name in self._residents:
            self.check(name)
        return self

    def check(self, variant: str) -> None:
        """Refuse to go on unless `variant` reproduces the answers that the build stored."""
        arrays, arithmetic = self.bundle.files.arrays, self._resident(variant).variant.arithmetic
        with damage_in(self.bundle.path, f"the reference answers of {variant}"):
            n_id = RowIds(self.graph.num_nodes).rows(arrays[layout.PROBE_NODES])
            logits = self.predict_rows(n_id, variant).logits
            agree = logits_agree(logits, arrays[layout.probe_logits(variant)], arithmetic)
        if not agree:
            raise BundleError(
                f"{variant} does not reproduce the reference answers of {self.bundle.path} "
                f"on {self.backend.hardware}"
            )

    def predict(self, nodes: Nodes, variant: str, *, embeddings: bool = False) -> Prediction:
        return self.predict_rows(self.ids.rows(nodes), variant, embeddings=embeddings)

    def predict_rows(self, n_id: Rows, variant: str, *, embeddings: bool = False) -> Prediction:
        """`predict` for rows that came from `ids.rows`. They are not checked again."""
        resident, graph = self._resident(variant), self.graph
        table = graph.tables[resident.variant.table]
        adjacency = graph.adjacencies[resident.variant.adjacency]
        logits = execute(self.backend, resident.to_logits, table, adjacency, n_id)
        hidden = None
        if embeddings:
            hidden = execute(self.backend, resident.to_embeddings, table, adjacency, n_id)
        calibration = resident.variant.calibration
        return Prediction(logits, self.task, calibration, variant, graph.version, hidden)

    def sweep_rows(self, n_id: Rows, variant: str, scratch: Path) -> Iterator[Prediction]:
        """`predict_rows` for much of the graph, in consecutive chunks and bounded memory."""
        resident, graph = self._resident(variant), self.graph
        table = graph.tables[resident.variant.table]
        adjacency = graph.adjacencies[resident.variant.adjacency]
        for logits in sweep(self.backend, resident.to_logits, table, adjacency, n_id, scratch):
            yield Prediction(
                logits, self.task, resident.variant.calibration, variant, graph.version
            )

    def _resident(self, name: str) -> _Resident:
        if name not in self._residents:
            raise UnknownVariantError(
                f"there is no variant {reprlib.repr(name)}; choose from {', '.join(self.variants)}"
            )
        return self._residents[name]

    def _load(self, variant: Variant) -> _Resident:
        plan, table = variant.plan, self.graph.tables[variant.table]
        with damage_in(self.bundle.path, f"the variant {variant.name}"):
            weights = self.bundle.files.weights[variant.weights]
            whole = group_layers(plan.steps, weights, variant.columns)
            if whole[-1].output_width != len(self.task.classes):
                raise ValueError("it does not give one logit for each class")
            body = group_layers(plan.steps[: plan.embedding_steps], weights, variant.columns)
            return _Resident(
                variant,
                to_logits=self.backend.load(whole, table, variant.arithmetic),
                to_embeddings=self.backend.load(body, table, variant.arithmetic),
            )
