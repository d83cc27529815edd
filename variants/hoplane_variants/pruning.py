"""The paper's method: rank the columns by a full model, then retrain on the best of them."""

from dataclasses import dataclass, replace

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.manifest import Variant
from hoplane_engine.scaling import Scaling
from hoplane_engine.writer import BundleWriter
from hoplane_variants.as_given import AsGiven
from hoplane_variants.feature_tables import FeatureTable
from hoplane_variants.lowering import Lowered
from hoplane_variants.minibatch import Inputs
from hoplane_variants.packing import put_variants
from hoplane_variants.preparation import Prepared
from hoplane_variants.ranking import RANKINGS, FirstLayer, rank_columns
from hoplane_variants.trainer import Trainer


@dataclass(frozen=True)
class Ranked:
    scaled: FeatureTable
    order: Array
    """The columns of `scaled`, the best first."""
    full: Lowered

    def top(self, width: int) -> FeatureTable:
        return self.scaled.take(self.order[:width])


def rank(data: Prepared, trainer: Trainer, master: AsGiven | None) -> Ranked:
    settings, raw = trainer.settings, data.schema.encode(data.x[data.fitting])
    scaled = FeatureTable.make(data.x, data.schema, Scaling.fit(raw))
    if master:
        full, full_table = master.lowered, master.table
    else:
        full, full_table = trainer.fit("1x", scaled).lowered, scaled
    inputs = replace(trainer.inputs(full_table), adjacency=trainer.course.train_edges)
    layer = _first_layer(
        full, inputs, data.fitting, raw, settings.seed, full_table if master else None
    )

    level, narrowest = list(settings.widths(inputs.width).items())[-1]
    rankings: list[str] = [settings.ranking]
    if settings.ranking == "auto":
        rankings = list(RANKINGS) if narrowest < inputs.width else ["saliency"]
    options = {name: Ranked(scaled, rank_columns(name, layer), full) for name in rankings}
    if len(options) == 1:
        return options[rankings[0]]
    fits = {
        name: trainer.attempt(f"{level} by {name}", ranked.top(narrowest))
        for name, ranked in options.items()
    }
    losses = {name: fit.outcome.stop_loss if fit else np.inf for name, fit in fits.items()}
    best = min(losses, key=losses.__getitem__)
    figures = ", ".join(f"{name} {loss:.4f}" for name, loss in losses.items())
    trainer.progress.say(f"Ranking  {best}, by the loss on the early-stopping nodes: {figures}")
    return options[best]


def put_pruned(
    writer: BundleWriter, ranked: Ranked, widths: dict[str, int], trainer: Trainer
) -> list[Variant]:
    """Write a variant for each level in `widths`, in each precision."""
    models = {}
    for level, width in widths.items():
        if width == len(ranked.order):
            models[level] = ranked.full.reordered(ranked.order)
        elif fit := trainer.attempt(level, ranked.top(width)):
            models[level] = fit.lowered
    kept, variants = [widths[level] for level in models], []
    files = {
        precision: ranked.scaled.write_prefixes(writer, ranked.order, kept, precision)
        for precision in trainer.settings.precision
    }
    for (level, lowered), width in zip(models.items(), kept, strict=True):
        tables = {precision: by_width[width] for precision, by_width in files.items()}
        variants += put_variants(writer, f"{trainer.arch}-{level}", lowered, width, tables)
    return variants


def _first_layer(
    model: Lowered, inputs: Inputs, n_id: Array, raw: Array, seed: int, given: FeatureTable | None
) -> FirstLayer:
    """A user's weights are ranked in the units that they were trained in."""
    first = model.layers(inputs.width)[0]
    block = inputs.backend.sample(inputs.adjacency, n_id, first.aggregate.sampling)
    weight, groups = first.dense[0].weight, len(first.dense[0].groups)
    seen = inputs.aggregate(replace(first, dense=[]), block)[:, : groups * weight.shape[1]]
    seen = seen.reshape(len(seen), groups, -1).mean(axis=1)  # what the heads see is much alike
    unit = given.scaling.scale.astype(np.float32) if given else np.float32(1)
    return FirstLayer(
        weight=weight.reshape(len(weight), -1, inputs.width) / unit,
        seen=seen.reshape(len(seen), -1, inputs.width) * unit,
        raw=raw,
        seed=seed,
        is_own=given is None,
    )
