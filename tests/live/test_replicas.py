"""Replicas over one log, in SQLite and in a real Redis."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import redis

from hoplane_client import KeyReused
from hoplane_engine import Engine
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.errors import StateError, UnknownNodeError
from hoplane_engine.export import write_export
from hoplane_engine.live.update import Update
from hoplane_server.state import log, replica, sqlite_log
from hoplane_server.state.replica import Replica
from hoplane_server.state.snapshot import take_snapshot
from hoplane_server.state.store import Store
from hoplane_variants.data.sources import load
from tests.support import build, redis_server, small_graph, wait_for

ROW = [1.0] * 24


def join(store, bundle, name="m"):
    engine = Engine(bundle, CpuBackend(1))
    member = Replica(store, name, bundle.manifest, engine.graph, engine.apply)
    member.catch_up()
    return (
        engine,
        lambda key="", **fields: member.update(Update(**fields), key, repr(fields)),
        member,
    )


def contents(engine):
    """The graph, by ids alone."""
    graph = engine.graph
    ids, rows = graph.nodes.listed()
    name = dict(zip(rows.tolist(), map(str, ids), strict=True))
    offsets, sources = graph.edges.first(rows, None)
    edges = zip(sources.tolist(), np.repeat(rows, np.diff(offsets)).tolist(), strict=True)
    features = {name[row]: graph.features.read(row)[0].tolist() for row in name}
    return graph.version, features, {(name[s], name[t]) for s, t in edges}


def test_concurrent_writers_get_one_order_in_which_validation_holds(store, shop):
    members = [join(store, shop) for _ in range(4)]

    def work(index):
        write, versions = members[index][1], []
        for step in range(25):
            versions.append(write(upsert_nodes=[{"id": "x", "features": ROW}]).graph_version)
            with suppress(UnknownNodeError):
                versions.append(write(add_edges=[("x", 25 * index + step)]).graph_version)
            versions.append(write(remove_nodes=["x"] * (step % 3 == 1)).graph_version)
        return versions

    with ThreadPoolExecutor(4) as pool:
        versions = sorted(version for done in pool.map(work, range(4)) for version in done)
    assert versions == list(range(1, len(versions) + 1))
    for engine, _, member in members:
        member.catch_up()
        assert contents(engine) == contents(join(store, shop)[0])


def test_a_retry_is_not_applied_again_after_other_writes_and_a_snapshot(store, shop):
    (engine, write, member), (_, other, _) = join(store, shop), join(store, shop)
    first = write("k", add_edges=[(1, 299)])
    assert (first.graph_version, first.added_edges) == (1, 1)
    write(remove_nodes=[1])
    take_snapshot(member.log)
    assert other("k", add_edges=[(1, 299)]) == first
    with pytest.raises(KeyReused):
        other("k", add_edges=[(2, 299)])
    member.catch_up()
    assert engine.graph.version == 2


def test_old_receipts_go(tmp_path, shop, monkeypatch):
    monkeypatch.setattr(sqlite_log, "RECEIPT_SECONDS", -1)
    write = join(store := Store(folder=tmp_path), shop)[1]
    write("old")
    write("new")
    assert store.log("m").receipt("old") is None


def test_snapshots_bound_the_log_and_a_replica_far_behind_recovers(store, shop, monkeypatch):
    monkeypatch.setattr(replica, "SMALLEST_TAIL", 50_000)
    monkeypatch.setattr(log, "SNAPSHOT_PART_BYTES", 1_000)
    (engine, write, member), (behind, _, follower) = join(store, shop), join(store, shop)
    for step in range(45):
        write(
            upsert_nodes=[{"id": f"n{step % 9}", "features": [step] * 24}], remove_nodes=[step % 5]
        )
        if step == 2:
            follower.catch_up()
        wait_for(lambda: not member.is_taking_snapshot)
    assert len(member.log.read(after=0).entries) < 12
    take_snapshot(member.log)  # this one in several parts
    page = member.log.read(after=0)
    assert 1_000 < len(page.snapshot) < 4_000
    follower.catch_up()
    assert contents(behind) == contents(engine) == contents(join(store, shop)[0])


@pytest.mark.parametrize("with_snapshot", [True, False])
def test_a_rebuilt_bundle_and_the_old_one_give_one_graph(store, shop, tmp_path, with_snapshot):
    engine, write, member = join(store, shop)
    write(
        upsert_nodes=[{"id": n, "features": ROW} for n in ("a", "b", 3)],
        add_edges=[("a", 5), (7, "b")],
    )
    write(remove_nodes=[5, 8], add_edges=[(9, 10)])
    write_export(shop, engine.graph, member.log_id, {}, tmp_path / "export")
    write(remove_nodes=["b", 11], upsert_nodes=[{"id": 8, "features": ROW}], remove_edges=[(9, 10)])
    rebuilt = build(load(str(tmp_path / "export"), tmp_path), tmp_path / "next")
    assert (rebuilt.manifest.graph_version, rebuilt.manifest.num_nodes) == (2, 300)
    if with_snapshot:
        take_snapshot(member.log)
    newer, write_newer, _ = join(store, rebuilt)
    assert contents(newer) == contents(engine)
    assert write_newer(add_edges=[(8, "a")], remove_nodes=[12]).graph_version == 4
    back = contents(join(store, shop)[0])
    assert back == contents(newer)
    assert {"5", "b", "11", "12"}.isdisjoint(back[1])


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"columns": 25}, {}, "other feature columns than the bundle, such as 'x'"),
        ({}, {"directed": False}, "built --directed"),
        ({}, {"graph_version": 2}, "version from 0 to 1, and this one's is 2"),
        ({"nodes": 200}, {}, "joined the node 250, which this bundle does not have"),
    ],
)
def test_a_bundle_that_does_not_fit_is_refused(shop, tmp_path, change, options, cause):
    other = build(small_graph(**change), tmp_path / "other", epochs=1, prune="1", **options)
    write = join(store := Store(folder=tmp_path), shop)[1]
    join(store, other)  # before any update, every bundle fits
    write(add_edges=[(250, 1)])
    with pytest.raises(StateError, match=cause):
        join(store, other)
    assert join(store, other, name="another")[0].graph.version == other.manifest.graph_version


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE entries SET content = zeroblob(99) WHERE version = 2", "checksum"),
        ("DELETE FROM entries WHERE version = 2", "some of them are missing"),
        (f"UPDATE log SET identity = '{json.dumps({'format_version': 2})}'", "Upgrade Hoplane"),
    ],
)
def test_damaged_or_newer_state_is_refused(shop, tmp_path, damage, cause):
    write = join(store := Store(folder=tmp_path), shop)[1]
    for node in range(3):
        write(remove_nodes=[node])
    with sqlite3.connect(tmp_path / "m.sqlite") as db:
        db.execute(damage)
    with pytest.raises(StateError, match=cause):
        join(store, shop)


def test_an_export_of_another_log_is_refused(shop, tmp_path):
    store = Store(folder=tmp_path)
    staging, write, member = join(store, shop, name="staging")
    write(remove_nodes=[9])
    write_export(shop, staging.graph, member.log_id, {}, tmp_path / "export")
    rebuilt = build(load(str(tmp_path / "export"), tmp_path), tmp_path / "next", epochs=1)
    join(store, shop)[1](remove_nodes=[5])
    with pytest.raises(StateError, match="export of other updates"):
        join(store, rebuilt)
    assert join(store, rebuilt, name="anew")[1]().graph_version == 2


def test_a_replica_notices_a_log_that_was_set_back_and_written_again(shop, tmp_path):
    _, write, member = join(store := Store(folder=tmp_path), shop)
    write(remove_nodes=[1])
    live, backup = sqlite3.connect(tmp_path / "m.sqlite"), sqlite3.connect(":memory:")
    live.backup(backup)
    write(remove_nodes=[2])
    backup.backup(live)
    other = join(store, shop)[1]
    for node in (3, 4):
        other(remove_nodes=[node])
        with pytest.raises(StateError, match="deleted or replaced"):
            member.catch_up()


def test_a_deleted_log_does_not_return_from_its_write_ahead_file(shop, tmp_path):
    join(Store(folder=tmp_path / "a"), shop)[1](remove_nodes=[1])
    write = join(Store(folder=tmp_path / "a"), shop)[1]
    write(remove_nodes=[2])
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=lambda *_: ["m.sqlite"])
    assert join(Store(folder=tmp_path / "b"), shop)[1](remove_nodes=[3]).graph_version == 1


def test_a_log_that_vanished_takes_no_more_updates(store, shop):
    write = join(store, shop)[1]
    write(remove_nodes=[1])
    if store.redis_url:
        redis.from_url(store.redis_url).flushall()
    for path in store.folder.glob("*"):
        path.unlink()
    with pytest.raises(StateError, match="deleted or replaced"):
        write(remove_nodes=[2])


@pytest.mark.parametrize(
    ("settings", "advice", "may_assume"),
    [
        (["--appendonly", "no"], "CONFIG SET appendonly yes`", False),
        (["--appendfsync", "everysec"], "CONFIG SET appendfsync always`", False),
        (["--maxmemory-policy", "allkeys-lru"], "maxmemory-policy noeviction", False),
        (["--rename-command", "CONFIG", ""], "--redis-assume-durable", True),
    ],
)
def test_a_redis_that_could_lose_updates_is_refused(shop, tmp_path, settings, advice, may_assume):
    with redis_server(tmp_path, *settings) as (url, _):
        with pytest.raises(StateError, match=advice):
            join(Store(folder=tmp_path, redis_url=url), shop)
        trusting = Store(folder=tmp_path, redis_url=url, redis_assume_durable=True)
        if may_assume:
            assert join(trusting, shop)[1]().graph_version == 1
        else:
            with pytest.raises(StateError, match=advice):
                join(trusting, shop)
