"""PyG's models, each described once as steps. Training and lowering both follow the steps."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor
from torch_geometric.nn import aggr
from torch_geometric.nn.models import GIN, GraphSAGE

from hoplane_engine.arrays import Array
from hoplane_engine.plan import Join, Reduce
from hoplane_variants.errors import ModelError

_REDUCTIONS: dict[type, Reduce] = {
    aggr.MeanAggregation: "mean",
    aggr.SumAggregation: "sum",
    aggr.MaxAggregation: "max",
}
DROPOUT = 0.5


class Steps(Protocol):
    """Receives a model's steps in order. They mean what they do in `hoplane_engine.plan`."""

    def aggregate(
        self, reduce: Reduce, join: Join, fanout: int | None, own_weight: Tensor | None = None
    ) -> None: ...

    def linear(self, weight: Tensor, bias: Tensor | None) -> None: ...

    def normalise(self, norm: Any) -> None: ...

    def unit_length(self) -> None: ...

    def activate(self, act: Any, dropout: float = 0.0) -> None:
        """The activation, if there is one; then, in training, dropout."""

    def mark_embedding(self) -> None: ...


class Network(ABC):
    """A PyG `BasicGNN` with a fan-out for each layer, the first layer's first."""

    name: ClassVar[str]
    model_class: ClassVar[Any]
    first_weight: ClassVar[str]
    """The key, in a `state_dict`, of a layer's first weight."""
    defaults: ClassVar[dict[str, Any]]
    """The constructor's arguments for a model that Hoplane trains."""

    def __init__(self, model: Any, fanouts: tuple[int | None, ...], pads: bool = False) -> None:
        self.model = model
        self.fanouts = fanouts
        self.pads = pads
        """Whether the model's single logit z stands for the two classes' [0, z]."""

    @abstractmethod
    def _aggregate(self, conv: Any, reduce: Reduce, fanout: int | None, steps: Steps) -> None: ...

    @abstractmethod
    def _transform(self, conv: Any, steps: Steps) -> None: ...

    @abstractmethod
    def _input_layers(self) -> list[Any]:
        """The linear modules that read the features."""

    def describe(self, steps: Steps) -> None:
        model = self.model
        if model.jk_mode not in (None, "last"):
            raise unsupported(f"jk={model.jk_mode!r}")
        for layer, (conv, fanout) in enumerate(zip(model.convs, self.fanouts, strict=True)):
            if type(conv.aggr_module) not in _REDUCTIONS:
                raise unsupported(f"aggr={conv.aggr!r}")
            if conv.flow != "source_to_target":
                raise unsupported(f"flow={conv.flow!r}")
            self._aggregate(conv, _REDUCTIONS[type(conv.aggr_module)], fanout, steps)
            if layer == 0:
                steps.mark_embedding()  # all that a single layer has
            self._transform(conv, steps)
            if self.is_activated(layer):
                _norm_and_act(model, model.norms[layer], model.dropout.p, steps)
                steps.mark_embedding()
        if self.has_head:
            steps.linear(model.lin.weight, model.lin.bias)
        if self.pads:
            steps.linear(torch.tensor([[0.0], [1.0]]), None)

    @property
    def has_head(self) -> bool:
        return self.model.jk_mode is not None

    def is_activated(self, layer: int) -> bool:
        return self.has_head or layer < len(self.fanouts) - 1

    @property
    def width(self) -> int:
        return int(self._input_layers()[0].weight.shape[1])

    def narrowed(self, columns: Array, scale: Array) -> Self:
        """A copy that reads only `columns`, each divided by its `scale`."""
        narrow = copy.deepcopy(self)
        for linear in narrow._input_layers():
            weight = linear.weight.detach()[:, columns] * torch.from_numpy(scale).float()
            linear.weight = torch.nn.Parameter(weight)
        narrow.model.requires_grad_(True)
        return narrow


class Sage(Network):
    """h'[v] = W_r h[v] + W_l mean(h[u]) + b."""

    name, model_class, first_weight = "sage", GraphSAGE, "lin_l.weight"
    defaults: ClassVar = {}

    def _aggregate(self, conv: Any, reduce: Reduce, fanout: int | None, steps: Steps) -> None:
        if conv.project:
            raise unsupported("project=True")
        if conv.root_weight:
            steps.aggregate(reduce, "concat", fanout)
        else:
            steps.aggregate(reduce, "add", fanout, own_weight=torch.tensor(0.0))

    def _transform(self, conv: Any, steps: Steps) -> None:
        weights = [linear.weight for linear in _sage_linears(conv)]
        steps.linear(torch.cat(weights, dim=1), conv.lin_l.bias)
        if conv.normalize:
            steps.unit_length()

    def _input_layers(self) -> list[Any]:
        return _sage_linears(self.model.convs[0])


class Gin(Network):
    """h'[v] = MLP((1 + eps) h[v] + sum(h[u]))."""

    name, model_class, first_weight = "gin", GIN, "nn.lins.0.weight"
    # Without a head, the last MLP would squeeze through a ReLU only as wide as the classes.
    defaults: ClassVar = {
        "jk": "last",
        "train_eps": True,
        "norm": "batch_norm",
        "norm_kwargs": {"allow_single_element": True},
    }

    def _aggregate(self, conv: Any, reduce: Reduce, fanout: int | None, steps: Steps) -> None:
        steps.aggregate(reduce, "add", fanout, own_weight=1 + conv.eps)

    def _transform(self, conv: Any, steps: Steps) -> None:
        *inner, last = conv.nn.lins
        for linear, norm in zip(inner, conv.nn.norms, strict=True):
            steps.linear(linear.weight, linear.bias)
            _norm_and_act(conv.nn, norm, 0.0, steps)
        steps.linear(last.weight, last.bias)

    def _input_layers(self) -> list[Any]:
        return [self.model.convs[0].nn.lins[0]]


ARCHITECTURES: dict[str, type[Network]] = {family.name: family for family in (Sage, Gin)}


def create(
    arch: str, columns: int, hidden: int, classes: int, fanouts: tuple[int | None, ...]
) -> Network:
    family = ARCHITECTURES[arch]
    sizes = (columns, hidden, len(fanouts), classes)
    return family(family.model_class(*sizes, dropout=DROPOUT, **family.defaults), fanouts)


def unsupported(what: str) -> ModelError:
    return ModelError(f"the engine cannot run {what} exactly")


def _sage_linears(conv: Any) -> list[Any]:
    return [conv.lin_r, conv.lin_l] if conv.root_weight else [conv.lin_l]


def _norm_and_act(owner: Any, norm: Any, dropout: float, steps: Steps) -> None:
    if owner.act_first:
        steps.activate(owner.act)
    steps.normalise(norm)
    steps.activate(None if owner.act_first else owner.act, dropout)
