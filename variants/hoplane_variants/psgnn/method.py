"""Trains PSGNN models, compacts them, and writes each with its own columns and edges."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hoplane_engine import layout
from hoplane_engine.graph import Adjacency
from hoplane_engine.manifest import Sparsity, Variant
from hoplane_engine.writer import BundleWriter
from hoplane_variants.architectures.network import Network
from hoplane_variants.compaction import compact
from hoplane_variants.errors import DivergedError
from hoplane_variants.fits import Fit
from hoplane_variants.lowering import lower
from hoplane_variants.minibatch import Inputs
from hoplane_variants.packing import put_variants
from hoplane_variants.preparation import Prepared
from hoplane_variants.pruning import Ranked
from hoplane_variants.psgnn.choice import Choices
from hoplane_variants.psgnn.guidance import Guidance
from hoplane_variants.psgnn.trainee import SparseTrainee
from hoplane_variants.reference import check
from hoplane_variants.settings import Settings, Sparsities
from hoplane_variants.trainer import Method, Trainer
from hoplane_variants.training import Course, train

_LONGER = 1.5


@dataclass(frozen=True)
class Psgnn(Method):
    target: Sparsities
    pruning_epochs: int
    epochs: int
    guidance: Guidance = field(repr=False)

    def fit(
        self, network: Network, inputs: Inputs, course: Course, advance: Callable[[int], None]
    ) -> Fit:
        trainee = SparseTrainee(
            network, inputs, course, self.guidance, self.target, self.pruning_epochs
        )
        outcome = train(trainee, self.epochs, advance)
        lowered, columns = compact(lower(network), inputs.width)
        products = [dense for layer in lowered.layers(len(columns)) for dense in layer.dense]
        if not all(dense.weight.any() or dense.residual for dense in products):
            raise DivergedError("pruning cut every path from the features to the logits")
        check(network, inputs, lowered, columns)
        edges, adjacency = trainee.edges, trainee.course.stop_edges
        extras = {
            "columns": columns,
            "indptr": adjacency.indptr,
            "indices": adjacency.indices,
            "predictions": edges.predictions,
            "figures": np.array([edges.sparsity, trainee.weights.sparsity, edges.cutoff]),
        }
        return Fit(lowered, outcome, extras)


def paced(settings: Settings, dense_epochs: int) -> tuple[int, int]:
    """The epochs of pruning, and the most in all. The dense model shows how many the data needs."""
    if settings.pruning_epochs:
        return settings.pruning_epochs, settings.epochs
    epochs = min(int(_LONGER * dense_epochs), settings.epochs)
    return (epochs + 1) // 2, epochs


def put_sparse(
    writer: BundleWriter, data: Prepared, ranked: Ranked, choices: Choices, trainer: Trainer
) -> list[Variant]:
    settings, variants = trainer.settings, []
    with trainer.progress.task("Finding candidate edges", 1):
        guidance = Guidance.find(
            data, trainer.inputs(ranked.scaled), choices.is_homophilic, settings.seed
        )
    for choice in choices.models:
        pace = paced(settings, trainer.epochs_by_width.get(choice.width, settings.epochs))
        table = ranked.top(choice.width)
        if fit := trainer.attempt(choice.name, table, Psgnn(choice.target, *pace, guidance)):
            name, columns = f"{trainer.arch}-{choice.name}", fit.extras["columns"]
            tables = {p: table.write(writer, name, columns, p) for p in settings.precision}
            sparsity = _put_graph(writer, name, fit, data.edges.directed)
            variants += put_variants(writer, name, fit.lowered, len(columns), tables, sparsity)
    return variants


def _put_graph(writer: BundleWriter, name: str, fit: Fit, directed: bool) -> Sparsity:
    writer.put_adjacency(name, Adjacency(fit.extras["indptr"], fit.extras["indices"]), directed)
    writer.put_array(predictions := layout.edge_predictions(name), fit.extras["predictions"])
    graph, weights, cutoff = fit.extras["figures"].tolist()
    return Sparsity(graph=graph, weights=weights, predictions=predictions, cutoff=cutoff)
