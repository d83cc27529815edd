"""PyG's models, each seen as aggregations and the steps between them."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.models import GIN, GraphSAGE

from hoplane_engine.plan import Aggregate
from hoplane_variants.lowering import Lowered, PlanBuilder


class Network(ABC):
    """A PyG model with a fan-out for each layer, the first layer's first."""

    def __init__(self, model: Any, fanouts: tuple[int | None, ...]) -> None:
        self.model = model
        self.fanouts = fanouts

    @abstractmethod
    def aggregation(self, layer: int) -> Aggregate: ...

    @abstractmethod
    def convolve(self, layer: int, own: Tensor, neighbours: Tensor) -> Tensor:
        """What PyG's layer computes, given the neighbours already aggregated."""

    @abstractmethod
    def _lower_convolution(self, layer: int, plan: PlanBuilder) -> None: ...

    def after_convolution(self, layer: int, h: Tensor) -> Tensor:
        """The rest of a layer, as in PyG's `BasicGNN.forward`, and the head after the last."""
        model = self.model
        if self._is_activated(layer):
            h = model.dropout(model.act(model.norms[layer](h)))
        return model.lin(h) if self._has_head and layer == len(self.fanouts) - 1 else h  # type: ignore[no-any-return]

    @torch.no_grad()
    def lower(self) -> Lowered:
        plan = PlanBuilder()
        for layer in range(len(self.fanouts)):
            plan.aggregate(self.aggregation(layer))
            if layer == 0:
                plan.mark_embedding()  # all that a single layer has
            self._lower_convolution(layer, plan)
            if self._is_activated(layer):
                plan.normalise(self.model.norms[layer])
                plan.relu()
                plan.mark_embedding()
        if self._has_head:
            plan.linear(self.model.lin.weight, self.model.lin.bias)
        return plan.finish()

    @property
    def _has_head(self) -> bool:
        return self.model.jk_mode is not None

    def _is_activated(self, layer: int) -> bool:
        return self._has_head or layer < len(self.fanouts) - 1


class Sage(Network):
    """h'[v] = W_r h[v] + W_l mean(h[u]) + b."""

    def aggregation(self, layer: int) -> Aggregate:
        return Aggregate(reduce="mean", join="concat", fanout=self.fanouts[layer])

    def convolve(self, layer: int, own: Tensor, neighbours: Tensor) -> Tensor:
        conv = self.model.convs[layer]
        return torch.addmm(conv.lin_l(neighbours), own, conv.lin_r.weight.T)

    def _lower_convolution(self, layer: int, plan: PlanBuilder) -> None:
        conv = self.model.convs[layer]
        plan.linear(torch.cat([conv.lin_r.weight, conv.lin_l.weight], dim=1), conv.lin_l.bias)


class Gin(Network):
    """h'[v] = MLP((1 + eps) h[v] + sum(h[u]))."""

    def aggregation(self, layer: int) -> Aggregate:
        own_weight = 1 + self.model.convs[layer].eps.item()
        return Aggregate(
            reduce="sum", join="add", own_weight=own_weight, fanout=self.fanouts[layer]
        )

    def convolve(self, layer: int, own: Tensor, neighbours: Tensor) -> Tensor:
        conv = self.model.convs[layer]
        return conv.nn(neighbours + (1 + conv.eps) * own)  # type: ignore[no-any-return]

    def _lower_convolution(self, layer: int, plan: PlanBuilder) -> None:
        mlp = self.model.convs[layer].nn
        for linear, norm in zip(mlp.lins, mlp.norms, strict=False):
            plan.linear(linear.weight, linear.bias)
            plan.normalise(norm)
            plan.relu()
        plan.linear(mlp.lins[-1].weight, mlp.lins[-1].bias)


def create(
    arch: str, columns: int, hidden: int, classes: int, fanouts: tuple[int | None, ...]
) -> Network:
    sizes = (columns, hidden, len(fanouts), classes)
    if arch == "sage":
        return Sage(GraphSAGE(*sizes, dropout=0.5), fanouts)
    # Without a head, the last MLP would squeeze through a ReLU only as wide as the classes.
    norm = {"norm": "batch_norm", "norm_kwargs": {"allow_single_element": True}}
    return Gin(GIN(*sizes, dropout=0.5, jk="last", train_eps=True, **norm), fanouts)
