"""Shadowing and feedback, through real servers and both stores."""

import json
from contextlib import ExitStack

import httpx
import numpy as np
import pytest

from hoplane_client import Client, InvalidLabel, KeyReused, UnknownNode
from hoplane_engine import layout
from hoplane_server.asking import Question
from hoplane_server.drift.sampler import ROUND_NODES, Sampler
from hoplane_server.state.store import Store
from tests.support import hoplane, redis_server, serving, total, wait_for

NODES = np.arange(8_000)


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(redis_server(tmp_path))[0] if request.param == "redis" else None
        yield Store(folder=tmp_path / "state", redis_url=url)


def options(store):
    return ["--state-dir", store.folder, "--redis-url", store.redis_url or ""]


def of(client, variant):
    return next(v for v in client.report().variants if v.name == variant)


@pytest.fixture(scope="module")
def y(engine):
    return engine.bundle.files.arrays[layout.LABELS]


def split_by_loss(engine, y, variant, reference):
    """The nodes on which only the reference is right, and the others."""
    ours, theirs = (np.array(engine.predict(NODES, v).labels) == y for v in (variant, reference))
    return NODES[theirs & ~ours], NODES[ours | ~theirs]


def test_a_drifting_variant_leaves_its_tier_on_every_replica_and_returns(bundle, engine, y, store):
    rng, arguments = np.random.default_rng(0), [bundle, *options(store), "--shadow-share", 1]
    with serving(*arguments) as (url, log), Client(url, model="shop") as client:
        variant, reference = (
            (answer := client.predict(NODES[:256], tolerance="fast")).variant,
            answer.reference,
        )
        lost, others = split_by_loss(engine, y, variant, reference)

        def is_admitted_after(nodes):
            assert client.predict(nodes, tolerance="fast").max_loss <= 5
            return of(client, variant).max_loss <= 5

        wait_for(lambda: not is_admitted_after([*rng.choice(lost, 128), *rng.choice(others, 128)]))
        assert client.predict(NODES[:256], tolerance="fast").variant != variant
        assert total(url, "hoplane_variant_drift_points", variant=variant) > 0
        assert "changed the tiers" in log()
        with serving(*arguments) as (other_url, _), Client(other_url, model="shop") as other:
            assert of(other, variant).live.rise > 0
        wait_for(lambda: is_admitted_after(rng.choice(others, 256)))


def test_only_representative_labels_move_a_bound_and_they_outlast_a_restart(
    bundle, engine, y, store
):
    arguments = [bundle, *options(store), "--shadow-share", 0]
    with serving(*arguments) as (url, _), Client(url, model="shop") as client:
        variant, reference = client.report().tiers["fast"], client.report().reference
        before, (lost, others) = of(client, variant), split_by_loss(engine, y, variant, reference)
        nodes = np.concatenate([lost, others[: 2 * len(lost)]])
        client.feedback(nodes, y[nodes])
        for _ in range(2):
            client.feedback(nodes, y[nodes], representative=True, idempotency_key="once")
        wait_for(lambda: of(client, variant).live.labelled_nodes == len(nodes))
        after = of(client, variant)
        assert after.max_loss > 30 > before.max_loss
    with serving(*arguments) as (url, _), Client(url, model="shop") as client:
        assert (of(client, variant).max_loss, of(client, variant).live.labelled_nodes) == (
            after.max_loss,
            len(nodes),
        )
        # Here the labels are whatever the variant says, so it becomes the reference.
        nodes = np.concatenate([NODES, NODES[::-1]])
        client.feedback(nodes, engine.predict(nodes, variant).labels, representative=True)
        wait_for(lambda: client.report().reference[:7] == variant[:7])
        assert client.predict([1]).variant[:7] == variant[:7]


def test_bad_feedback_is_named_and_the_latest_label_is_exported(bundle, engine, y, store, tmp_path):
    with serving(bundle, *options(store)) as (url, _), Client(url, model="shop") as client:
        with pytest.raises(InvalidLabel, match=r"labels\[1\]: 'cat' is none of"):
            client.feedback([1, 2], [0, "cat"])
        with pytest.raises(InvalidLabel, match="not one class"):
            client.feedback([1], [[0]])
        with pytest.raises(UnknownNode):
            client.feedback([1, "ghost"], [0, 0], representative=True)
        uneven = httpx.post(f"{url}/v1/models/shop/feedback", json={"nodes": [1], "labels": []})
        assert "1 nodes, but 0 labels" in uneven.text
        features = engine.bundle.files.arrays[layout.RAW_FEATURES][0]
        client.update(upsert_nodes=[{"id": "new", "features": features}])
        client.feedback(["new", 5, "5"], [3, 1, "2"], representative=True)
        client.feedback(["new"], [6], idempotency_key="k")
        client.feedback(["new"], [4])
        client.feedback(["new"], [6], idempotency_key="k")
        with pytest.raises(KeyReused):
            client.feedback(["new"], [7], idempotency_key="k")
        with pytest.raises(InvalidLabel, match=r"first 1,000 labels are stored.*labels\[2\]"):
            client.feedback([9] * 1_003, [0] * 1_002 + ["cat"])
        client.update(remove_nodes=[9])
        client.update(upsert_nodes=[{"id": 9, "features": features}])
    misnamed = hoplane("export", f"other={bundle}", *options(store), "--out", tmp_path / "out")
    assert "'other' has no updates or labels" in misnamed.stderr
    assert hoplane("export", bundle, *options(store), "--out", tmp_path / "out").returncode == 0
    arrays, ids = (
        np.load(tmp_path / "out/graph.npz"),
        json.loads((tmp_path / "out/graph.json").read_text())["ids"],
    )
    assert arrays["y"][[5, 1, ids.index("new"), ids.index("9")]].tolist() == [2, y[1], 4, -1]
    assert sum(arrays[f"{part}_mask"][ids.index("new")] for part in ("train", "val", "test")) == 1


def test_a_stream_keeps_its_latest_rows(store):
    ledger = store.ledger("m")
    assert ledger.read("s", 0) == (0, [])
    for part in range(6):
        ledger.add("s", b"%d" % part, rows=10, keep=25, key=f"k{part}")
    ledger.add("s", b"again", rows=10, keep=25, key="k5")
    assert ledger.read("s", 0) == (60, [b"3", b"4", b"5"])
    assert (ledger.read("s", 50), ledger.read("s", 60)) == ((60, [b"5"]), (60, []))


@pytest.mark.parametrize("size", [1, 7, 1_000])
def test_the_sample_is_even_and_bounded(size):
    sampler, taken = Sampler(0.05), []
    for _ in range(6):
        for start in range(0, 21_000, size):
            sampler.offer(Question(range(start, start + size)), ("v",))
        taken.append([node for sample in sampler.drain() for node in sample.nodes])
    assert max(map(len, taken)) <= 2 * ROUND_NODES
    assert np.concatenate(taken).mean() == pytest.approx(10_500, rel=0.1)
