"""What every architecture offers, and the steps that it describes itself in."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor

from hoplane_engine.arrays import Array
from hoplane_engine.plan import Join, Reduce, Sampling
from hoplane_variants.errors import ModelError
from hoplane_variants.settings import Settings


class Steps(Protocol):
    """Receives a model's steps in order. They mean what they do in `hoplane_engine.plan`."""

    def aggregate(
        self, reduce: Reduce, join: Join, fanout: int | None, own_weight: Tensor | None = None
    ) -> None: ...

    def attend(self, conv: Any, fanout: int | None) -> None:
        """All of a `GATConv`."""

    def linear(self, weight: Tensor, bias: Tensor | None) -> None: ...

    def normalise(self, norm: Any) -> None: ...

    def unit_length(self) -> None: ...

    def activate(self, act: Any, dropout: float = 0.0) -> None:
        """The activation, if there is one; then, in training, dropout."""

    def residual(self) -> None: ...

    def mark_embedding(self) -> None: ...


class Network(ABC):
    """A model of PyG's layers, with a fan-out for each hop, the first hop's first."""

    name: ClassVar[str]
    loops: ClassVar[bool] = False
    """Whether its layers count a node among its own sources."""
    multiplies_first: ClassVar[bool] = False
    """Whether, in training, its first product comes before any aggregation."""

    def __init__(self, model: Any, fanouts: tuple[int | None, ...], pads: bool = False) -> None:
        self.model = model
        self.fanouts = fanouts
        self.pads = pads
        """Whether the model's single logit z stands for the two classes' [0, z]."""

    @classmethod
    @abstractmethod
    def create(cls, settings: Settings, columns: int, classes: int) -> Self: ...

    @abstractmethod
    def describe(self, steps: Steps) -> None: ...

    @abstractmethod
    def _input_layers(self) -> list[Any]:
        """The linear modules that read the features."""

    @property
    def hops(self) -> list[Sampling]:
        return [Sampling(fanout, self.loops) for fanout in self.fanouts]

    @property
    def width(self) -> int:
        return int(self._input_layers()[0].weight.shape[1])

    @property
    def matrices(self) -> list[Tensor]:
        """The weights of its products."""
        return [tensor for tensor in self.model.parameters() if tensor.ndim == 2]

    def narrowed(self, columns: Array, scale: Array) -> Self:
        """A copy that reads only `columns`, each divided by its `scale`."""
        narrow = copy.deepcopy(self)
        for linear in narrow._input_layers():
            weight = linear.weight.detach()[:, columns] * torch.from_numpy(scale).float()
            linear.weight = torch.nn.Parameter(weight)
        narrow.model.requires_grad_(True)
        return narrow


def unsupported(what: str) -> ModelError:
    return ModelError(f"the engine cannot run {what} exactly")
