"""The architectures that reach many hops. PyG has their layers, but no whole models."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch_geometric.nn import APPNP, BatchNorm, DeepGCNLayer, GCNConv

from hoplane_variants.architectures.basic import describe_gcn
from hoplane_variants.architectures.network import Network, Steps
from hoplane_variants.settings import Settings

_TELEPORT = 0.1


class _PredictThenPropagate(nn.Module):
    def __init__(self, widths: list[int], hops: int, dropout: float) -> None:
        super().__init__()
        self.lins = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.act, self.dropout = nn.ReLU(), nn.Dropout(dropout)
        self.propagation = APPNP(hops, _TELEPORT)

    def forward(self, x: Tensor, edge_index: Tensor) -> Any:
        for index, linear in enumerate(self.lins):
            x = linear(self.dropout(self.act(x)) if index else x)
        return self.propagation(x, edge_index)


class Appnp(Network):
    """h0 = MLP(x), then in each hop h' = 0.9 gcn(h) + 0.1 h0."""

    name, loops, multiplies_first = "appnp", True, True

    @classmethod
    def create(cls, settings: Settings, columns: int, classes: int) -> Self:
        widths = [columns, *[settings.hidden] * (settings.layers - 1), classes]
        fanouts = settings.own_fanouts
        return cls(_PredictThenPropagate(widths, len(fanouts), settings.dropout), fanouts)

    def describe(self, steps: Steps) -> None:
        model = self.model
        for index, linear in enumerate(model.lins):
            if index:
                steps.activate(model.act, model.dropout.p)
                steps.mark_embedding()
            steps.linear(linear.weight, linear.bias)
        for fanout in self.fanouts:
            steps.aggregate("gcn", "teleport", fanout, torch.tensor(model.propagation.alpha))

    def _input_layers(self) -> list[Any]:
        return [self.model.lins[0]]


class _ResidualStack(nn.Module):
    def __init__(
        self, columns: int, hidden: int, layers: int, classes: int, dropout: float
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for layer in range(layers):
            conv = GCNConv(hidden if layer else columns, hidden)
            norm = BatchNorm(hidden, allow_single_element=True)
            if layer:  # a deep stack then starts close to a shallow one, and trains as readily
                nn.init.constant_(norm.module.weight, 1 / (layers - 1))
            self.blocks.append(DeepGCNLayer(conv, norm, nn.ReLU(), "res" if layer else "plain"))
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(hidden, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Any:
        for block in self.blocks:
            x = block(x, edge_index)
        return self.head(self.dropout(x))


class ResGcn(Network):
    """h' = h + relu(batch_norm(gcn(h))), after a first layer without the h; then a linear head."""

    name, loops = "resgcn", True

    @classmethod
    def create(cls, settings: Settings, columns: int, classes: int) -> Self:
        sizes = (columns, settings.hidden, settings.layers, classes)
        return cls(_ResidualStack(*sizes, settings.dropout), settings.own_fanouts)

    def describe(self, steps: Steps) -> None:
        for block, fanout in zip(self.model.blocks, self.fanouts, strict=True):
            describe_gcn(block.conv, fanout, steps)
            steps.normalise(block.norm)
            steps.activate(block.act)
            if block.block == "res":
                steps.residual()
        steps.mark_embedding()
        steps.activate(None, self.model.dropout.p)
        steps.linear(self.model.head.weight, self.model.head.bias)

    def _input_layers(self) -> list[Any]:
        return [self.model.blocks[0].conv.lin]
