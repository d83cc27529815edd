"""What both peers share: a SAGE layer faster than their own, and their configurations."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from turns import Setup


class FusedSage:
    """Gathers and averages in one FBGEMM call, then multiplies by pre-packed oneDNN weights."""

    def __init__(self, own: Tensor, neighbours: Tensor, bias: Tensor) -> None:
        pack = torch.ops.mkldnn._reorder_linear_weight
        self.own, self.neighbours = pack(own.detach(), 1024), pack(neighbours.detach(), 1024)
        self.bias = bias.detach()

    def __call__(self, table: Tensor, own: Tensor, sources: Tensor, offsets: Tensor) -> Tensor:
        linear = torch.ops.mkldnn._linear_pointwise
        # FBGEMM has a kernel for sums alone.
        mean = embedding_bag(sources, table, offsets, mode="sum", include_last_offset=True)
        mean /= offsets.diff().clamp_(min=1)[:, None]
        half = linear.default(mean, self.neighbours, self.bias, "none", [], "")
        return linear.binary(own, half, self.own, None, "add")


def configurations(peer: Any) -> dict[str, Setup]:
    """The peer with its own layers and with `FusedSage`, each on one thread and on all."""
    sample = peer.sample(torch.arange(64))
    torch.testing.assert_close(peer.fused_layers(sample), peer.own_layers(sample))

    def setup(layers: Callable[[Any], Tensor], threads: int) -> Callable[[np.ndarray], Tensor]:
        torch.set_num_threads(threads)
        return lambda nodes: layers(peer.sample(torch.from_numpy(nodes)))

    return {
        f"{name}, threads {threads}": partial(setup, layers, threads)
        for name, layers in (("own layers", peer.own_layers), ("fused", peer.fused_layers))
        for threads in {1, len(os.sched_getaffinity(0))}
    }
