"""`score --ray-address`: each machine sweeps a part of the nodes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.bundle import Bundle
from hoplane_engine.devices import open_backend
from hoplane_engine.engine import Engine
from hoplane_engine.errors import BundleError, HoplaneError
from hoplane_engine.extras import import_extra
from hoplane_engine.prediction import Prediction

_LOGITS_A_PART = 1 << 27
_ROWS_A_CHUNK = 1 << 14


class RayCluster:
    def __init__(self, address: str, threads: int | None, device: str) -> None:
        """Parts recompute the hidden rows that they share, so by default a machine takes one."""
        self._ray = ray = import_extra("ray", "ray")
        try:
            ray.init(address, logging_level="error", log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise HoplaneError(f"cannot reach the Ray cluster at {address}: {error}") from None
        self._gpus = int(device.strip().lower().startswith("cuda"))
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cores = [int(m.get("CPU", 0)) for m in machines if m.get("GPU", 0) >= self._gpus]
        self._threads = threads or min(filter(None, cores), default=1)
        self._slots = sum(count // self._threads for count in cores)
        if not self._slots:
            raise HoplaneError(
                f"no machine of the cluster has {self._threads} CPUs{' and a GPU' * self._gpus}"
            )

    def sweep(
        self, engine: Engine, n_id: Rows, variant: str, _scratch: Path
    ) -> Iterator[Prediction]:
        """As `Engine.sweep_rows`."""
        ray, bundle, classes = self._ray, engine.bundle, len(engine.task.classes)
        count = min(max(self._slots, math.ceil(len(n_id) * classes / _LOGITS_A_PART)), len(n_id))
        task = ray.remote(
            num_cpus=self._threads, num_gpus=self._gpus, scheduling_strategy="SPREAD"
        )(_sweep)
        job = (
            bundle.path.resolve(),
            bundle.manifest.bundle_id,
            variant,
            self._threads,
            bool(self._gpus),
        )
        results = [
            task.remote(*job, part) for part in (np.array_split(n_id, count) if count else ())
        ]
        blank = engine.predict([], variant)
        while results:
            try:
                logits = ray.get(results.pop(0))
            except ray.exceptions.RayError as error:
                raise HoplaneError(
                    f"on the Ray cluster: {getattr(error, 'cause', error)}"
                ) from None
            for start in range(0, len(logits), _ROWS_A_CHUNK):
                yield replace(blank, logits=logits[start : start + _ROWS_A_CHUNK])


def _sweep(
    path: Path, bundle_id: str, variant: str, threads: int, on_gpu: bool, n_id: Rows
) -> Floats:
    engine = Engine(Bundle.open(path), open_backend("cuda" if on_gpu else "cpu", threads))
    if engine.bundle.manifest.bundle_id != bundle_id:
        raise BundleError(f"{path} is another build on one of the machines")
    with TemporaryDirectory(prefix="hoplane-") as scratch:
        engine.check(variant, Path(scratch))
        chunks = engine.sweep_rows(n_id.copy(), variant, Path(scratch))
        return np.concatenate([chunk.logits for chunk in chunks])
