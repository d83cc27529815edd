"""After any sequence of updates, every way of reaching an answer gives the same one, to the bit."""

from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from hoplane_engine import Engine
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.edge_rule import distances
from hoplane_engine.executor import execute
from hoplane_engine.hash_order import build_adjacency
from hoplane_engine.layers import group_layers
from hoplane_engine.live.update import Update
from hoplane_engine.node_ids import digests
from hoplane_engine.reuse.budget import Budget
from hoplane_server.state.replica import Replica
from hoplane_server.state.snapshot import take_snapshot
from hoplane_server.state.store import Store
from hoplane_variants.architectures import ARCHITECTURES
from tests.support import build, small_graph

NODES, COLUMNS = 60, 8
IDS = [*range(NODES + 3), "a", "b", "007", -1]
BACKEND = CpuBackend(threads=2)


class PlainGraph:
    """The same updates, on dicts and sets."""

    def __init__(self, bundle, x):
        self.bundle, self.directed = bundle, bundle.manifest.directed
        self.x, self.built = dict(enumerate(x)), set(range(NODES))
        self.rules = {v.adjacency: v.sparsity for v in bundle.manifest.variants}
        self.edges = {
            name: set(map(tuple, bundle.adjacency(name).edge_index.T.tolist()))
            for name in self.rules
        }

    def apply(self, update):
        self.x |= {node["id"]: np.array(node["features"]) for node in update.upsert_nodes}
        gone = set(update.remove_nodes)
        for name, edges in self.edges.items():
            edges |= {edge for edge in self.both_ways(update.add_edges) if self.admits(name, edge)}
            edges -= self.both_ways(update.remove_edges) | {
                edge for edge in edges if gone & set(edge)
            }
        self.x = {node: row for node, row in self.x.items() if node not in gone}
        self.built -= gone

    def both_ways(self, edges):
        return set(edges) | {edge[::-1] for edge in edges if not self.directed}

    def admits(self, name, edge):
        if not (sparsity := self.rules[name]):
            return True
        z = self.bundle.files.arrays[sparsity.predictions]
        return set(edge) <= self.built and distances(z, *np.int32(edge)[:, None]) <= sparsity.cutoff

    def askable(self, variant):
        return [node for node in self.x if node in self.built or not variant.sparsity]

    def logits(self, variant):
        """From arrays made afresh, with the nodes in another order."""
        ids = list(self.x)[::-1]
        row = {node: index for index, node in enumerate(ids)}
        pairs = [[row[source], row[target]] for source, target in self.edges[variant.adjacency]]
        adjacency = build_adjacency(np.int32(pairs).reshape(-1, 2).T, digests(ids)[0])
        table = self.bundle.scaling(variant).apply(np.array([self.x[node] for node in ids], float))
        table = table.astype(self.bundle.files.arrays[variant.table].dtype)
        weights = self.bundle.files.weights[variant.weights]
        layers = group_layers(variant.plan.steps, weights, variant.columns)
        n_id = np.int32([row[node] for node in self.askable(variant)])
        return execute(
            BACKEND, BACKEND.load(layers, table, variant.arithmetic), table, adjacency, n_id
        )


def machine(bundle, x, folder):
    variants = [v for v in bundle.manifest.variants if v.name.endswith(("1x-fp32", "fp16"))]

    class Histories(RuleBasedStateMachine):
        @initialize(megabytes=st.sampled_from([64, 0.07, 0.3]))
        def start(self, megabytes):
            self.store, self.plain = Store(folder=mkdtemp(dir=folder)), PlainGraph(bundle, x)
            self.budget = Budget(megabytes)
            self.reusing, self.writer = self.open(self.budget)
            self.lagging, self.follower = self.open()

        def open(self, budget=None):
            engine = Engine(bundle, BACKEND, budget)
            replica = Replica(self.store, "m", bundle.manifest, engine.graph, engine.apply)
            replica.catch_up()
            return engine, replica

        def draw(self, rng):
            def some(options, most):
                return [options[i] for i in rng.integers(len(options), size=rng.integers(most + 1))]

            nodes = [
                {"id": n, "features": rng.normal(size=COLUMNS).tolist()} for n in some(IDS[-12:], 2)
            ]
            known = [*self.plain.x, *(node["id"] for node in nodes)]
            hub = known[:1] * 12
            added = list(zip(some(known + hub, 6), some(known + hub, 6), strict=False))
            stored = sorted(set().union(*self.plain.edges.values()), key=str)
            removed = {*some(stored, 3), *zip(some(IDS, 1), some(IDS, 1), strict=False)}
            removed = sorted(removed - self.plain.both_ways(added), key=str)
            return Update(nodes, added, removed, some(IDS[-14:] + IDS[:1], rng.integers(2)))

        @rule(seed=st.integers(0, 2**32), count=st.integers(1, 4))
        def update(self, seed, count):
            rng = np.random.default_rng(seed)
            for _ in range(count):
                update = self.draw(rng)
                self.writer.update(update, "", "")
                self.plain.apply(update)
                for variant in variants:  # leaves a part of the graph kept, and a part watched
                    self.reusing.predict(self.plain.askable(variant)[seed % 7 :: 9], variant.name)

        @rule()
        def snapshot(self):
            take_snapshot(self.writer.log)

        @rule()
        def restart_and_follow(self):
            self.follower.catch_up()
            for engine in (self.lagging, self.open()[0]):
                assert engine.graph.version == self.reusing.graph.version
                self.compare(engine)

        @rule(seed=st.integers(0, 2**32))
        def new_nodes_give_what_storing_them_would(self, seed):
            update, (stored, _) = self.draw(np.random.default_rng(seed)), self.open()
            stored.update(upsert_nodes=update.upsert_nodes, add_edges=update.add_edges)
            for variant in variants:
                new = [node["id"] for node in update.upsert_nodes if not variant.sparsity]
                nodes = [*self.plain.askable(variant), *new, *new]
                patch = {"new_nodes": update.upsert_nodes, "new_edges": update.add_edges}
                actual = self.reusing.predict(nodes, variant.name, **patch).logits
                assert np.array_equal(actual, stored.predict(nodes, variant.name).logits)

        @rule()
        def embeddings(self):
            self.follower.catch_up()
            nodes, name = list(self.plain.x)[::3], variants[1].name
            ours, theirs = (
                e.predict(nodes, name, embeddings=True) for e in (self.reusing, self.lagging)
            )
            assert np.array_equal(ours.embeddings, theirs.embeddings)

        @invariant()
        def reuse_changes_nothing(self):
            self.compare(self.reusing)
            assert self.budget.used <= self.budget.total
            assert self.reusing.graph.edges.num_edges == len(self.plain.edges["full"])
            assert self.reusing.graph.nodes.count == len(self.plain.x)

        def compare(self, engine):
            for variant in variants:
                actual = engine.predict(self.plain.askable(variant), variant.name).logits
                assert np.array_equal(actual, self.plain.logits(variant)), variant.name

    return Histories


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_reuse_restarts_and_a_fresh_load_all_agree(arch, directed, tmp_path):
    graph = small_graph(NODES, COLUMNS)
    graph["edge_index"] = graph["edge_index"][:, : 120 if directed else 80]
    shape = {"appnp": {}, "resgcn": {"layers": 5}, "gat": {"fanout": "all"}}.get(
        arch, {"fanout": "3,2"}
    )
    bundle = build(
        graph, tmp_path / "b", arch=arch, directed=directed, prune="1", psgnn="0.4:0.3", **shape
    )
    run_state_machine_as_test(
        machine(bundle, graph["x"], tmp_path),
        settings=settings(max_examples=8, stateful_step_count=14),
    )
