"""New nodes and updates through real servers."""

import asyncio
import json
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import torch

import crashes
from hoplane_client import (
    AsyncClient,
    Client,
    InvalidFeatures,
    Unavailable,
    UnknownNode,
    UnseenNode,
)
from hoplane_engine import Engine
from hoplane_engine.bundle import Bundle
from hoplane_profiler.report import stored_report
from hoplane_variants.data.sources import load
from tests.support import (
    HOPLANE,
    build,
    free_port,
    hoplane,
    needs,
    redis_server,
    running,
    serving,
    wait_for,
)

ROW = [0.5] * 24
LOGITS = {"variant": "sage-1x-fp32", "outputs": ["logits"]}


@pytest.fixture(scope="module")
def address(shop, tmp_path_factory):
    """Two workers. `fixed` is never updated."""
    models = (f"{name}={shop.path}" for name in ("shop", "fixed", "busy"))
    with serving(*models, "--workers", 2, cwd=tmp_path_factory.mktemp("cwd")) as (url, log):
        yield url
        assert "Traceback" not in log()


@pytest.fixture
def client(address):
    with Client(address, model="shop", retries=0) as opened:
        yield opened


def metric(url, name):
    lines = httpx.get(f"{url}/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))


def test_new_nodes_answer_as_stored_ones_do_and_leave_no_trace(client):
    before = client.predict([17], **LOGITS)
    new = [
        {"id": "n1", "features": ROW, "neighbors": [17, "n2"]},
        {"id": "n2", "features": np.ones(24)},
    ]
    scoped = client.predict(["n1", 17, "n2"], new_nodes=new, new_edges=[["n1", "17"]], **LOGITS)
    assert scoped.logits[1] != before.logits[0]
    assert client.predict([17], **LOGITS) == before
    with pytest.raises(UnknownNode, match="send it in new_nodes"):
        client.predict(["n1"])
    nodes = [{"id": node["id"], "features": node["features"]} for node in new]
    result = client.update(upsert_nodes=nodes, add_edges=[(17, "n1"), ("n2", "n1"), ("n1", 17)])
    stored = client.predict(["n1", 17, "n2"], **LOGITS)
    assert (stored.logits, stored.graph_version) == (scoped.logits, result.graph_version)


def test_new_nodes_are_not_seen_by_concurrent_requests(address):
    async def scenario():
        async with AsyncClient(address, model="fixed") as client:

            def ask(value):
                new = [{"id": 3, "features": [value] * 24}] if value else []
                return client.predict([3], new_nodes=new, **LOGITS)

            alone = [await ask(value) for value in range(3)]
            assert await asyncio.gather(*map(ask, [0, 1, 2] * 10)) == alone * 10
            assert len({tuple(answer.logits[0]) for answer in alone}) == 3

    asyncio.run(scenario())


def test_the_sdk_reads_its_own_writes_on_any_worker(address):
    fresh = httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))
    with Client(address, model="shop", retries=0, transport=fresh) as client:
        for step in range(30):
            version = client.update(
                upsert_nodes=[{"id": f"w{step}", "features": ROW}]
            ).graph_version
            assert client.predict([f"w{step}"]).graph_version >= version
        with pytest.raises(Unavailable, match=f"version {version}, not"):
            client.predict([1], min_graph_version=version + 1)


def test_the_async_sdk_updates_with_tensors_and_counts_what_changed(address):
    async def scenario():
        async with AsyncClient(address, model="shop") as client:
            before = await client.report()
            edges = torch.tensor([[299, 298], [299, 298], [298, 299]])
            first = await client.update(add_edges=edges, idempotency_key="ключ 1")
            assert await client.update(add_edges=edges, idempotency_key="ключ 1") == first
            again = await client.update(add_edges=edges[:1], remove_edges=[(298, 299), ("no", 1)])
            gone = await client.update(remove_nodes=[299, "never"])
            assert (first.added_edges, again.added_edges, again.removed_edges) == (2, 0, 1)
            assert gone.removed_nodes == 1
            assert (await client.report()).nodes == before.nodes - 1

    asyncio.run(scenario())


def test_a_prediction_sees_one_version_while_nodes_come_and_go(address, shop):
    def change(step):
        return {
            "upsert_nodes": [
                {"id": f"c{step}", "features": [step] * 24},
                {"id": 2, "features": [-step] * 24},
            ],
            "add_edges": [(f"c{step}", 1), (2, 1)],
            "remove_nodes": [f"c{step - 1}"],
        }

    engine, expected = Engine.open(shop.path), {}
    for step in range(81):
        expected[step] = engine.predict([1, 2], "sage-1x-fp32").logits
        engine.update(**change(step))
    done = threading.Event()

    def read(size):
        with Client(address, model="busy") as client:
            while not done.is_set():
                answer = client.predict([1, 2] * size, **LOGITS)
                assert np.array_equal(
                    np.float32(answer.logits[-2:]), expected[answer.graph_version]
                )

    with ThreadPoolExecutor(3) as pool, Client(address, model="busy") as writer:
        readers = [pool.submit(read, size) for size in (1, 1, 5_000)]
        try:
            for step in range(80):
                writer.update(**change(step))
        finally:
            done.set()
        for reader in readers:
            reader.result()


def test_a_node_that_the_build_never_saw_is_routed_without_psgnn(client):
    new = [{"id": "late", "features": ROW, "neighbors": [4]}]
    for tolerance in ("exact", 100):
        answer = client.predict([4, "late"], new_nodes=new, tolerance=tolerance)
        assert "psgnn" not in answer.variant + answer.reference
    assert client.predict(["late"], new_nodes=new, variant=answer.reference).max_loss == 0
    assert client.predict([4], new_nodes=new).reference == client.report().reference
    with pytest.raises(UnseenNode):
        client.predict(["late"], new_nodes=new, variant="sage-psgnn-g50-w50-fp32")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (
            {"upsert_nodes": [{"id": "a", "features": ROW[1:]}]},
            400,
            "upsert_nodes[0], node 'a': a node has 24",
        ),
        (
            {"upsert_nodes": [{"id": 1, "features": [*ROW[1:], "x"]}]},
            400,
            "must be a finite number",
        ),
        (
            {"upsert_nodes": [{"id": 1, "features": [*ROW[1:], [1]]}]},
            400,
            "must be a finite number",
        ),
        (
            {"upsert_nodes": [{"id": 1, "features": [*ROW[1:], 10**400]}]},
            400,
            "must be a finite number",
        ),
        ({"upsert_nodes": [{"id": 1, "features": {"y": 1}}]}, 400, "column 'y' is unknown"),
        ({"upsert_nodes": [{"id": "a", "features": {}}]}, 400, "column 'x' is missing"),
        ({"upsert_nodes": [{"id": "", "features": ROW}]}, 400, "an id has 1 to"),
        ({"upsert_nodes": [{"id": 1.5, "features": ROW}]}, 400, "upsert_nodes[0].id is 1.5"),
        ({"upsert_nodes": [{"id": 1, "features": 3}]}, 400, "upsert_nodes[0].features is 3"),
        ({"upsert_nodes": [{"id": 1}]}, 400, "'upsert_nodes[0].features' is missing"),
        (
            {"upsert_nodes": [{"id": 1, "features": ROW, "neighbors": []}]},
            400,
            "'neighbors' in upsert_nodes[0]",
        ),
        ({"add_edges": [[1, 2], [3, "ghost"]]}, 400, "add_edges[1]: node 'ghost'"),
        ({"add_edges": [[1, 2, 3]]}, 400, "add_edges[0] is [1, 2, 3]"),
        (
            {"add_edges": [[1, 2]], "remove_edges": [[5, 6], ["1", 2]]},
            400,
            "remove_edges[1]: [1, 2] is in",
        ),
        ({"add_edges": [[1, 2]] * 100_001}, 413, "at most 100,000 add_edges"),
        ({"remove_edges": [["x" * 2_000, 1]]}, 400, "an id has 1 to"),
        ({"upsert_nodes": [{"id": 1, "features": json.loads("[" * 300 + "]" * 300)}]}, 400, "24"),
        ({"add_nodes": []}, 400, "unknown field 'add_nodes'"),
        ({"remove_edges": "x" * (17 << 20)}, 413, "over the limit"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_update_is_refused_whole_and_names_the_item(address, client, body, status, cause):
    response = httpx.post(
        f"{address}/v1/models/fixed/updates",
        json=body | {"remove_nodes": [7]},
        headers={"Idempotency-Key": "k"},
    )
    assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), (
        response.text
    )
    assert client.predict([7], model="fixed").graph_version == 0


def test_nan_and_unknown_neighbours_are_named(client):
    with pytest.raises(InvalidFeatures, match=r"upsert_nodes\[1\], node 2: x must be a finite"):
        client.update(
            upsert_nodes=[{"id": 1, "features": ROW}, {"id": 2, "features": [np.nan] * 24}]
        )
    with pytest.raises(UnknownNode, match="neighbors: node 'ghost'"):
        client.predict([1], new_nodes=[{"id": "a", "features": ROW, "neighbors": ["ghost"]}])
    with pytest.raises(UnknownNode, match=r"new_edges\[1\]: node 'ghost'"):
        client.predict([1], new_edges=[(1, 2), (1, "ghost")])


def test_a_web_page_cannot_update(address):
    def status(**headers):
        return httpx.post(
            f"{address}/v1/models/shop/updates", content="{}", headers=headers
        ).status_code

    assert status(origin="https://example.com") == status(origin="null") == 403
    assert status(origin="http://example.com:80", host="example.com:80") == 403
    assert status(origin=address) == 200


def test_with_redis_down_predictions_go_on_and_the_server_recovers(shop, tmp_path):
    port = free_port()
    with (
        redis_server(tmp_path, port=port) as (redis_url, process),
        serving(shop.path, "--redis-url", redis_url) as (url, log),
        Client(url, model="shop", retries=0) as client,
    ):
        client.update(remove_nodes=[1])
        process.kill()
        wait_for(lambda: metric(url, "hoplane_graph_staleness_seconds") > 0.3)
        assert client.predict([2]).graph_version == metric(url, "hoplane_graph_version") == 1
        refusal = httpx.post(f"{url}/v1/models/shop/updates", json={"remove_nodes": [2]})
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        with redis_server(tmp_path, port=port):
            wait_for(lambda: "follows its updates again" in log())
            assert client.update(remove_nodes=[2]).graph_version == 2
            assert metric(url, "hoplane_graph_staleness_seconds") < 1


def test_with_no_room_on_disk_updates_get_503_until_there_is(shop, tmp_path):
    """The system refuses to let the server's files grow, as a full disk does."""
    port, node = free_port(), [{"id": "a", "features": ROW}]
    command = [*HOPLANE, "serve", shop.path, "--port", port]
    with (
        running(command, cwd=tmp_path) as (process, _),
        Client(f"http://127.0.0.1:{port}", model="shop", retries=0) as client,
    ):
        wait_for(client.ready)
        assert not any(tmp_path.iterdir())
        client.update(remove_nodes=[1])
        size = (tmp_path / "hoplane-state/shop.sqlite-wal").stat().st_size
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        with pytest.raises(Unavailable) as failure:
            client.update(upsert_nodes=node)
        assert client.predict([2]).graph_version == 1
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        again = {"upsert_nodes": node, "idempotency_key": failure.value.idempotency_key}
        assert [client.update(**again).graph_version for _ in range(2)] == [2, 2]


def test_a_server_does_not_start_without_its_redis_or_show_the_password(shop):
    failed = hoplane("serve", shop.path, "--redis-url", f"redis://:s3cret@127.0.0.1:{free_port()}")
    assert "error: cannot use Redis" in failed.stderr
    assert "s3cret" not in failed.stderr


@pytest.mark.parametrize("with_redis", [False, True])
def test_kills_under_writes_lose_nothing(shop, tmp_path, with_redis):
    needs(shutil.which("redis-server"), "redis-server is not installed")
    tally = crashes.trial(shop.path, tmp_path, kills=3, with_redis=with_redis)
    assert tally.acknowledged > 10
    assert tally[2:] == (0, 0, 0, True)


def test_tables_with_categories_are_updated_by_name_exported_and_rebuilt(tmp_path):
    rng = np.random.default_rng(0)
    plans = rng.choice(["free", "pro"], 200)
    rows = [
        f"u{i},{plan},{i % 7 or ''},{'yes' if plan == 'pro' and i % 5 else 'no'}"
        for i, plan in enumerate(plans)
    ]
    (tmp_path / "n.csv").write_text("\n".join(["id,Plan,Age,label", *rows]))
    (tmp_path / "e.csv").write_text(
        "source,target\n" + "\n".join(f"u{i},u{i + 1}" for i in range(199))
    )
    quick = ("--epochs", 3, "--prune", 1, "--precision", "fp32", "--psgnn", "none")
    assert (
        hoplane(
            "build", "--nodes", "n.csv", "--edges", "e.csv", "--out", "v1", *quick, cwd=tmp_path
        ).returncode
        == 0
    )
    with serving("m=v1", cwd=tmp_path) as (url, _), Client(url, model="m") as client:

        def logits(features, node="x"):
            return client.predict(
                [node], new_nodes=[{"id": node, "features": features}], **LOGITS
            ).logits

        assert (
            logits({"age": None, "PLAN": "Pro"}) == logits(["pro", None]) != logits(["free", None])
        )
        assert logits(["gold", 3]) == logits(["silver", 3])
        assert logits({"age": 6}, "u1") == logits([plans[1], 6], "u1")
        client.update(upsert_nodes=[{"id": "007", "features": ["Gold", 0.1]}], remove_nodes=["u0"])
        client.update(
            upsert_nodes=[{"id": "007", "features": {"age": 0.3}}], add_edges=[("007", "u5")]
        )
    exported = hoplane("export", "m=v1", "--out", "live", cwd=tmp_path)
    assert "200 nodes at graph version 2" in exported.stderr
    assert "exists already" in hoplane("export", "m=v1", "--out", "live", cwd=tmp_path).stderr
    rebuilt = build(load(str(tmp_path / "live"), tmp_path), tmp_path / "v2")
    graph, old = Engine.open(rebuilt.path).graph, Bundle.open(tmp_path / "v1")
    raw, texts = graph.features.read(graph.nodes.rows(["007"])[0])
    assert (graph.version, graph.directed, texts, raw[1]) == (2, False, ["gold"], 0.3)
    assert (rebuilt.manifest.num_edges, rebuilt.manifest.own_split) == (398, False)
    assert stored_report(rebuilt).classes == stored_report(old).classes
