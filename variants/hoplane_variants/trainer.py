"""Trains the models of one build, and keeps each finished one so that a build can resume."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import torch
import xxhash

from hoplane_engine.arrays import Array
from hoplane_engine.plan import Plan
from hoplane_engine.progress import Progress
from hoplane_engine.scaling import Scaling
from hoplane_engine.writer import serialise
from hoplane_variants import architectures
from hoplane_variants.architectures import Network
from hoplane_variants.data.edges import among
from hoplane_variants.lowering import Lowered, lower
from hoplane_variants.minibatch import Inputs
from hoplane_variants.objective import Loss
from hoplane_variants.preparation import Prepared
from hoplane_variants.reference import lower_checked
from hoplane_variants.settings import Settings
from hoplane_variants.training import Course, train

_NOT_TRAINING = {"prune", "precision", "ranking", "threshold", "positive_label", "graph_version"}


class Fit(NamedTuple):
    lowered: Lowered
    stop_loss: float


class Trainer:
    def __init__(
        self,
        data: Prepared,
        settings: Settings,
        master: Network | None,
        folder: Path,
        progress: Progress,
    ) -> None:
        self._settings, self._master, self._classes = settings, master, len(data.task.classes)
        self._folder, self._progress = folder, progress
        self.course = make_course(data, settings)
        self._trained: dict[str, Fit] = {}
        # A stored model is found by all that shaped it, so a stale one is never resumed.
        self._digest = xxhash.xxh3_128(
            f"{version('hoplane')}{data.task.metric}{settings.model_dump(exclude=_NOT_TRAINING)}".encode()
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

    def fit(self, name: str, inputs: Inputs, scaling: Scaling) -> Fit:
        """Train on `inputs`, whose columns `scaling` made."""
        digest = self._digest.copy()
        for array in (inputs.table, scaling.to_array()):
            digest.update(array.data)
        key = digest.hexdigest()
        if key not in self._trained:
            path = self._folder / f"{key}.safetensors"
            if stored := _read(path):
                self._progress.say(f"Resumed {name} from the interrupted build")
            self._trained[key] = stored or self._train(name, inputs, scaling, path)
        return self._trained[key]

    def _train(self, name: str, inputs: Inputs, scaling: Scaling, path: Path) -> Fit:
        settings = self._settings
        with (
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            self._progress.task(f"Training {name}", settings.epochs) as advance,
        ):
            torch.manual_seed(settings.seed)
            network = self._create(scaling.features, scaling.scale / scaling.gain)
            epoch, loss = train(network, inputs, self.course, settings.seed, advance)
        fit = Fit(lower_checked(network, inputs), loss)
        _write(path, fit)
        self._progress.say(f"Trained {name}: {inputs.width} columns, best epoch {epoch}")
        return fit

    def _create(self, features: Array, scale: Array) -> Network:
        if self._master:
            return self._master.narrowed(features, scale)
        settings = self._settings
        fanouts = settings.fanouts(settings.layers, sampled=True)
        return architectures.create(
            settings.arch, len(features), settings.hidden, self._classes, fanouts
        )


def make_course(data: Prepared, settings: Settings) -> Course:
    train_edges = stop_edges = data.edges.adjacency
    if data.held_out is not None:
        visible = ~data.held_out
        stop_edges = among(stop_edges, visible)
        visible[data.split.stop] = False
        train_edges = among(stop_edges, visible)
    loss, split = Loss(data.task, data.labels, data.split.train), data.split
    return Course(loss, split.train, train_edges, split.stop, stop_edges, settings.epochs)


def _write(path: Path, fit: Fit) -> None:
    notes = {"plan": fit.lowered.plan.model_dump_json(), "loss": repr(fit.stop_loss)}
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(serialise(fit.lowered.weights, notes))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _read(path: Path) -> Fit | None:
    try:
        with safetensors.safe_open(path, "np") as file:
            notes = file.metadata()
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (FileNotFoundError, safetensors.SafetensorError):
        return None
    return Fit(Lowered(Plan.model_validate_json(notes["plan"]), weights), float(notes["loss"]))
