"""That rows really are reused. `test_any_history` shows that it changes no answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hoplane_engine import Engine
from hoplane_engine.bundle import Bundle
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.engine import NotKeptError
from hoplane_engine.errors import FeatureError
from hoplane_engine.reuse.budget import Budget
from hoplane_profiler import latency

FULL, NARROW = "sage-1x-fp32", "sage-8x-fp32"


class Counting(CpuBackend):
    rows = 0

    def apply(self, layer, inputs, block, others=None):
        self.rows += len(block.own)
        return super().apply(layer, inputs, block, others)


def computed(engine, nodes, variant=FULL):
    before = engine.backend.rows
    engine.predict(nodes, variant)
    return engine.backend.rows - before


def test_answers_are_kept_until_an_update_reaches_them(shop):
    engine = Engine(shop, Counting(), Budget())
    assert [computed(engine, range(300)) for _ in range(2)] == [600, 0]
    engine.update(upsert_nodes=[{"id": 299, "features": np.ones(24)}])  # it has no edges
    assert computed(engine, range(300)) == 2
    engine.update(add_edges=[(299, 5)])
    offsets, _ = engine.graph.wirings["full"].outgoing.first(np.int32([5]), None)
    assert computed(engine, range(300)) < 10 * (1 + offsets[1])


def test_a_hidden_row_is_kept_from_its_second_use(shop):
    engine = Engine(shop, Counting(), Budget())
    for part in (range(100), range(100, 200)):
        engine.predict(part, FULL)
    assert (
        computed(engine, range(200, 300))
        < computed(Engine(shop, Counting()), range(200, 300)) - 100
    )


def test_latency_is_measured_without_reuse(shop):
    engine = Engine(shop, Counting(), budget := Budget())
    latency.measure(engine)
    assert budget.used == 0


def test_a_latecomer_gets_a_share_of_a_spent_budget(bundle):
    engine = Engine(Bundle.open(bundle), Counting(), budget := Budget(megabytes=1.5))
    for nodes in np.arange(8_000).reshape(16, -1):
        engine.predict(nodes, FULL)
    assert budget.used > 0.99 * budget.total
    assert [computed(engine, range(500), NARROW) > 0 for _ in range(2)] == [True, False]
    assert budget.used <= budget.total


def test_threads_share_a_small_budget_and_get_exact_answers(bundle):
    plain = Engine.open(bundle, reuse_megabytes=0)
    expected = {name: plain.predict(range(8_000), name).logits for name in (FULL, NARROW)}
    engine = Engine.open(bundle, reuse_megabytes=0.6)

    def ask(seed):
        nodes, name = (
            np.random.default_rng(seed).integers(8_000, size=seed),
            (FULL, NARROW)[seed % 2],
        )
        return np.array_equal(engine.predict(nodes, name).logits, expected[name][nodes])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(ask, range(400)))


def test_many_new_nodes_outgrow_every_array(shop):
    engine, plain = Engine.open(shop.path), Engine.open(shop.path, reuse_megabytes=0)
    rng = np.random.default_rng(0)
    for start in range(300, 3_300, 500):
        nodes = [{"id": n, "features": rng.normal(size=24)} for n in range(start, start + 500)]
        edges = rng.integers(start + 500, size=(3_000, 2))
        for each in (engine, plain):
            each.update(upsert_nodes=nodes, add_edges=edges)
        ours, theirs = (each.predict(range(start + 500), FULL).logits for each in (engine, plain))
        assert np.array_equal(ours, theirs)


def test_a_refused_update_changes_nothing(shop):
    engine = Engine.open(shop.path)
    with pytest.raises(FeatureError):
        engine.update(upsert_nodes=[{"id": "a", "features": [0] * 24}, {"id": "b", "features": []}])
    assert (engine.graph.version, engine.graph.nodes.count) == (0, 300)


def test_kept_only_computes_nothing(shop):
    engine, n_id = Engine.open(shop.path), np.int32([1, 2])
    with pytest.raises(NotKeptError):
        engine.predict_rows(n_id, "sage-1x-fp32", kept_only=True)
    computed = engine.predict_rows(n_id, "sage-1x-fp32")
    kept = engine.predict_rows(n_id, "sage-1x-fp32", kept_only=True)
    assert (computed.reused, kept.reused, kept.labels) == (0, 2, computed.labels)
