"""Lowered models into a finished bundle: calibrated, scored, timed and published."""

from collections.abc import Mapping

from hoplane_engine import layout
from hoplane_engine.arrays import Array, Floats
from hoplane_engine.backend import Backend
from hoplane_engine.bundle import Bundle
from hoplane_engine.engine import Engine
from hoplane_engine.manifest import Manifest, Precision, Sparsity, Variant
from hoplane_engine.progress import Progress
from hoplane_engine.writer import BundleWriter
from hoplane_profiler import latency
from hoplane_profiler.calibration import calibrate
from hoplane_profiler.evaluate import evaluate
from hoplane_variants.data.split import Split
from hoplane_variants.lowering import Lowered
from hoplane_variants.reference import probe_nodes


def put_variants(
    writer: BundleWriter,
    name: str,
    lowered: Lowered,
    width: int,
    tables: Mapping[Precision, str],
    sparsity: Sparsity | None = None,
) -> list[Variant]:
    """One variant for each precision. They share the weights and, if sparse, the adjacency."""
    weights = layout.weights_file(name)
    writer.put_weights(weights, lowered.weights)
    return [
        Variant(
            name=f"{name}-{precision}",
            precision=precision,
            arithmetic="fp32" if precision == "fp32" else "bf16",
            table=table,
            columns=width,
            adjacency=name if sparsity else layout.FULL,
            weights=weights,
            plan=lowered.plan,
            sparsity=sparsity,
        )
        for precision, table in tables.items()
    ]


def calibrated(engine: Engine, variant: Variant, y: Array, split: Split) -> tuple[Variant, Floats]:
    """Also return the variant's logits for the stop nodes."""
    logits = engine.predict_rows(split.stop, variant.name).logits
    calibration = calibrate(engine.task, y[split.stop], logits)
    return variant.model_copy(update={"calibration": calibration}), logits


def publish(
    writer: BundleWriter,
    manifest: Manifest,
    y: Array,
    split: Split,
    backend: Backend,
    device: Backend,
    progress: Progress,
) -> Bundle:
    """`device` must reproduce the answers of `backend`, and is then timed."""
    engine, probe = Engine(writer.draft(manifest), backend), probe_nodes(manifest.num_nodes)
    files: dict[str, Array] = {layout.PROBE_NODES: probe}
    for variant in engine.variants:
        files[layout.probe_logits(variant)] = engine.predict_rows(probe, variant).logits
    if len(split.val):
        files |= evaluate(
            engine,
            y,
            trained_on=split.trained_on,
            val=split.val,
            test=split.test,
            scratch=writer.workspace,
            progress=progress,
        )
    for name, array in files.items():
        writer.put_array(name, array)
    complete = writer.draft(manifest)
    latency.measure(Engine(complete, device).warmed(), progress).write(complete)
    return writer.publish(manifest)
