"""The same app on Ray Serve: `serve run hoplane_server.ray_serve:build bundles=...`."""

import logging.config
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt, TypeAdapter

from hoplane_engine.extras import import_extra
from hoplane_engine.progress import PrintedProgress
from hoplane_server.config import Config
from hoplane_server.http.access import Access
from hoplane_server.http.app import create_app
from hoplane_server.http.gate import Gate
from hoplane_server.keys import KEYS_VARIABLE, Key, load_keys
from hoplane_server.logs import log_config
from hoplane_server.naming import LaunchError, name_bundles
from hoplane_server.state.fleet_metrics import FleetMetrics
from hoplane_server.worker import freeze_heap, lone_service

_REDIS_VARIABLE = "HOPLANE_REDIS_URL"
_ONGOING_REQUESTS = 256  # Ray's own 5 would leave nothing to batch, and shed nothing


class _Fleet(BaseModel):
    """The other arguments are the fields of `Config`."""

    model_config = ConfigDict(extra="allow")

    bundles: list[str] | str
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt = 8
    target_ongoing_requests: float = Field(8, gt=0)
    num_cpus: float = Field(2, gt=0)
    num_gpus: NonNegativeFloat = 0


def build(arguments: dict[str, Any]) -> Any:
    """Each [NAME=]BUNDLE must be at the same path on every machine."""
    serve, fleet = import_extra("ray.serve", "ray"), _Fleet.model_validate(arguments)
    given = fleet.model_extra or {}
    if unknown := given.keys() - Config.__dataclass_fields__.keys():
        raise LaunchError(f"there is no argument {min(unknown)!r}")
    defaults = {
        "redis_url": os.environ.get(_REDIS_VARIABLE),
        "threads": max(int(fleet.num_cpus), 1),
    }
    config = TypeAdapter(Config).validate_python(defaults | given)
    bundles = name_bundles(
        fleet.bundles.split(",") if isinstance(fleet.bundles, str) else fleet.bundles
    )
    if not config.redis_url:
        raise LaunchError(f"replicas share their updates through Redis: set {_REDIS_VARIABLE}")
    if bool(keys := load_keys(config.keys_file)) == config.no_auth:
        raise LaunchError(
            f"Ray decides who can reach the replicas, so give either API keys, in {KEYS_VARIABLE} "
            "or keys_file, or no_auth=true"
        )

    def make_app() -> Gate:
        return _replica_app(bundles, config, keys)

    deployment = serve.deployment(
        serve.ingress(make_app)(),
        name="Hoplane",
        ray_actor_options=fleet.model_dump(include={"num_cpus", "num_gpus"}),
        autoscaling_config=fleet.model_dump(
            include={"min_replicas", "max_replicas", "target_ongoing_requests"}
        ),
        max_ongoing_requests=_ONGOING_REQUESTS,
        max_queued_requests=_ONGOING_REQUESTS * fleet.max_replicas,
        logging_config={"enable_access_log": False},  # it would log paths, and costs every request
    )
    return deployment.bind()


def _replica_app(bundles: dict[str, Path], config: Config, keys: list[Key]) -> Gate:
    context = import_extra("ray.serve", "ray").get_replica_context()
    logging.config.dictConfig(log_config())
    service = lone_service(bundles, config, PrintedProgress())
    metrics = FleetMetrics(
        config.redis_url or "",
        f"{context.app_name}+{min(bundles)}",
        context.replica_id.unique_id,
        service.scrape,
    )
    with TemporaryDirectory(prefix="hoplane-") as folder:  # the rates stay mapped, and unshared
        access = Access(keys, config.no_auth, Path(folder))
    app = create_app(service, None, access, metrics.scrape)
    freeze_heap()
    return app
