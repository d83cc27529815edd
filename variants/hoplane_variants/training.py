"""Mini-batch training with early stopping."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.graph import Adjacency
from hoplane_engine.task import Task
from hoplane_variants.architectures.network import Network
from hoplane_variants.errors import DivergedError
from hoplane_variants.lowering import lower
from hoplane_variants.minibatch import Inputs, forward
from hoplane_variants.objective import Loss
from hoplane_variants.settings import DEEP, Settings

BATCH_SIZE = 1024

# Training stops once both have passed without a better loss: a small graph's epoch is one step.
PATIENCE_EPOCHS = 4
PATIENCE_STEPS = 30


@dataclass(frozen=True)
class Course:
    """What every variant is trained on. An inductive build hides nodes from both adjacencies."""

    task: Task
    loss: Loss
    train: Rows
    train_edges: Adjacency
    stop: Rows
    stop_edges: Adjacency
    settings: Settings


class Outcome(NamedTuple):
    best_epoch: int
    epochs: int
    stop_loss: float


class Trainee:
    """A network in training."""

    def __init__(self, network: Network, inputs: Inputs, course: Course) -> None:
        self.network, self.inputs, self.course = network, inputs, course
        settings = course.settings
        self.rng = np.random.default_rng(settings.seed)
        self.optimiser = torch.optim.Adam(
            network.model.to(inputs.device).train().parameters(),
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        # Any batch of a deep model reads most of the graph, so a smaller one saves nothing.
        is_deep = len(network.fanouts) >= DEEP and not any(network.fanouts)
        self.steps_an_epoch = 1 if is_deep else math.ceil(len(course.train) / BATCH_SIZE)
        self.patience = max(PATIENCE_EPOCHS, PATIENCE_STEPS // self.steps_an_epoch)

    @property
    def is_settled(self) -> bool:
        """Whether the network could be served as it is."""
        return True

    def run_epoch(self) -> None:
        # Even batches: a last one of a single node would upset batch normalisation.
        for n_id in np.array_split(self.rng.permutation(self.course.train), self.steps_an_epoch):
            self.step(n_id)

    def step(self, n_id: Rows) -> None:
        self.optimiser.zero_grad()
        inputs = replace(self.inputs, adjacency=self.course.train_edges)
        logits = forward(self.network, inputs, n_id, self.rng, self.course.settings.input_dropout)
        self.training_loss(logits, n_id).backward()  # type: ignore[no-untyped-call]
        self.optimiser.step()

    def training_loss(self, logits: Tensor, n_id: Rows) -> Tensor:
        return self.course.loss(logits, n_id)

    def stop_loss(self) -> float:
        logits = torch.from_numpy(self.served_logits(self.course.stop))
        return self.course.loss(logits, self.course.stop).item()

    def served_logits(self, n_id: Rows) -> Floats:
        inputs = replace(self.inputs, adjacency=self.course.stop_edges)
        return inputs.logits(lower(self.network), n_id)


def train(trainee: Trainee, epochs: int, advance: Callable[[int], None]) -> Outcome:
    """Leave the network on the host, as it was at the least loss on the stop nodes."""
    model = trainee.network.model
    best_loss, best_epoch, best_state = math.inf, 0, None
    for epoch in range(1, epochs + 1):
        trainee.run_epoch()
        advance(1)
        if not torch.stack([p.detach().sum() for p in model.parameters()]).isfinite().all():
            break
        if not trainee.is_settled:
            continue
        if (loss := trainee.stop_loss()) < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= trainee.patience:
            break
    if best_state is None:
        raise DivergedError("training diverged, so that its loss is not finite")
    model.load_state_dict(best_state)
    model.cpu().eval()
    return Outcome(best_epoch, epoch, best_loss)
