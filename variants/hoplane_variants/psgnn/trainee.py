"""Algorithm 1."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.task import Calibration
from hoplane_variants.architectures.network import Network
from hoplane_variants.minibatch import Inputs
from hoplane_variants.psgnn.edge_mask import EdgeMask
from hoplane_variants.psgnn.guidance import Guidance
from hoplane_variants.psgnn.propagation import propagate
from hoplane_variants.psgnn.schedule import Round, schedule
from hoplane_variants.psgnn.weight_mask import WeightMask
from hoplane_variants.settings import Sparsities
from hoplane_variants.training import Course, Trainee

# The shares of the survivors that sprouting may swap. It favours edges between nodes that are
# certain already, so on a homophilic graph much of it costs accuracy.
_WEIGHT_REGROWTH = 0.2
_HOMOPHILIC_REGROWTH, _HETEROPHILIC_REGROWTH = 0.02, 0.3


class SparseTrainee(Trainee):
    """Reaches `target` after `pruning_epochs`. From then on, `course` holds its final edges."""

    def __init__(
        self,
        network: Network,
        inputs: Inputs,
        course: Course,
        guidance: Guidance,
        target: Sparsities,
        pruning_epochs: int,
    ) -> None:
        super().__init__(network, inputs, course)
        self._guidance, self._target = guidance, target
        self.edges, self.weights = EdgeMask(guidance.links), WeightMask(network.matrices)
        self._rounds, self._steps = schedule(pruning_epochs * self.steps_an_epoch), 0
        # Kept on the model, so that the best epoch's is restored with the weights.
        network.model.blend = self._alpha = torch.nn.Parameter(torch.ones((), device=inputs.device))
        self.optimiser.add_param_group({"params": [self._alpha]})

    @property
    def is_settled(self) -> bool:
        return not self._rounds

    def training_loss(self, logits: Tensor, n_id: Rows) -> Tensor:
        """Eq. 3.5. Training nodes are clamped, so their propagated labels are their own."""
        labels = self.inputs.tensor(self._guidance.seeds[n_id])
        return self.course.loss(labels + self._alpha * logits, n_id)

    def served_logits(self, n_id: Rows) -> Floats:
        """At the scale that training gave them, which calibration finds again in a bundle."""
        return self._alpha.item() * super().served_logits(n_id)

    def step(self, n_id: Rows) -> None:
        super().step(n_id)
        self.weights.apply()
        # The served logits lack it, so it must keep their order.
        self._alpha.detach().clamp_(min=0.01)
        self._steps += 1
        if self._steps in self._rounds:
            self._prune_and_sprout(self._rounds.pop(self._steps))

    def blend(self) -> Floats:
        """Eq. 3.4 for every node, with the GNN's logits as H."""
        seeds, course = self._guidance.seeds, self.course
        z = self.served_logits(np.arange(len(seeds), dtype=np.int32))
        z += propagate(self.inputs.backend, course.train_edges, seeds, course.train)
        return course.task.probabilities(z, Calibration())

    def _prune_and_sprout(self, stage: Round) -> None:
        graph, weights = (stage.progress * sparsity for sparsity in self._target)
        share = _HOMOPHILIC_REGROWTH if self._guidance.is_homophilic else _HETEROPHILIC_REGROWTH
        edges = self.edges.update(graph, stage.regrowth * share, self.blend())
        self.course = replace(self.course, train_edges=edges, stop_edges=edges)
        momenta = [self.optimiser.state[matrix]["exp_avg"] for matrix in self.network.matrices]
        self.weights.update(weights, stage.regrowth * _WEIGHT_REGROWTH, momenta)
