"""DGL, sampling blocks directly with no data loader.

python dgl_peer.py GRAPH.npz ARCH
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import dgl
import torch
from dgl.nn import GATConv, GINConv, GraphConv, SAGEConv
from torch import Tensor, nn

from peer import HEADS, Peer, mlp
from peer_layers import FusedGat, FusedGcn, FusedGin, FusedSage
from turns import FANOUT, take_turns


class Sample(NamedTuple):
    n_id: Tensor
    seeds: Tensor
    blocks: list[dgl.DGLGraph]


class DglPeer(Peer):
    def take_edges(self, edge_index: Tensor) -> None:
        self._graph = dgl.graph(tuple(edge_index), num_nodes=len(self.x)).formats("csc")
        self._sampler = dgl.dataloading.NeighborSampler(FANOUT[::-1])

    def layer(self, inputs: int, outputs: int, is_last: bool) -> tuple[nn.Module, Callable]:
        if self.arch == "gin":
            return GINConv(net := mlp(inputs)), FusedGin(net)
        if self.arch == "gcn":
            conv = GraphConv(inputs, outputs, "none", bias=False, allow_zero_in_degree=True)
            return conv, FusedGcn(conv.weight.T.contiguous())
        if self.arch == "gat":
            width = outputs if is_last else outputs // HEADS
            conv = GATConv(inputs, width, HEADS, allow_zero_in_degree=True, bias=False)
            return conv, FusedGat(conv.fc.weight, conv.attn_l, conv.attn_r, not is_last)
        conv = SAGEConv(inputs, outputs, "mean")
        return conv, FusedSage(conv.fc_self.weight, conv.fc_neigh.weight, conv.fc_self.bias)

    def sample(self, seeds: Tensor) -> Sample:
        return Sample(*self._sampler.sample_blocks(self._graph, seeds))

    def edges(self, sample: Sample, layer: int) -> tuple[Tensor, Tensor]:
        offsets, sources, _ = sample.blocks[layer].adj_tensors("csc")
        return sources, offsets

    def convolve(self, sample: Sample, layer: int, rows: Tensor) -> Tensor:
        h = self.convs[layer](sample.blocks[layer], rows)
        if self.arch == "gat":
            return h.mean(dim=1) if layer else h.flatten(1)
        return h


if __name__ == "__main__":
    peer = DglPeer(*sys.argv[1:3])
    with torch.no_grad():
        take_turns(len(peer.x), peer.configurations())
