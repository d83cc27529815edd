"""Two-layer GraphSAGE on DGL, sampling blocks directly with no data loader.

python dgl_peer.py GRAPH.npz
"""

import sys

import dgl
import numpy as np
import torch
from dgl.nn import SAGEConv
from torch import Tensor

from peer_layers import FusedSage, configurations
from turns import FANOUT, HIDDEN, take_turns

Sample = tuple[Tensor, Tensor, list[dgl.DGLGraph]]


class Peer:
    def __init__(self, path: str) -> None:
        arrays = np.load(path)
        self.x = torch.from_numpy(arrays["x"])
        sources, targets = torch.from_numpy(arrays["edge_index"]).long()
        self.graph = dgl.graph((sources, targets), num_nodes=len(self.x)).formats("csc")
        self.sampler = dgl.dataloading.NeighborSampler(FANOUT[::-1])
        sizes = ((self.x.size(1), HIDDEN), (HIDDEN, int(arrays["y"].max()) + 1))
        self.convs = [SAGEConv(*size, "mean").eval() for size in sizes]
        self.fused = [
            FusedSage(c.fc_self.weight, c.fc_neigh.weight, c.fc_self.bias) for c in self.convs
        ]

    def sample(self, seeds: Tensor) -> Sample:
        return self.sampler.sample_blocks(self.graph, seeds)

    def own_layers(self, sample: Sample) -> Tensor:
        n_id, _, (first, second) = sample
        return self.convs[1](second, self.convs[0](first, self.x.index_select(0, n_id)).relu_())

    def fused_layers(self, sample: Sample) -> Tensor:
        n_id, seeds, (first, second) = sample
        offsets, sources, _ = first.adj_tensors("csc")
        own = self.x.index_select(0, n_id[: len(offsets) - 1])
        h = self.fused[0](self.x, own, n_id.index_select(0, sources), offsets).relu_()
        offsets, sources, _ = second.adj_tensors("csc")
        return self.fused[1](h, h[: len(seeds)], sources, offsets)


if __name__ == "__main__":
    peer = Peer(sys.argv[1])
    with torch.no_grad():
        take_turns(len(peer.x), configurations(peer))
