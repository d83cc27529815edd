"""The build: data > train 1x > rank columns > train pruned and PSGNN > lower > profile > bundle."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hoplane_engine import layout
from hoplane_engine.backend import Backend
from hoplane_engine.bundle import Bundle
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.engine import Engine
from hoplane_engine.manifest import Manifest, Precision, Variant
from hoplane_engine.node_ids import id_files
from hoplane_engine.progress import SILENT, Progress
from hoplane_engine.writer import BundleWriter
from hoplane_variants import thresholds
from hoplane_variants.as_given import AsGiven
from hoplane_variants.data.dataset import Dataset
from hoplane_variants.data.split import is_own
from hoplane_variants.errors import DivergedError, ModelError
from hoplane_variants.packing import calibrated, publish
from hoplane_variants.preparation import Prepared, prepare
from hoplane_variants.pruning import put_pruned, rank
from hoplane_variants.psgnn import choice
from hoplane_variants.psgnn.method import put_sparse
from hoplane_variants.settings import Settings
from hoplane_variants.summary import summarise
from hoplane_variants.trainer import Trainer
from hoplane_variants.user_model import UserModel


def build_bundle(
    dataset: Dataset,
    out: Path,
    settings: Settings,
    progress: Progress = SILENT,
    master: UserModel | None = None,
    device: Backend | None = None,
) -> Bundle:
    """`device` trains, and is timed. The bundle's answers and evidence come from the CPU."""
    if master is None:
        _ = settings.own_fanouts  # refuses a --fanout of the wrong length
    if settings.graph_version is not None:
        dataset = replace(dataset, graph_version=settings.graph_version, log_id=None)
    with BundleWriter(out) as writer:
        data, backend = prepare(dataset, settings, master), CpuBackend()
        device = device or backend
        progress.say("\n".join([summarise(data), *(master.notes if master else ())]))
        _put_source(writer, data, dataset.ids)
        variants = _put_variants(writer, data, settings, master, backend, device.device, progress)
        manifest = Manifest(
            num_nodes=len(data.x),
            num_edges=len(data.edges.adjacency.indices),
            directed=data.edges.directed,
            graph_version=dataset.graph_version,
            log_id=dataset.log_id,
            inputs=data.schema,
            task=data.task,
            reference=variants[0].name if master else None,
            own_split=is_own(dataset, settings.split),
            stop_from_training=data.split.stop_from_training,
            variants=tuple(variants),
            build=settings.model_dump(mode="json", exclude_defaults=True),
        )
        if len(data.split.stop):
            manifest = _calibrate(Engine(writer.draft(manifest), backend), data, settings, progress)
        return publish(writer, manifest, data.labels.y, data.split, backend, device, progress)


def _put_source(writer: BundleWriter, data: Prepared, ids: list[str] | None) -> None:
    writer.put_array(layout.NODE_KEYS, data.keys)
    writer.put_adjacency(layout.FULL, data.edges.adjacency, data.edges.directed)
    files = {layout.RAW_FEATURES: data.x, layout.LABELS: data.labels.y}
    files |= data.split.files()
    for name, array in (files | (id_files(ids) if ids else {})).items():
        writer.put_array(name, array)


def _put_variants(
    writer: BundleWriter,
    data: Prepared,
    settings: Settings,
    master: UserModel | None,
    backend: Backend,
    device: str,
    progress: Progress,
) -> list[Variant]:
    columns = len(data.schema.feature_names)
    widths, variants, given = settings.widths(columns), [], None
    wants_psgnn = choice.is_wanted(data, settings, has_master=master is not None)
    if master:
        given = _check_master(writer, data, master, backend, progress)
        precisions: dict[Precision, None] = {"fp32": None}
        if columns in widths.values():
            precisions |= dict.fromkeys(settings.precision)
        variants = given.put(writer, f"{master.network.name}-1x", precisions)
        widths = {level: width for level, width in widths.items() if width < columns}
    if widths or wants_psgnn:
        network = master.network if master else None
        trainer = Trainer(data, settings, network, backend, device, writer.workspace, progress)
        choices = choice.choose(data, trainer) if wants_psgnn else None
        ranked = rank(data, trainer, given)
        variants += put_pruned(writer, ranked, widths, trainer)
        if choices and choices.models:
            variants += put_sparse(writer, data, ranked, choices, trainer)
    if not variants:
        raise DivergedError("every variant diverged; try a lower --learning-rate")
    return variants


def _check_master(
    writer: BundleWriter, data: Prepared, master: UserModel, backend: Backend, progress: Progress
) -> AsGiven:
    if text := [column.name for column in data.schema.columns if column.kind == "category"]:
        raise ModelError(
            f"column {text[0]!r} is text. Give the model the numbers that it was trained on, "
            "or list the column in --exclude-columns"
        )
    features = np.arange(len(data.schema.feature_names))
    given = AsGiven.check(master, data.x, data.schema, features, data.edges.adjacency, backend)
    if master.expected_logits is not None:
        given.compare(master.expected_logits, writer)
        progress.say("The logits match --check-logits on every node")
    if data.edges.merged:
        progress.say("If the model saw the repeated edges twice, its answers here will differ")
    return given


def _calibrate(engine: Engine, data: Prepared, settings: Settings, progress: Progress) -> Manifest:
    """The first variant, the widest, sets the threshold."""
    manifest, task, y = engine.bundle.manifest, data.task, data.labels.y
    variants, logits = zip(
        *(calibrated(engine, v, y, data.split) for v in manifest.variants), strict=True
    )
    if task.thresholds:
        evidence = (y[data.split.stop], logits[0], variants[0].calibration)
        if settings.threshold is None and manifest.reference:
            task = thresholds.with_own_boundary(task, variants[0].calibration)
        elif settings.threshold is None:
            task = thresholds.with_best_f1(task, *evidence)
        progress.say(thresholds.describe(task, *evidence))
    return manifest.model_copy(update={"variants": variants, "task": task})
