"""PyG's models, each described once as steps. Training and lowering both follow the steps."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import torch
from torch import Tensor
from torch_geometric.nn.models import GIN, GraphSAGE

from hoplane_engine.plan import Join, Reduce


class Steps(Protocol):
    """Receives a model's steps in order. They mean what they do in `hoplane_engine.plan`."""

    def aggregate(
        self, reduce: Reduce, join: Join, fanout: int | None, own_weight: Tensor | None = None
    ) -> None: ...

    def linear(self, weight: Tensor, bias: Tensor) -> None: ...

    def normalise(self, norm: Any) -> None: ...

    def relu(self, dropout: float = 0.0) -> None: ...

    def mark_embedding(self) -> None: ...


class Network(ABC):
    """A PyG `BasicGNN` with a fan-out for each layer, the first layer's first."""

    def __init__(self, model: Any, fanouts: tuple[int | None, ...]) -> None:
        self.model = model
        self.fanouts = fanouts

    @abstractmethod
    def _aggregate(self, conv: Any, fanout: int | None, steps: Steps) -> None: ...

    @abstractmethod
    def _transform(self, conv: Any, steps: Steps) -> None: ...

    def describe(self, steps: Steps) -> None:
        model = self.model
        for layer, (conv, fanout) in enumerate(zip(model.convs, self.fanouts, strict=True)):
            self._aggregate(conv, fanout, steps)
            if layer == 0:
                steps.mark_embedding()  # all that a single layer has
            self._transform(conv, steps)
            if self.is_activated(layer):
                steps.normalise(model.norms[layer])
                steps.relu(model.dropout.p)
                steps.mark_embedding()
        if self.has_head:
            steps.linear(model.lin.weight, model.lin.bias)

    @property
    def has_head(self) -> bool:
        return self.model.jk_mode is not None

    def is_activated(self, layer: int) -> bool:
        return self.has_head or layer < len(self.fanouts) - 1


class Sage(Network):
    """h'[v] = W_r h[v] + W_l mean(h[u]) + b."""

    def _aggregate(self, conv: Any, fanout: int | None, steps: Steps) -> None:
        steps.aggregate("mean", "concat", fanout)

    def _transform(self, conv: Any, steps: Steps) -> None:
        steps.linear(torch.cat([conv.lin_r.weight, conv.lin_l.weight], dim=1), conv.lin_l.bias)


class Gin(Network):
    """h'[v] = MLP((1 + eps) h[v] + sum(h[u]))."""

    def _aggregate(self, conv: Any, fanout: int | None, steps: Steps) -> None:
        steps.aggregate("sum", "add", fanout, own_weight=1 + conv.eps)

    def _transform(self, conv: Any, steps: Steps) -> None:
        *inner, last = conv.nn.lins
        for linear, norm in zip(inner, conv.nn.norms, strict=True):
            steps.linear(linear.weight, linear.bias)
            steps.normalise(norm)
            steps.relu()
        steps.linear(last.weight, last.bias)


def create(
    arch: str, columns: int, hidden: int, classes: int, fanouts: tuple[int | None, ...]
) -> Network:
    sizes = (columns, hidden, len(fanouts), classes)
    if arch == "sage":
        return Sage(GraphSAGE(*sizes, dropout=0.5), fanouts)
    # Without a head, the last MLP would squeeze through a ReLU only as wide as the classes.
    norm = {"norm": "batch_norm", "norm_kwargs": {"allow_single_element": True}}
    return Gin(GIN(*sizes, dropout=0.5, jk="last", train_eps=True, **norm), fanouts)
