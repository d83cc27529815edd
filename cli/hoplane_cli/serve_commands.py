"""`hoplane serve` and `hoplane export`."""

import json
import math
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from hoplane_cli.options import Device, DeviceCache, RedisAssumeDurable, RedisUrl, StateDir, Threads
from hoplane_server.config import Config


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise BadParameter("it must be a finite number")
    return value


def serve(
    bundles: Annotated[
        list[str],
        Argument(metavar="[NAME=]BUNDLE...", help="A model's name defaults to its folder's."),
    ],
    host: Annotated[str, Option(envvar="HOPLANE_HOST")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, envvar="HOPLANE_PORT")] = 8000,
    workers: Annotated[
        int | None,
        Option(
            min=1,
            max=1024,
            envvar="HOPLANE_WORKERS",
            help="Processes. [default: 1, or one for each GPU]",
        ),
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
    device_cache: DeviceCache = 0,
    keys_file: Annotated[
        Path | None,
        Option(
            envvar="HOPLANE_KEYS_FILE", help="API keys, as in HOPLANE_API_KEYS: KEY SCOPES RATE."
        ),
    ] = None,
    no_auth: Annotated[
        bool,
        Option("--no-auth", envvar="HOPLANE_NO_AUTH", help="Allow any host without keys."),
    ] = False,
    state_dir: StateDir = Config.state_dir,
    redis_url: RedisUrl = None,
    redis_assume_durable: RedisAssumeDurable = False,
    no_reuse: Annotated[
        bool, Option("--no-reuse", envvar="HOPLANE_NO_REUSE", help="Compute every answer afresh.")
    ] = False,
    reuse_mb: Annotated[
        int, Option(min=1, envvar="HOPLANE_REUSE_MB", help="Memory for kept rows, in each worker.")
    ] = Config.reuse_mb,
    bundle_dir: Annotated[
        list[Path] | None,
        Option(envvar="HOPLANE_BUNDLE_DIR", help="PUT may also load bundles from here."),
    ] = None,
    max_queue_ms: Annotated[
        float,
        Option(
            min=0,
            callback=_finite,
            envvar="HOPLANE_MAX_QUEUE_MS",
            help="More waiting work than this gets 503.",
        ),
    ] = Config.max_queue_ms,
    shadow_share: Annotated[
        float,
        Option(
            min=0,
            max=1,
            callback=_finite,
            envvar="HOPLANE_SHADOW_SHARE",
            help="The most nodes to run on the reference too.",
        ),
    ] = Config.shadow_share,
    slo_ms: Annotated[
        float,
        Option(
            min=0.001,
            callback=_finite,
            envvar="HOPLANE_SLO_MS",
            help="The latency histogram gets a bucket here.",
        ),
    ] = Config.slo_ms,
    access_log: Annotated[
        bool, Option("--access-log", envvar="HOPLANE_ACCESS_LOG", help="Log every request.")
    ] = False,
) -> None:
    """Serve bundles over HTTP."""
    given: dict[str, Any] = locals() | {
        "bundle_dirs": tuple(bundle_dir or ()),
        "reuse_mb": 0 if no_reuse else reuse_mb,
    }
    from hoplane_cli.console import ConsoleProgress
    from hoplane_server import launch

    config = Config(**{field.name: given[field.name] for field in fields(Config)})
    launch.serve(bundles, config, host=host, port=port, workers=workers, progress=ConsoleProgress())


def export(
    bundle: Annotated[str, Argument(metavar="[NAME=]BUNDLE", help="As it is served.")],
    out: Annotated[Path, Option(help="A new folder, for `hoplane build`.")],
    state_dir: StateDir = Config.state_dir,
    redis_url: RedisUrl = None,
    redis_assume_durable: RedisAssumeDurable = False,
) -> None:
    """Write the live graph, its labels and its version, as input for the next build."""
    from hoplane_cli.console import ConsoleProgress
    from hoplane_engine.bundle import Bundle
    from hoplane_engine.errors import StateError
    from hoplane_engine.export import write_export
    from hoplane_engine.live.graph import LiveGraph
    from hoplane_server.naming import name_bundles
    from hoplane_server.state.replica import Replica
    from hoplane_server.state.store import Store

    ((name, path),) = name_bundles([bundle]).items()
    store = Store(folder=state_dir, redis_url=redis_url, redis_assume_durable=redis_assume_durable)
    graph = LiveGraph(built := Bundle.open(path))
    (replica := Replica(store, name, built.manifest, graph, graph.apply)).catch_up()
    late = {node: json.loads(label) for node, label in store.ledger(name).labels().items()}
    if not (replica.has_log or late):
        raise StateError(
            f"the model {name!r} has no updates or labels in {replica.log.place}. Give the "
            "NAME=BUNDLE and the --state-dir or --redis-url that it is served with"
        )
    write_export(built, graph, replica.log_id, late, out)
    ConsoleProgress().say(
        f"Wrote {graph.nodes.count:,} nodes at graph version {graph.version} to {out}: the bundle, "
        f"and {graph.version - built.manifest.graph_version:,} updates from {replica.log.place}"
    )
