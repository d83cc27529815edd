"""The bundle's graph with every change laid over it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hoplane_engine import layout
from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.bundle import Bundle, damage_in
from hoplane_engine.edge_rule import distances
from hoplane_engine.errors import StateError
from hoplane_engine.live.adjacency import LiveAdjacency, Touched
from hoplane_engine.live.changes import Changes
from hoplane_engine.live.features import LiveFeatures
from hoplane_engine.live.nodes import LiveNodes
from hoplane_engine.node_ids import MISSING, open_ids


@dataclass(frozen=True)
class Wiring:
    """One adjacency, by target and by source. In an undirected graph the two are one."""

    incoming: LiveAdjacency
    outgoing: LiveAdjacency
    predictions: Floats | None = None
    cutoff: float = 0.0

    def admits(self, sources: Rows, targets: Rows) -> Array:
        """A PSGNN variant takes an edge between the build's nodes if its own rule would have."""
        if self.predictions is None:
            return np.ones(len(sources), bool)
        admitted: Array = np.maximum(sources, targets) < len(self.predictions)
        admitted[admitted] = (
            distances(self.predictions, sources[admitted], targets[admitted]) <= self.cutoff
        )
        return admitted

    def change(self, sources: Rows, targets: Rows, present: Array, keys: Array) -> Touched:
        if self.predictions is not None:
            applies = ~present | self.admits(sources, targets)
            sources, targets, present = sources[applies], targets[applies], present[applies]
        if self.outgoing is self.incoming:
            both = np.concatenate([sources, targets]), np.concatenate([targets, sources])
            return self.incoming.change(*both, np.tile(present, 2), keys)
        self.outgoing.change(targets, sources, present, keys)
        return self.incoming.change(sources, targets, present, keys)

    def isolate(self, nodes: Rows, keys: Array) -> Touched:
        (into, sources), (out_of, targets) = (
            a.first(nodes, None) for a in (self.incoming, self.outgoing)
        )
        sources = np.concatenate([sources, np.repeat(nodes, np.diff(out_of))])
        targets = np.concatenate([np.repeat(nodes, np.diff(into)), targets])
        return self.change(sources, targets, np.zeros(len(sources), bool), keys)


class Effect(NamedTuple):
    features: Rows
    """The nodes that were written or removed."""
    touched: dict[str, Touched]


class LiveGraph:
    def __init__(self, bundle: Bundle) -> None:
        manifest, arrays = bundle.manifest, bundle.files.arrays
        self.built = bundle.graph()
        self.version, self.directed = self.built.version, manifest.directed
        with damage_in(bundle.path, "the graph"):
            keys, count = arrays[layout.NODE_KEYS], manifest.num_nodes
            if keys.shape != (count,) or keys.dtype != np.uint64:
                raise ValueError("the keys do not match the nodes")
            self.nodes = LiveNodes(open_ids(arrays, count), keys)
            self.features = LiveFeatures(bundle, self.built)
            rules = {v.adjacency: v.sparsity for v in manifest.variants if v.sparsity}
            self.wirings: dict[str, Wiring] = {}
            for name, adjacency in self.built.adjacencies.items():
                incoming = outgoing = LiveAdjacency(adjacency)
                if self.directed:
                    outgoing = LiveAdjacency(bundle.adjacency(layout.reverse(name)))
                rule = rules.get(name)
                predictions = arrays[rule.predictions] if rule else None
                if (
                    outgoing.num_nodes != count
                    or len(keys if predictions is None else predictions) != count
                ):
                    raise ValueError(f"the adjacency {name} does not match the nodes")
                self.wirings[name] = Wiring(
                    incoming, outgoing, predictions, rule.cutoff if rule else 0
                )

    @property
    def edges(self) -> LiveAdjacency:
        return self.wirings[layout.FULL].incoming

    def apply(self, changes: Changes) -> Effect:
        """Nothing may read the graph meanwhile. If the changes do not fit it, none is made."""
        ids, nodes = changes.ids, self.nodes
        rows = nodes.find(ids)
        removed = changes.removed[rows[changes.removed] != MISSING]
        gone, rows[removed] = rows[removed], MISSING
        will_exist = rows != MISSING
        will_exist[changes.written] = True
        are_known = will_exist[changes.ends]
        if not (are_known | ~changes.present).all():
            node = ids[changes.ends[~are_known & changes.present][0]]
            raise StateError(f"an update joined the node {node!r}, which this bundle does not have")

        cleared = {}
        if len(gone):
            cleared = {
                name: wiring.isolate(gone, nodes.keys) for name, wiring in self.wirings.items()
            }
            self.features.forget(gone)
            nodes.remove([ids[index] for index in removed.tolist()], gone)
        new = changes.written[rows[changes.written] == MISSING]
        rows[new] = nodes.add([ids[index] for index in new.tolist()])
        self.features.write(rows[changes.written], changes.numbers, changes.texts, len(nodes.keys))

        applies, touched = are_known.all(axis=0), {}
        sources, targets = rows[changes.ends.compress(applies, axis=1)]
        for name, wiring in self.wirings.items():
            touched[name] = wiring.change(sources, targets, changes.present[applies], nodes.keys)
            if cleared:
                touched[name] = Touched(
                    *map(np.concatenate, zip(touched[name], cleared[name], strict=True))
                )
        self.version = changes.version
        return Effect(np.concatenate([gone, rows[changes.written]]), touched)
