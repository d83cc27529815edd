"""The paper's method: rank the columns by a full model, then retrain on the best of them."""

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.backend import Backend
from hoplane_engine.manifest import Variant
from hoplane_engine.progress import Progress
from hoplane_engine.scaling import Scaling
from hoplane_engine.writer import BundleWriter
from hoplane_variants.as_given import AsGiven
from hoplane_variants.feature_tables import FeatureTable
from hoplane_variants.lowering import Lowered
from hoplane_variants.minibatch import Inputs
from hoplane_variants.packing import put_variants
from hoplane_variants.preparation import Prepared
from hoplane_variants.ranking import RANKINGS, FirstLayer, rank_columns
from hoplane_variants.settings import Settings
from hoplane_variants.trainer import Fit, Trainer


def put_pruned(
    writer: BundleWriter,
    data: Prepared,
    settings: Settings,
    widths: dict[str, int],
    trainer: Trainer,
    master: AsGiven | None,
    backend: Backend,
    progress: Progress,
) -> list[Variant]:
    """Write a variant for each name in `widths`, in each precision."""
    raw = data.schema.encode(data.x[data.fitting])
    scaled = FeatureTable.make(data.x, data.schema, Scaling.fit(raw))

    def fit(name: str, table: FeatureTable) -> Fit:
        inputs = Inputs(backend, table.values, table.values.shape[1], data.edges.adjacency)
        return trainer.fit(name, inputs, table.scaling)

    if master:
        full, full_table = master.lowered, master.table
    else:
        full, full_table = fit(f"{settings.arch}-1x", scaled).lowered, scaled
    inputs = Inputs(backend, full_table.values, raw.shape[1], trainer.course.train_edges)
    layer = _first_layer(
        full, inputs, data.fitting, raw, settings.seed, full_table if master else None
    )

    name, narrowest = min(widths.items(), key=lambda level: level[1])
    rankings: list[str] = [settings.ranking]
    if settings.ranking == "auto":
        rankings = list(RANKINGS) if narrowest < inputs.width else ["saliency"]
    orders = {ranking: rank_columns(ranking, layer) for ranking in rankings}
    best = rankings[0]
    if len(rankings) > 1:
        losses = {
            ranking: fit(f"{name} by {ranking}", scaled.take(order[:narrowest])).stop_loss
            for ranking, order in orders.items()
        }
        best = min(losses, key=losses.__getitem__)
        figures = ", ".join(f"{ranking} {loss:.4f}" for ranking, loss in losses.items())
        progress.say(f"Ranking  {best}, by the loss on the early-stopping nodes: {figures}")

    order, variants = orders[best], []
    files = {
        p: scaled.write_prefixes(writer, order, widths.values(), p) for p in settings.precision
    }
    for name, width in widths.items():
        if width == len(order):
            lowered = full.reordered(order)
        else:
            lowered = fit(name, scaled.take(order[:width])).lowered
        tables = {precision: by_width[width] for precision, by_width in files.items()}
        variants += put_variants(writer, name, lowered, width, tables)
    return variants


def _first_layer(
    model: Lowered, inputs: Inputs, n_id: Array, raw: Array, seed: int, given: FeatureTable | None
) -> FirstLayer:
    """A user's weights are ranked in the units that they were trained in."""
    first = model.layers(inputs.width)[0]
    block = inputs.backend.sample(inputs.adjacency, n_id, first.aggregate.fanout)
    weight = first.dense[0].weight
    seen = inputs.aggregate(first.aggregate, block)[:, : weight.shape[1]]
    unit = given.scaling.scale.astype(np.float32) if given else np.float32(1)
    return FirstLayer(
        weight=weight.reshape(len(weight), -1, inputs.width) / unit,
        seen=seen.reshape(len(seen), -1, inputs.width) * unit,
        raw=raw,
        seed=seed,
        is_own=given is None,
    )
