"""Kills servers and Redis with SIGKILL under writes, then checks what was acknowledged."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from hoplane_client import Client, ConnectionFailed, Timeout, Unavailable
from hoplane_engine.bundle import Bundle
from hoplane_engine.live.graph import LiveGraph
from hoplane_server.state.replica import Replica
from hoplane_server.state.store import Store
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.synthetic import synthetic_graph
from hoplane_variants.settings import Settings
from markdown_table import print_table
from processes import start_hoplane, start_redis, wait_for


class Tally(NamedTuple):
    acknowledged: int
    unanswered: int
    lost: int
    half_applied: int
    applied_twice: int
    replicas_agree: bool


def trial(bundle: Path, folder: Path, kills: int, with_redis: bool) -> Tally:
    """Two servers share a log, and a writer keeps each busy. An update is two linked nodes."""
    built, rng = Bundle.open(bundle), random.Random(0)
    versions: dict[str, int | None] = {}
    stop, store, features = (
        threading.Event(),
        Store(folder=folder),
        [0.5] * built.manifest.inputs.cells,
    )

    def write(client: Client, writer: int) -> None:
        for number in count():
            name = f"{writer}-{number}"
            nodes = [{"id": name + end, "features": features} for end in "ab"]
            edges = [(name + "a", name + "b"), (name + "b", number % 50)]
            versions[name] = None
            for _ in range(
                1 + 30 * (number % 2)
            ):  # every other update is sent until it gets through
                with suppress(ConnectionFailed, Timeout, Unavailable):
                    sent = client.update(upsert_nodes=nodes, add_edges=edges, idempotency_key=name)
                    versions[name] = sent.graph_version
                    break
                time.sleep(0.05)
            if stop.is_set():
                return

    def are_writing() -> bool:
        seen = len(versions)
        time.sleep(0.05)
        return {name[0] for name, version in list(versions.items())[seen:] if version} == {"0", "1"}

    with ExitStack() as stack:
        victims, options = [], ["--state-dir", folder]
        if with_redis:
            victims.append(stack.enter_context(start_redis(folder)))
            store = Store(folder=folder, redis_url=f"redis://127.0.0.1:{victims[0].port}")
            options += ["--redis-url", store.redis_url]
        victims += [stack.enter_context(start_hoplane(f"m={bundle}", *options)) for _ in range(2)]
        clients = [
            stack.enter_context(Client(server.url, model="m", retries=0)) for server in victims[-2:]
        ]
        pool = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(stop.set)
        writers = [pool.submit(write, client, index) for index, client in enumerate(clients)]
        for kill in range(kills):
            wait_for(are_writing)
            time.sleep(rng.uniform(0, 0.3))
            victims[kill % len(victims)].kill()
            victims[kill % len(victims)].start()
        wait_for(are_writing)
        stop.set()
        for writer in writers:
            writer.result()

        graph = LiveGraph(built)
        Replica(store, "m", built.manifest, graph, graph.apply).catch_up()
        asked = {"variant": built.manifest.variants[0].name, "outputs": ["logits"]}
        first, second = (
            c.predict(range(50), min_graph_version=graph.version, **asked) for c in clients
        )
    parts = {name: _parts_present(graph, name) for name in versions}
    return Tally(
        acknowledged=sum(map(bool, versions.values())),
        unanswered=sum(version is None for version in versions.values()),
        lost=sum(bool(versions[name]) and not present for name, present in parts.items()),
        half_applied=sum(0 < present < 4 for present in parts.values()),
        applied_twice=graph.version - sum(map(bool, parts.values())),
        replicas_agree=first == second,
    )


def _parts_present(graph: LiveGraph, name: str) -> int:
    rows = graph.nodes.find([name + "a", name + "b", int(name.partition("-")[2]) % 50])
    edges = graph.edges.contains(rows[:2], rows[1:], graph.nodes.keys)
    return int((rows[:2] >= 0).sum() + edges.sum())


def run(kills: int = 60) -> None:
    rows = []
    with TemporaryDirectory() as root:
        settings = Settings.parse(epochs=1, prune="1", precision="fp32", psgnn="none")
        bundle = build_bundle(synthetic_graph(2_000, 16), Path(root, "b"), settings).path
        for name in ("SQLite", "Redis"):
            (folder := Path(root, name)).mkdir()
            rows.append([name, kills, *trial(bundle, folder, kills, with_redis=name == "Redis")])
    headers = [field.replace("_", " ").capitalize() for field in Tally._fields]
    print_table(["Log", "Kills", *headers], rows)
