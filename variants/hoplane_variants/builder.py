"""The build: data > train 1x > rank columns > train pruned > lower > profile > bundle."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hoplane_engine import layout
from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.bundle import Bundle
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.engine import Engine
from hoplane_engine.manifest import Manifest, Variant
from hoplane_engine.plan import logits_agree
from hoplane_engine.progress import SILENT, Progress
from hoplane_engine.scaling import Scaling
from hoplane_engine.writer import BundleWriter
from hoplane_profiler import latency
from hoplane_profiler.evaluate import evaluate
from hoplane_variants.data.dataset import Dataset
from hoplane_variants.data.edges import Edges, connect
from hoplane_variants.data.labels import UNLABELLED, Labels
from hoplane_variants.data.split import Split, make_split
from hoplane_variants.errors import TrainingError
from hoplane_variants.lowering import Lowered, lower
from hoplane_variants.minibatch import Inputs
from hoplane_variants.ranking import rank_columns
from hoplane_variants.reference import pyg_logits
from hoplane_variants.settings import Settings
from hoplane_variants.tables import scale_features, write_tables
from hoplane_variants.training import train

_ADJACENCY = "full"
_PROBE_NODES = 16
_MAX_FITTING_NODES = 50_000


@dataclass(frozen=True)
class _Job:
    settings: Settings
    labels: Labels
    split: Split
    probe: Rows
    progress: Progress

    def fit(self, name: str, inputs: Inputs) -> Lowered:
        with self.progress.task(f"Training {name}", self.settings.epochs) as advance:
            trained = train(self.settings, inputs, self.labels, self.split, advance)
        lowered = lower(trained.network)
        served = lowered.logits(
            inputs.backend, inputs.table, inputs.width, inputs.adjacency, self.probe
        )
        if not logits_agree(served, pyg_logits(trained.network, inputs, self.probe), "fp32"):
            raise TrainingError(f"the engine does not reproduce PyG's answers for {name}")
        self.progress.say(
            f"Trained {name}: {inputs.width} columns, best epoch {trained.best_epoch}"
        )
        return lowered


def build_bundle(
    dataset: Dataset, out: Path, settings: Settings, progress: Progress = SILENT
) -> Bundle:
    with BundleWriter(out) as writer:
        split = make_split(dataset, settings.split, settings.seed)
        labels = dataset.labels.known_from(np.concatenate([split.train, split.stop, split.val]))
        num_nodes, columns = dataset.x.shape
        edges = connect(dataset.edge_index, np.arange(num_nodes), settings.directed)
        progress.say(_summary(dataset, edges, labels, split))
        writer.put_adjacency(_ADJACENCY, edges.adjacency)

        rng = np.random.default_rng(settings.seed)
        fitting = np.sort(rng.permutation(split.train)[:_MAX_FITTING_NODES])
        probe = rng.integers(num_nodes, size=_PROBE_NODES, dtype=np.int32)
        job = _Job(settings, labels, split, probe, progress)

        scaling = Scaling.fit(dataset.x[fitting])
        inputs = Inputs(CpuBackend(), scale_features(dataset.x, scaling), columns, edges.adjacency)
        master = job.fit(f"{settings.arch}-1x", inputs)
        order = rank_columns(master, inputs, fitting)
        _put_columns(writer, scaling, order)

        manifest = Manifest(
            num_nodes=num_nodes,
            num_edges=len(edges.adjacency.indices),
            directed=edges.directed,
            classes=labels.classes,
            metric="accuracy",
            variants=_put_variants(writer, job, inputs, master, order),
            build=settings.model_dump(mode="json"),
        )
        _profile(writer, manifest, job, inputs)
        return writer.publish(manifest)


def _put_columns(writer: BundleWriter, scaling: Scaling, order: Array) -> None:
    for name, array in (("order", order), ("centre", scaling.centre), ("scale", scaling.scale)):
        writer.put_array(f"columns/{name}.npy", array)


def _put_variants(
    writer: BundleWriter, job: _Job, inputs: Inputs, master: Lowered, order: Array
) -> tuple[Variant, ...]:
    settings = job.settings
    widths = settings.widths(inputs.width)
    tables = {
        precision: write_tables(writer, inputs.table, order, list(widths.values()), precision)
        for precision in settings.precision
    }
    variants = []
    for level, width in widths.items():
        name = f"{settings.arch}-{level}"
        if width == inputs.width:
            lowered = master.reordered(order)
        else:
            kept: Floats = inputs.table.take(order[:width], axis=1)
            lowered = job.fit(name, replace(inputs, table=kept, width=width))
        weights = f"weights/{name}.safetensors"
        writer.put_weights(weights, lowered.weights)
        variants += [
            Variant(
                name=f"{name}-{precision}",
                precision=precision,
                arithmetic="fp32" if precision == "fp32" else "bf16",
                table=files[width],
                columns=width,
                adjacency=_ADJACENCY,
                weights=weights,
                plan=lowered.plan,
            )
            for precision, files in tables.items()
        ]
    return tuple(variants)


def _profile(writer: BundleWriter, manifest: Manifest, job: _Job, inputs: Inputs) -> None:
    engine, split = Engine(writer.draft(manifest), inputs.backend), job.split
    trained_on = np.concatenate([split.train, split.stop])
    files = evaluate(engine, job.labels.y, trained_on, split.val, split.test, job.progress)
    files[layout.PROBE_NODES] = job.probe
    for variant in engine.variants:
        files[layout.probe_logits(variant)] = engine.predict(job.probe, variant).logits
    for name, array in files.items():
        writer.put_array(name, array)
    complete = writer.draft(manifest)
    latency.measure(Engine(complete, inputs.backend), job.progress).write(complete)


def _summary(dataset: Dataset, edges: Edges, labels: Labels, split: Split) -> str:
    nodes, columns = dataset.x.shape
    direction = "directed, from source to target" if edges.directed else "undirected, counted twice"
    unlabelled = np.count_nonzero(dataset.labels.y == UNLABELLED)
    return (
        f"Nodes    {nodes:,}, with {columns:,} columns; {unlabelled:,} have no label\n"
        f"Edges    {len(edges.adjacency.indices):,} ({direction}); "
        f"{edges.merged:,} repeats merged\n"
        f"Classes  {len(labels.classes):,}, scored by accuracy\n"
        f"Split    {split.origin}: {len(split.train):,} training, {len(split.stop):,} early "
        f"stopping, {len(split.val):,} validation, {len(split.test):,} test"
    )
