"""The PSGNN paper's Table 1, by its protocol: the validation nodes stop training and choose
the settings, and the test nodes are only reported."""

import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
import torch

from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.cpu.pool import available_cores
from hoplane_engine.scaling import Scaling
from hoplane_variants import architectures
from hoplane_variants.data.sources import load
from hoplane_variants.data.split import Split, from_masks
from hoplane_variants.minibatch import Inputs
from hoplane_variants.preparation import prepare
from hoplane_variants.psgnn.guidance import Guidance
from hoplane_variants.psgnn.homophily import homophily, is_homophilic
from hoplane_variants.psgnn.trainee import SparseTrainee
from hoplane_variants.settings import Settings
from hoplane_variants.trainer import make_course
from hoplane_variants.training import Trainee, train
from markdown_table import print_table

CITATIONS = ("Cora", "CiteSeer", "PubMed")
GRAPHS = (*CITATIONS, "Cornell", "Texas", "Wisconsin", "Actor")
PAPER = {
    "MLP": (54.9, 53.7, 70.2, 71.6, 78.0, 82.2, 33.3),
    "GCN": (81.5, 70.3, 79.0, 45.7, 60.8, 52.6, 28.1),
    "PSGNN (GCN)": (81.4, 72.7, 80.4, 83.8, 83.8, 88.2, 36.9),
    "GAT": (83.0, 72.5, 79.0, 47.0, 62.2, 57.5, 28.3),
    "PSGNN (GAT)": (81.4, 73.1, 80.9, 81.1, 81.1, 86.3, 36.5),
    "APPNP": (83.8, 71.6, 79.7, 41.4, 61.6, 55.3, 29.4),
    "PSGNN (APPNP)": (83.5, 72.5, 80.5, 83.8, 81.1, 88.2, 38.4),
}
RUNS = 10
_TUNING_SEEDS = 3


class Score(NamedTuple):
    val: float
    test: float
    blend: float


def grid(graph: str, method: str) -> list[dict[str, Any]]:
    """`rows` divides each node's features by their sum; otherwise they are scaled as in a build."""
    arch = "gcn" if method == "MLP" else method.removeprefix("PSGNN").strip(" ()").lower()
    shared = {"arch": arch, "hidden": 64, "fanout": "all", "learning_rate": 0.01}
    if graph in CITATIONS:
        shared |= {
            "hidden": 256 if arch == "gcn" else 64,
            "input_dropout": 0.5,
        }
        choices, pairs = [(True, 5e-4), (True, 1.5e-3)], ["0.05:0.5", "0.1:0.9"]
    else:
        choices, pairs = [(False, 5e-3), (True, 5e-3), (True, 5e-4)], ["0.99:0.5"]
    if method.startswith("PSGNN"):
        shared["pruning_epochs"] = 100 if graph in CITATIONS else 50
    return [
        shared | {"rows": rows, "weight_decay": decay, "psgnn": pair}
        for rows, decay in choices
        for pair in (pairs if method.startswith("PSGNN") else ["none"])
    ]


_load = cache(load)


def score(root: Path, graph: str, method: str, options: dict[str, Any], run: int) -> Score:
    options, split = dict(options), 0 if graph in CITATIONS else run
    by_rows, dataset = options.pop("rows"), _load(f"pyg:{graph}", root)
    if method == "MLP":  # a GCN without edges
        dataset = replace(dataset, edge_index=dataset.edge_index[:, :0])
    settings = Settings.parse(**options, seed=run, split=split, directed=False, metric="accuracy")
    training, val, test = (part.astype(np.int32) for part in from_masks(dataset, split))
    data = replace(prepare(dataset, settings, None), split=Split(training, val, val, test))
    if by_rows:
        x = data.x / data.x.sum(axis=1, keepdims=True).clip(min=1e-9)
    else:
        x = Scaling.fit(data.x[training]).apply(data.x)

    torch.manual_seed(run)
    network = architectures.create(settings, x.shape[1], len(data.task.classes))
    inputs = Inputs(CpuBackend(threads=1), x, x.shape[1], data.edges.adjacency)
    lesson = network, inputs, make_course(data, settings)
    if settings.psgnn == "none":
        trainee = Trainee(*lesson)
    else:
        alike = is_homophilic(homophily(inputs.adjacency, data.labels, training))
        guidance = Guidance.find(data, inputs, alike, run)
        trainee = SparseTrainee(*lesson, guidance, settings.psgnn[0], settings.pruning_epochs)
    if graph in CITATIONS:
        trainee.patience = settings.epochs
    train(trainee, settings.epochs, lambda _: None)

    own = trainee.served_logits(np.arange(len(x), dtype=np.int32))
    blend = own if settings.psgnn == "none" else trainee.blend()
    return Score(
        *(
            100 * float((output.argmax(axis=1) == data.labels.y)[nodes].mean())
            for output, nodes in ((own, val), (own, test), (blend, test))
        )
    )


def cell(root: Path, graph: str, method: str) -> tuple[list[Score], dict[str, Any] | None]:
    """Ten seeds with one choice of settings; or ten splits, each choosing on its own nodes."""
    torch.set_num_threads(1)
    faiss.omp_set_num_threads(1)
    trial, choices = partial(score, root, graph, method), grid(graph, method)
    if graph not in CITATIONS:
        by_split = [[trial(options, run) for options in choices] for run in range(RUNS)]
        return [max(scores, key=lambda s: s.val) for scores in by_split], None
    tried = [[trial(options, run) for run in range(_TUNING_SEEDS)] for options in choices]
    best = max(range(len(choices)), key=lambda index: sum(s.val for s in tried[index]))
    others = [trial(choices[best], run) for run in range(_TUNING_SEEDS, RUNS)]
    return tried[best] + others, choices[best]


def run(data_root: Path) -> None:
    for graph in GRAPHS:  # PyG prepares its files once, before the workers read them
        _load(f"pyg:{graph}", data_root)
    rows, chosen = [], []
    with ProcessPoolExecutor(available_cores(), get_context("spawn")) as pool:
        cells = {m: [pool.submit(cell, data_root, graph, m) for graph in GRAPHS] for m in PAPER}
        for method, futures in cells.items():
            scores, options = zip(*(future.result() for future in futures), strict=True)
            ours = [_spread([s.test for s in runs]) for runs in scores]
            rows.append([method, *(f"{a} ({b})" for a, b in zip(ours, PAPER[method], strict=True))])
            if method.startswith("PSGNN"):
                rows.append(["its blend", *(_spread([s.blend for s in runs]) for runs in scores)])
                chosen.append(
                    [method, *(f"{o['psgnn']}, {o['weight_decay']}" for o in options if o)]
                )
    print_table(["Model", *GRAPHS], rows)
    print_table(["Sparsities and decay chosen", *CITATIONS], chosen)


def _spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"
