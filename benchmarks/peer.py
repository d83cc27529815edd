"""A two-layer model on a peer library, with that library's own layers and with fused ones."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from peer_layers import Packed
from turns import HIDDEN, Setup

HEADS = 4


def mlp(inputs: int) -> nn.Sequential:
    """GIN's, with batch normalisation already folded in."""
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN))


class Peer(ABC):
    """A sample has `n_id`. The nodes whose rows a layer computes come first among its inputs."""

    def __init__(self, path: str, arch: str) -> None:
        arrays, self.arch = np.load(path), arch
        self.x, edge_index = (
            torch.from_numpy(arrays["x"]),
            torch.from_numpy(arrays["edge_index"]).long(),
        )
        self.take_edges(edge_index)
        classes, self._scale = int(arrays["y"].max()) + 1, None
        if arch == "gcn":
            self._scale = (edge_index[1].bincount(minlength=len(self.x)) + 1).rsqrt()[:, None]
            self.x *= self._scale
        layers = [self.layer(self.x.size(1), HIDDEN, False), self.layer(HIDDEN, classes, True)]
        self.convs, self._fused = (
            nn.ModuleList(own for own, _ in layers).eval(),
            [f for _, f in layers],
        )
        head = nn.Linear(HIDDEN, classes)
        self._head = Packed(head.weight, head.bias) if arch == "gin" else None

    @abstractmethod
    def take_edges(self, edge_index: Tensor) -> None: ...

    @abstractmethod
    def layer(self, inputs: int, outputs: int, is_last: bool) -> tuple[nn.Module, Callable]:
        """The library's own, and the fused one with the same weights."""

    @abstractmethod
    def sample(self, seeds: Tensor) -> Any: ...

    @abstractmethod
    def edges(self, sample: Any, layer: int) -> tuple[Tensor, Tensor]:
        """The sources and their offsets."""

    @abstractmethod
    def convolve(self, sample: Any, layer: int, rows: Tensor) -> Tensor: ...

    def own_layers(self, sample: Any, dropout: float = 0.0) -> Tensor:
        h = self._between(self.convolve(sample, 0, self.x.index_select(0, sample.n_id)), sample)
        if dropout:  # drawn by rand_like, which is faster than torch's own dropout
            h = h * torch.rand_like(h).ge_(dropout).div_(1 - dropout)
        return self._after(self.convolve(sample, 1, h), sample)

    def fused_layers(self, sample: Any) -> Tensor:
        (sources, offsets), n_id = self.edges(sample, 0), sample.n_id
        if self.arch == "gat":  # every input row needs its attention terms
            h = self._fused[0](self.x.index_select(0, n_id), None, sources, offsets)
        else:
            h = self._fused[0](
                self.x, n_id[: offsets.shape[0] - 1], n_id.index_select(0, sources), offsets
            )
        return self._after(
            self._fused[1](self._between(h, sample), None, *self.edges(sample, 1)), sample
        )

    def configurations(self) -> dict[str, Setup]:
        """Each form, on one thread and on all."""
        sample = self.sample(torch.arange(64))
        torch.testing.assert_close(
            self.fused_layers(sample), self.own_layers(sample), atol=1e-4, rtol=1e-3
        )

        def setup(layers: Callable[[Any], Tensor], threads: int) -> Callable[[np.ndarray], Tensor]:
            torch.set_num_threads(threads)
            return lambda nodes: layers(self.sample(torch.from_numpy(nodes)))

        return {
            f"{name}, threads {threads}": partial(setup, layers, threads)
            for name, layers in (("own layers", self.own_layers), ("fused", self.fused_layers))
            for threads in {1, len(os.sched_getaffinity(0))}
        }

    def _between(self, h: Tensor, sample: Any) -> Tensor:
        if self._scale is not None:
            h *= self._scale.index_select(0, sample.n_id[: len(h)]).square_()
        return h.relu_()

    def _after(self, h: Tensor, sample: Any) -> Tensor:
        if self._scale is not None:
            h *= self._scale.index_select(0, sample.n_id[: len(h)])
        return self._head(h.relu_()) if self._head else h
