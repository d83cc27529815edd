"""An even sample of the nodes that are asked for, at almost no cost to a request."""

import math
import random
import threading
from typing import NamedTuple

from hoplane_engine.live.update import GivenNodes, Pairs
from hoplane_engine.node_ids import NodeId
from hoplane_server.asking import Question

ROUND_NODES = 256

_MOST_HELD = 4 * ROUND_NODES
_NEW_NODE_WEIGHT, _NEW_EDGES_A_NODE = 4, 64


class Sample(NamedTuple):
    nodes: list[NodeId]
    variants: tuple[str, ...]
    new_nodes: GivenNodes
    new_edges: Pairs

    @property
    def weight(self) -> int:
        extra = _NEW_NODE_WEIGHT * len(self.new_nodes) + len(self.new_edges) // _NEW_EDGES_A_NODE
        return len(self.nodes) + extra


class Sampler:
    """It takes at most `share` of the nodes, and fewer if a round would be too large."""

    def __init__(self, share: float) -> None:
        self._largest_share = self._share = share
        self._rng, self._lock = random.Random(), threading.Lock()
        self._samples: list[Sample] = []
        self._held, self._to_skip = 0, self._gap()

    def offer(self, request: Question, variants: tuple[str, ...]) -> None:
        self._to_skip -= len(request.nodes)
        if self._to_skip >= 0:
            return
        nodes: list[NodeId] = []
        while self._to_skip < 0:
            nodes.append(request.nodes[int(self._to_skip)])
            self._to_skip += 1 + self._gap()
        with self._lock:
            self._samples.append(Sample(nodes, variants, request.new_nodes, request.new_edges))
            self._held += self._samples[-1].weight
            while self._held > _MOST_HELD and sum(len(s.nodes) for s in self._samples) > 1:
                self._halve()

    def drain(self) -> list[Sample]:
        with self._lock:
            while sum(len(sample.nodes) for sample in self._samples) > 2 * ROUND_NODES:
                self._halve()
            samples, self._samples, held, self._held = self._samples, [], self._held, 0
            if held < ROUND_NODES / 2:
                self._share = min(2 * self._share, self._largest_share)
        return samples

    def _halve(self) -> None:
        thinned = [
            sample._replace(nodes=[node for node in sample.nodes if self._rng.getrandbits(1)])
            for sample in self._samples
        ]
        self._samples = [sample for sample in thinned if sample.nodes]
        self._held, self._share = sum(s.weight for s in self._samples), self._share / 2

    def _gap(self) -> float:
        """Geometric, so that each node has the same chance whatever its place."""
        if self._share in (0, 1):
            return 0 if self._share else math.inf
        return self._rng.expovariate(-math.log1p(-self._share)) // 1
