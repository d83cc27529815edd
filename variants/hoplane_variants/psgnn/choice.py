"""Which PSGNN variants a build trains."""

from typing import NamedTuple

import numpy as np
import torch

from hoplane_variants.errors import SettingsError
from hoplane_variants.preparation import Prepared
from hoplane_variants.psgnn.homophily import homophily, is_homophilic
from hoplane_variants.psgnn.schedule import surviving
from hoplane_variants.settings import Settings, Sparsities
from hoplane_variants.trainer import Trainer

MAX_DEFAULT_NODES, MAX_DEFAULT_EDGES = 200_000, 5_000_000

_HOMOPHILIC = (Sparsities(0.1, 0.95), Sparsities(0.5, 0.98))
_HETEROPHILIC = (Sparsities(0.99, 0.9), Sparsities(0.8, 0.98))


class Choice(NamedTuple):
    target: Sparsities
    level: str
    width: int

    @property
    def name(self) -> str:
        graph, weights = (f"{100 * sparsity:.10g}" for sparsity in self.target)
        return f"psgnn-g{graph}-w{weights}" + f"-{self.level}" * (self.level != "1x")


class Choices(NamedTuple):
    models: list[Choice]
    is_homophilic: bool


def is_wanted(data: Prepared, settings: Settings, has_master: bool) -> bool:
    if settings.psgnn is None:
        edges = len(data.edges.adjacency.indices)
        is_small = len(data.x) <= MAX_DEFAULT_NODES and edges <= MAX_DEFAULT_EDGES
        return is_small and data.held_out is None and not has_master
    if settings.psgnn != "none" and data.held_out is not None:
        raise SettingsError(
            "--psgnn judges every edge in training, so it cannot go with --inductive or "
            "--time-column"
        )
    return settings.psgnn != "none"


def choose(data: Prepared, trainer: Trainer) -> Choices:
    """Each pair at the widest and at the narrowest level of --prune; by default, three of those."""
    asked, score = (
        trainer.settings.psgnn,
        homophily(data.edges.adjacency, data.labels, data.split.train),
    )
    widest, *others = trainer.settings.widths(len(data.schema.feature_names)).items()
    levels = [widest, *others[-1:]]
    if isinstance(asked, tuple):
        models = [Choice(target, *level) for target in asked for level in levels]
    else:
        mild, strong = _HOMOPHILIC if is_homophilic(score) else _HETEROPHILIC
        models = [*(Choice(mild, *level) for level in levels), Choice(strong, *widest)]
    viable = {}
    for choice in models:
        if not (flaw := _flaw(choice, trainer)):
            viable[choice.name] = choice
        elif asked and choice.width == widest[1]:
            raise SettingsError(f"--psgnn: {flaw}")
        else:
            trainer.progress.say(f"Left out {trainer.arch}-{choice.name}: {flaw}")
    measured = "too few edges join training nodes" if score is None else f"homophily {score:.2f}"
    kind = "homophilic" if is_homophilic(score) else "heterophilic"
    trainer.progress.say(f"PSGNN    takes the graph as {kind} ({measured})")
    return Choices(list(viable.values()), is_homophilic(score))


def _flaw(choice: Choice, trainer: Trainer) -> str | None:
    with torch.random.fork_rng(devices=[]):
        matrices = trainer.create(np.arange(choice.width), np.ones(choice.width)).matrices
    kept = surviving(sum(matrix.numel() for matrix in matrices), choice.target.weights)
    needed = len(matrices) * len(trainer.course.task.classes)
    if kept >= needed or not choice.target.weights:
        return None
    return (
        f"a weight sparsity of {choice.target.weights} leaves no model. On "
        f"{choice.width} columns it keeps {kept} weights, and a path to each class takes {needed}"
    )
