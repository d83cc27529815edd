"""Trains the models of one build, and keeps each finished one so that a build can resume."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import xxhash

from hoplane_engine import __version__
from hoplane_engine.arrays import Array
from hoplane_engine.backend import Backend
from hoplane_engine.progress import Progress
from hoplane_engine.writer import serialise
from hoplane_variants import architectures
from hoplane_variants.architectures.network import Network
from hoplane_variants.data.edges import among
from hoplane_variants.errors import DivergedError
from hoplane_variants.feature_tables import FeatureTable
from hoplane_variants.fits import Fit, read_fit, write_fit
from hoplane_variants.lowering import lower
from hoplane_variants.minibatch import Inputs
from hoplane_variants.objective import Loss
from hoplane_variants.preparation import Prepared
from hoplane_variants.reference import lower_checked
from hoplane_variants.settings import Settings
from hoplane_variants.training import Course, Trainee, train

_NOT_TRAINING = {
    "prune",
    "precision",
    "ranking",
    "threshold",
    "positive_label",
    "graph_version",
    "psgnn",
    "pruning_epochs",
}


@dataclass(frozen=True)
class Method:
    """Plain training. A method's repr holds all that sets its models apart."""

    def fit(
        self, network: Network, inputs: Inputs, course: Course, advance: Callable[[int], None]
    ) -> Fit:
        outcome = train(Trainee(network, inputs, course), course.settings.epochs, advance)
        return Fit(lower_checked(network, inputs), outcome, {})


class Trainer:
    def __init__(
        self,
        data: Prepared,
        settings: Settings,
        master: Network | None,
        backend: Backend,
        device: str,
        folder: Path,
        progress: Progress,
    ) -> None:
        self.settings, self.progress, self.course = settings, progress, make_course(data, settings)
        self.arch = master.name if master else settings.arch
        self.epochs_by_width: dict[int, int] = {}
        """How long each dense model trained."""
        self._master, self._backend, self._folder = master, backend, folder
        self._device = device
        self._adjacency = data.edges.adjacency
        self._trained: dict[str, Fit] = {}
        # A stored model is found by all that shaped it, so a stale one is never resumed.
        self._digest = xxhash.xxh3_128(
            f"{__version__}{data.task.metric}{settings.model_dump(exclude=_NOT_TRAINING)}".encode()
        )
        edges = self.course.stop_edges
        for array in (
            data.labels.y,
            data.split.train,
            data.split.stop,
            edges.indptr,
            edges.indices,
        ):
            self._digest.update(np.ascontiguousarray(array).data)
        if master:
            lowered = lower(master)
            self._digest.update(
                serialise(lowered.weights) + f"{lowered.plan}{master.model.dropout}".encode()
            )

    def inputs(self, table: FeatureTable) -> Inputs:
        return Inputs(
            self._backend, table.values, table.values.shape[1], self._adjacency, self._device
        )

    def create(self, features: Array, scale: Array) -> Network:
        if self._master:
            return self._master.narrowed(features, scale)
        return architectures.create(self.settings, len(features), len(self.course.task.classes))

    def fit(self, level: str, table: FeatureTable, method: Method | None = None) -> Fit:
        name, digest = f"{self.arch}-{level}", self._digest.copy()
        for part in (table.values.data, table.scaling.to_array().data, repr(method).encode()):
            digest.update(part)
        key = digest.hexdigest()
        if key not in self._trained:
            path = self._folder / f"{key}.safetensors"
            if fit := read_fit(path):
                self.progress.say(f"Resumed {name} from the interrupted build")
            else:
                write_fit(path, fit := self._train(name, table, method or Method()))
                columns = len(fit.extras.get("columns", table.scaling.features))
                epoch = fit.outcome.best_epoch
                self.progress.say(f"Trained {name}: {columns} columns, best epoch {epoch}")
            self._trained[key] = fit
        if method is None:
            self.epochs_by_width[table.values.shape[1]] = self._trained[key].outcome.epochs
        return self._trained[key]

    def attempt(self, level: str, table: FeatureTable, method: Method | None = None) -> Fit | None:
        """`fit`, for a model that the bundle can do without."""
        try:
            return self.fit(level, table, method)
        except DivergedError as error:
            self.progress.say(f"Left out {self.arch}-{level}: {error}")
            return None

    def _train(self, name: str, table: FeatureTable, method: Method) -> Fit:
        inputs, scaling = self.inputs(table), table.scaling
        with (
            torch.random.fork_rng(devices=[self._device] if "cuda" in self._device else []),
            torch.enable_grad(),
            self.progress.task(f"Training {name}", self.settings.epochs) as advance,
        ):
            torch.manual_seed(self.settings.seed)
            network = self.create(scaling.features, scaling.scale / scaling.gain)
            return method.fit(network, inputs, self.course, advance)


def make_course(data: Prepared, settings: Settings) -> Course:
    train_edges = stop_edges = data.edges.adjacency
    if data.held_out is not None:
        visible = ~data.held_out
        stop_edges = among(stop_edges, visible)
        visible[data.split.stop] = False
        train_edges = among(stop_edges, visible)
    loss, split = Loss(data.task, data.labels, data.split.train), data.split
    return Course(data.task, loss, split.train, train_edges, split.stop, stop_edges, settings)
