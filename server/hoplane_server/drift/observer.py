"""Runs variants on some nodes, and notes what each answers."""

from collections.abc import Sequence

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.engine import Engine
from hoplane_engine.live.update import GivenNodes, Pairs
from hoplane_engine.node_ids import MISSING, NodeId, canonical, digests
from hoplane_profiler.metrics import uses_labels_alone
from hoplane_profiler.observed import Observed
from hoplane_server.metrics import ModelMetrics


class Observer:
    def __init__(
        self, engine: Engine, metrics: ModelMetrics, nodes: Sequence[NodeId], y: Array | None = None
    ) -> None:
        self._engine, self._metrics, self._ids = engine, metrics, canonical(nodes)
        task, shape = engine.task, (len(nodes), len(engine.variants))
        by_class = (*shape, len(task.classes))
        ranks = y is not None and not uses_labels_alone(task)
        self.observed = Observed(
            keys=digests(self._ids)[0].copy(),
            ran=np.zeros(shape, bool),
            decisions=np.zeros(by_class, bool) if task.multilabel else np.zeros(shape, np.int32),
            y=y,
            probabilities=np.zeros(by_class, np.float32) if ranks else None,
        )

    def run(
        self, variant: str, places: Array, new_nodes: GivenNodes = (), new_edges: Pairs = ()
    ) -> None:
        """Hold the engine's `reading`. Nodes that the variant cannot answer for are left out."""
        engine, observed, index = self._engine, self.observed, self._engine.variants.index(variant)
        ids, nodes, patch = [self._ids[place] for place in places], engine.graph.nodes, None
        if new_nodes or new_edges:
            n_id, patch = engine.find(ids, new_nodes, new_edges)
        else:
            n_id = nodes.find(ids)
        is_sparse = engine.bundle.manifest.variants[index].sparsity
        answers = (n_id != MISSING) & (n_id < nodes.built_count if is_sparse else True)
        # Without reuse, so that it neither takes the kept rows from requests nor displaces them.
        prediction = engine.predict_rows(n_id[answers], variant, patch=patch, reuse=False)
        self._metrics.shipped(variant, engine.backend.take_shipped())
        cells = places[answers], index
        observed.ran[cells] = True
        observed.decisions[cells] = prediction.decisions
        if observed.probabilities is not None:
            observed.probabilities[cells] = prediction.probabilities
