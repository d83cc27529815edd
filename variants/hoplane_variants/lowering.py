"""Torch modules into a plan and its weights."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn.norm import BatchNorm, LayerNorm

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.layers import Layer, group_layers
from hoplane_engine.plan import (
    OWN_ROW,
    Activate,
    Activation,
    Aggregate,
    Join,
    Linear,
    Normalise,
    Plan,
    Reduce,
    Residual,
    Step,
)
from hoplane_variants.architectures.network import Network, unsupported
from hoplane_variants.errors import ModelError

_ACTIVATIONS: dict[Any, Activation] = {
    **dict.fromkeys((torch.nn.ReLU, torch.relu, torch.nn.functional.relu), "relu"),
    torch.nn.LeakyReLU: "leaky_relu",
    torch.nn.ELU: "elu",
    torch.nn.GELU: "gelu",
    torch.nn.SiLU: "silu",
    torch.nn.Sigmoid: "sigmoid",
    torch.nn.Tanh: "tanh",
}


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    weights: dict[str, Floats]

    def layers(self, width: int) -> list[Layer]:
        return group_layers(self.plan.steps, self.weights, width)

    def reordered(self, order: Array) -> Self:
        """The same model, for a table whose column i is the present column order[i]."""
        steps = self.plan.steps
        readers = [next(step.weight for step in steps if isinstance(step, Linear))]
        if isinstance(steps[0], Aggregate) and steps[0].attention:
            readers.append(steps[0].attention)
        moved = {name: reading(self.weights[name], order, len(order)) for name in readers}
        return type(self)(self.plan, self.weights | moved)


def reading(tensor: Floats, columns: Array, width: int) -> Floats:
    """`tensor` reads rows `width` wide, or several side by side. Make it read `columns` of them."""
    return tensor.reshape(-1, width)[:, columns].reshape(*tensor.shape[:-1], -1)


@torch.no_grad()
def lower(network: Network) -> Lowered:
    steps = _PlanSteps()
    network.describe(steps)
    return steps.finish()


class _PlanSteps:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._weights: dict[str, Tensor] = {}
        self._embedding_steps = 1  # a single layer has only its aggregate

    def aggregate(
        self, reduce: Reduce, join: Join, fanout: int | None, own_weight: Tensor | None = None
    ) -> None:
        weight = 1.0 if own_weight is None else own_weight.item()
        self._steps.append(Aggregate(reduce=reduce, join=join, own_weight=weight, fanout=fanout))

    def attend(self, conv: Any, fanout: int | None) -> None:
        """W moves behind the weighted sum, so that it multiplies a row a target, not a source."""
        by_head = conv.lin.weight.double().unflatten(0, (conv.heads, -1))
        vectors = torch.cat([conv.att_src, conv.att_dst]).double()
        attention = self._keep("attention", torch.einsum("eho,hoi->ehi", vectors, by_head))
        self._steps.append(
            Aggregate(
                reduce="attention",
                join="add",
                own_weight=0,
                fanout=fanout,
                attention=attention,
                slope=conv.negative_slope,
            )
        )
        if conv.concat:
            self.linear(conv.lin.weight, conv.bias, (conv.out_channels,) * conv.heads)
        else:
            self.linear(by_head.transpose(0, 1).flatten(1) / conv.heads, conv.bias)

    def linear(self, weight: Tensor, bias: Tensor | None, groups: tuple[int, ...] = ()) -> None:
        self._steps = self._steps or [OWN_ROW]
        bias = torch.zeros(len(weight)) if bias is None else bias
        self._steps.append(
            Linear(
                weight=self._keep("weight", weight), bias=self._keep("bias", bias), groups=groups
            )
        )

    def residual(self) -> None:
        self._steps.append(Residual())

    def normalise(self, norm: Any) -> None:
        if isinstance(norm, BatchNorm) and norm.module.track_running_stats:
            self._batch_norm(norm.module)
        elif isinstance(norm, LayerNorm) and norm.mode == "node":
            weight, bias = (
                (self._keep(*pair) for pair in norm.named_parameters())
                if norm.affine
                else (None, None)
            )
            self._steps.append(Normalise(kind="layer", eps=norm.eps, weight=weight, bias=bias))
        elif isinstance(norm, LayerNorm):
            raise ModelError(
                "the engine cannot run LayerNorm(mode='graph'), PyG's default, which mixes the "
                """nodes of a batch. If the model has mode='node', pass --model-args """
                """'{"norm_kwargs": {"mode": "node"}}'"""
            )
        elif not isinstance(norm, torch.nn.Identity):
            raise unsupported(f"the normalisation {norm}")

    def unit_length(self) -> None:
        self._steps.append(Normalise(kind="l2", eps=1e-12))

    def activate(self, act: Any, dropout: float = 0.0) -> None:
        if act is None or isinstance(act, torch.nn.Identity):
            return
        function = _ACTIVATIONS.get(type(act)) or _ACTIVATIONS.get(act)
        if function is None or getattr(act, "approximate", "none") != "none":
            raise unsupported(f"the activation {getattr(act, '__name__', act)}")
        parameter = getattr(act, "negative_slope", getattr(act, "alpha", 0.0))
        self._steps.append(Activate(function=function, parameter=parameter))

    def _batch_norm(self, norm: Any) -> None:
        """With its stored statistics it is affine, so a batch never affects a node."""
        gain = (norm.weight if norm.affine else 1) / (norm.running_var.double() + norm.eps).sqrt()
        offset = (norm.bias if norm.affine else 0) - gain * norm.running_mean
        gain, offset = gain.cpu(), offset.cpu()
        if isinstance(before := self._steps[-1], Linear):
            self._weights[before.weight] = self._weights[before.weight] * gain[:, None]
            self._weights[before.bias] = self._weights[before.bias] * gain + offset
        else:
            weight, bias = self._keep("weight", gain), self._keep("bias", offset)
            self._steps.append(Normalise(kind="affine", weight=weight, bias=bias))

    def _keep(self, role: str, tensor: Tensor) -> str:
        self._weights[name := f"{len(self._steps)}.{role}"] = tensor.cpu().double()
        return name

    def mark_embedding(self) -> None:
        self._embedding_steps = len(self._steps)

    def finish(self) -> Lowered:
        plan = Plan(steps=tuple(self._steps), embedding_steps=self._embedding_steps)
        return Lowered(plan, {k: v.numpy().astype(np.float32) for k, v in self._weights.items()})
