"""Mini-batch training with early stopping."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from hoplane_engine.arrays import Rows
from hoplane_variants import architectures
from hoplane_variants.architectures import Network
from hoplane_variants.data.labels import Labels
from hoplane_variants.data.split import Split
from hoplane_variants.errors import TrainingError
from hoplane_variants.lowering import lower
from hoplane_variants.minibatch import Inputs, forward
from hoplane_variants.settings import Settings

BATCH_SIZE = 1024
LEARNING_RATE = 0.005
WEIGHT_DECAY = 5e-4

# Training stops once both have passed without a better loss: a small graph's epoch is one step.
PATIENCE_EPOCHS = 4
PATIENCE_STEPS = 30


@dataclass(frozen=True)
class Trained:
    network: Network
    best_epoch: int


def train(
    settings: Settings, inputs: Inputs, labels: Labels, split: Split, advance: Callable[[], None]
) -> Trained:
    """Return the network as it was after the epoch with the least loss on `split.stop`."""
    rng = np.random.default_rng(settings.seed)
    y = torch.from_numpy(labels.y).long()
    steps_an_epoch = math.ceil(len(split.train) / BATCH_SIZE)
    patience = max(PATIENCE_EPOCHS, PATIENCE_STEPS // steps_an_epoch)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        network = architectures.create(
            settings.arch,
            inputs.width,
            settings.hidden,
            len(labels.classes),
            settings.layer_fanouts,
        )
        model = network.model
        optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
        best_loss, best_epoch, best_state = math.inf, 0, None
        for epoch in range(1, settings.epochs + 1):
            # Even batches: a last one of a single node would upset batch normalisation.
            for n_id in np.array_split(rng.permutation(split.train), steps_an_epoch):
                optimiser.zero_grad()
                cross_entropy(forward(network, inputs, n_id, rng), y[n_id]).backward()  # type: ignore[no-untyped-call]
                optimiser.step()
            advance()
            if not all(parameter.isfinite().all() for parameter in model.parameters()):
                break
            loss = _served_loss(network, inputs, split.stop, y)
            if loss < best_loss:
                best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(model.state_dict())
            elif epoch - best_epoch >= patience:
                break
    if best_state is None:
        raise TrainingError(f"training on {inputs.width} columns diverged: its loss is not finite")
    model.load_state_dict(best_state)
    model.eval()
    return Trained(network, best_epoch)


def _served_loss(network: Network, inputs: Inputs, n_id: Rows, y: torch.Tensor) -> float:
    lowered = lower(network)
    logits = lowered.logits(inputs.backend, inputs.table, inputs.width, inputs.adjacency, n_id)
    return cross_entropy(torch.from_numpy(logits), y[n_id]).item()
