"""Mini-batch training with early stopping."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from hoplane_engine.arrays import Rows
from hoplane_engine.graph import Adjacency
from hoplane_variants.architectures import Network
from hoplane_variants.errors import TrainingError
from hoplane_variants.lowering import lower
from hoplane_variants.minibatch import Inputs, forward
from hoplane_variants.objective import Loss

BATCH_SIZE = 1024
LEARNING_RATE = 0.005
WEIGHT_DECAY = 5e-4

# Training stops once both have passed without a better loss: a small graph's epoch is one step.
PATIENCE_EPOCHS = 4
PATIENCE_STEPS = 30


@dataclass(frozen=True)
class Course:
    """What every variant is trained on. An inductive build hides nodes from both adjacencies."""

    loss: Loss
    train: Rows
    train_edges: Adjacency
    stop: Rows
    stop_edges: Adjacency
    epochs: int


def make_optimiser(network: Network) -> torch.optim.Optimizer:
    parameters = network.model.parameters()
    return torch.optim.Adam(parameters, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)


def run_epoch(
    network: Network,
    optimiser: torch.optim.Optimizer,
    inputs: Inputs,
    course: Course,
    rng: np.random.Generator,
) -> None:
    inputs = replace(inputs, adjacency=course.train_edges)
    # Even batches: a last one of a single node would upset batch normalisation.
    for n_id in np.array_split(rng.permutation(course.train), _steps(course)):
        optimiser.zero_grad()
        course.loss(forward(network, inputs, n_id, rng), n_id).backward()  # type: ignore[no-untyped-call]
        optimiser.step()


def train(
    network: Network, inputs: Inputs, course: Course, seed: int, advance: Callable[[int], None]
) -> tuple[int, float]:
    """Leave `network` as it was at the least loss on the stop nodes; return that epoch and loss."""
    rng, model, optimiser = (
        np.random.default_rng(seed),
        network.model.train(),
        make_optimiser(network),
    )
    patience = max(PATIENCE_EPOCHS, PATIENCE_STEPS // _steps(course))
    best_loss, best_epoch, best_state = math.inf, 0, None
    for epoch in range(1, course.epochs + 1):
        run_epoch(network, optimiser, inputs, course, rng)
        advance(1)
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            break
        logits = replace(inputs, adjacency=course.stop_edges).logits(lower(network), course.stop)
        loss = course.loss(torch.from_numpy(logits), course.stop).item()
        if loss < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= patience:
            break
    if best_state is None:
        raise TrainingError(f"training on {inputs.width} columns diverged: its loss is not finite")
    model.load_state_dict(best_state)
    model.eval()
    return best_epoch, best_loss


def _steps(course: Course) -> int:
    return math.ceil(len(course.train) / BATCH_SIZE)
