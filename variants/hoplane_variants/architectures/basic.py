"""The architectures of `torch_geometric.nn.models`."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, Self

import torch
from torch_geometric.nn import GATConv, aggr
from torch_geometric.nn.models import GAT, GCN, GIN, GraphSAGE

from hoplane_engine.plan import Reduce
from hoplane_variants.architectures.network import Network, Steps, unsupported
from hoplane_variants.settings import Settings

_REDUCTIONS: dict[type, Reduce] = {
    aggr.MeanAggregation: "mean",
    aggr.SumAggregation: "sum",
    aggr.MaxAggregation: "max",
}
_HEADS = 4


class BasicNetwork(Network):
    """A PyG `BasicGNN`."""

    model_class: ClassVar[Any]
    signature: ClassVar[str]
    """A key of a layer's `state_dict` that no later family of ADOPTABLE has."""
    first_weight: ClassVar[str]
    """The key of a layer's first weight."""

    @classmethod
    def create(cls, settings: Settings, columns: int, classes: int) -> Self:
        sizes = (columns, settings.hidden, settings.layers, classes)
        model = cls.model_class(*sizes, dropout=settings.dropout, **cls._arguments(settings))
        return cls(model, settings.own_fanouts)

    @classmethod
    def _arguments(cls, settings: Settings) -> dict[str, Any]:
        """The constructor's further arguments for a model that Hoplane trains."""
        return {}

    @abstractmethod
    def _convolve(self, conv: Any, reduce: Reduce, fanout: int | None, steps: Steps) -> None: ...

    def describe(self, steps: Steps) -> None:
        model = self.model
        if model.jk_mode not in (None, "last"):
            raise unsupported(f"jk={model.jk_mode!r}")
        has_head = model.jk_mode is not None
        for layer, (conv, fanout) in enumerate(zip(model.convs, self.fanouts, strict=True)):
            if type(conv.aggr_module) not in _REDUCTIONS:
                raise unsupported(f"aggr={conv.aggr!r}")
            if conv.flow != "source_to_target":
                raise unsupported(f"flow={conv.flow!r}")
            self._convolve(conv, _REDUCTIONS[type(conv.aggr_module)], fanout, steps)
            if has_head or layer < len(self.fanouts) - 1:
                _norm_and_act(model, model.norms[layer], model.dropout.p, steps)
                steps.mark_embedding()
        if has_head:
            steps.linear(model.lin.weight, model.lin.bias)
        if self.pads:
            steps.linear(torch.tensor([[0.0], [1.0]]), None)


class Sage(BasicNetwork):
    """h'[v] = W_r h[v] + W_l mean(h[u]) + b."""

    name, model_class = "sage", GraphSAGE
    signature = first_weight = "lin_l.weight"

    def _convolve(self, conv: Any, reduce: Reduce, fanout: int | None, steps: Steps) -> None:
        if conv.project:
            raise unsupported("project=True")
        if conv.root_weight:
            steps.aggregate(reduce, "concat", fanout)
        else:
            steps.aggregate(reduce, "add", fanout, own_weight=torch.tensor(0.0))
        weights = [linear.weight for linear in _sage_linears(conv)]
        steps.linear(torch.cat(weights, dim=1), conv.lin_l.bias)
        if conv.normalize:
            steps.unit_length()

    def _input_layers(self) -> list[Any]:
        return _sage_linears(self.model.convs[0])


class Gin(BasicNetwork):
    """h'[v] = MLP((1 + eps) h[v] + sum(h[u]))."""

    name, model_class = "gin", GIN
    signature = first_weight = "nn.lins.0.weight"

    @classmethod
    def _arguments(cls, settings: Settings) -> dict[str, Any]:
        # Without a head, the last MLP would squeeze through a ReLU only as wide as the classes.
        norm = {"norm": "batch_norm", "norm_kwargs": {"allow_single_element": True}}
        return {"jk": "last", "train_eps": True} | norm

    def _convolve(self, conv: Any, reduce: Reduce, fanout: int | None, steps: Steps) -> None:
        steps.aggregate(reduce, "add", fanout, own_weight=1 + conv.eps)
        *inner, last = conv.nn.lins
        for linear, norm in zip(inner, conv.nn.norms, strict=True):
            steps.linear(linear.weight, linear.bias)
            _norm_and_act(conv.nn, norm, 0.0, steps)
        steps.linear(last.weight, last.bias)

    def _input_layers(self) -> list[Any]:
        return [self.model.convs[0].nn.lins[0]]


class Gcn(BasicNetwork):
    """h'[v] = W sum(h[u] / sqrt(d[u] d[v])) + b, where u runs over v's sources and v."""

    name, model_class, loops = "gcn", GCN, True
    signature = first_weight = "lin.weight"

    def _convolve(self, conv: Any, reduce: Reduce, fanout: int | None, steps: Steps) -> None:
        _require(conv, normalize=True, add_self_loops=True, improved=False)
        _require_sum(conv, reduce)
        describe_gcn(conv, fanout, steps)

    def _input_layers(self) -> list[Any]:
        return [self.model.convs[0].lin]


class Gat(BasicNetwork):
    """For each head, h'[v] = sum(attention[u, v] W h[u]) + b, over v's sources and v."""

    name, model_class, loops, multiplies_first = "gat", GAT, True, True
    signature, first_weight = "att_src", "lin.weight"

    @classmethod
    def _arguments(cls, settings: Settings) -> dict[str, Any]:
        return {"heads": settings.heads or math.gcd(settings.hidden, _HEADS)}

    def _convolve(self, conv: Any, reduce: Reduce, fanout: int | None, steps: Steps) -> None:
        if not isinstance(conv, GATConv):
            raise unsupported("v2=True")
        _require(conv, add_self_loops=True, edge_dim=None, residual=False)
        _require_sum(conv, reduce)
        if conv.lin is None:
            raise unsupported(f"in_channels={conv.in_channels}")
        steps.attend(conv, fanout)

    def _input_layers(self) -> list[Any]:
        return [self.model.convs[0].lin]


def describe_gcn(conv: Any, fanout: int | None, steps: Steps) -> None:
    steps.aggregate("gcn", "add", fanout, own_weight=torch.tensor(0.0))
    steps.linear(conv.lin.weight, conv.bias)


def _require(conv: Any, **expected: object) -> None:
    for name, value in expected.items():
        if getattr(conv, name) != value:
            raise unsupported(f"{name}={getattr(conv, name)!r}")


def _require_sum(conv: Any, reduce: Reduce) -> None:
    if reduce != "sum":
        raise unsupported(f"aggr={conv.aggr!r}")


def _sage_linears(conv: Any) -> list[Any]:
    return [conv.lin_r, conv.lin_l] if conv.root_weight else [conv.lin_l]


def _norm_and_act(owner: Any, norm: Any, dropout: float, steps: Steps) -> None:
    if owner.act_first:
        steps.activate(owner.act)
    steps.normalise(norm)
    steps.activate(None if owner.act_first else owner.act, dropout)
