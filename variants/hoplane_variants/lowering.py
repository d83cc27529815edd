"""Torch modules into a plan and its weights."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Backend
from hoplane_engine.executor import execute
from hoplane_engine.graph import Adjacency
from hoplane_engine.plan import (
    Aggregate,
    Join,
    Layer,
    Linear,
    Plan,
    Reduce,
    Relu,
    Step,
    group_layers,
)
from hoplane_variants.architectures import Network


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    weights: dict[str, Floats]

    @property
    def _first_weight(self) -> str:
        return next(step.weight for step in self.plan.steps if isinstance(step, Linear))

    def layers(self, width: int) -> list[Layer]:
        return group_layers(self.plan.steps, self.weights, width)

    def logits(
        self, backend: Backend, table: Array, width: int, adjacency: Adjacency, n_id: Rows
    ) -> Floats:
        layers = backend.load(self.layers(width), table, "fp32")
        return execute(backend, layers, table, adjacency, n_id)

    def reordered(self, order: Array) -> Self:
        """The same model, for a table whose column i is the present column order[i]."""
        weight = self.weights[self._first_weight]
        moved = weight.reshape(len(weight), -1, len(order))[:, :, order].reshape(weight.shape)
        return type(self)(self.plan, self.weights | {self._first_weight: moved})


@torch.no_grad()
def lower(network: Network) -> Lowered:
    steps = _PlanSteps()
    network.describe(steps)
    return steps.finish()


class _PlanSteps:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._weights: dict[str, Tensor] = {}
        self._embedding_steps = 0

    def aggregate(
        self, reduce: Reduce, join: Join, fanout: int | None, own_weight: Tensor | None = None
    ) -> None:
        weight = 1.0 if own_weight is None else own_weight.item()
        self._steps.append(Aggregate(reduce=reduce, join=join, own_weight=weight, fanout=fanout))

    def linear(self, weight: Tensor, bias: Tensor) -> None:
        step = Linear(weight=f"{len(self._steps)}.weight", bias=f"{len(self._steps)}.bias")
        self._weights |= {step.weight: weight.double(), step.bias: bias.double()}
        self._steps.append(step)

    def normalise(self, norm: Any) -> None:
        """Fold batch normalisation into the product before it: a batch never affects a node."""
        if isinstance(norm, torch.nn.Identity):
            return
        step, batch_norm = self._steps[-1], norm.module
        assert isinstance(step, Linear)
        gain = batch_norm.weight / (batch_norm.running_var.double() + batch_norm.eps).sqrt()
        self._weights[step.weight] = self._weights[step.weight] * gain[:, None]
        centred = self._weights[step.bias] - batch_norm.running_mean
        self._weights[step.bias] = centred * gain + batch_norm.bias

    def relu(self, dropout: float = 0.0) -> None:
        self._steps.append(Relu())

    def mark_embedding(self) -> None:
        self._embedding_steps = len(self._steps)

    def finish(self) -> Lowered:
        plan = Plan(steps=tuple(self._steps), embedding_steps=self._embedding_steps)
        return Lowered(plan, {k: v.numpy().astype(np.float32) for k, v in self._weights.items()})
