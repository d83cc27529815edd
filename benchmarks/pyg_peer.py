"""PyG with pyg-lib, as an expert would tune it.

It calls the C++ sampler directly, and computes only the rows that each layer needs.

    python pyg_peer.py GRAPH.npz ARCH [CONFIGURATION PORT]
"""

import gc
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyg_lib
import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv
from torch_geometric.utils import sort_edge_index
from torch_geometric.utils.sparse import index2ptr

from peer import HEADS, Peer, mlp
from peer_layers import FusedGat, FusedGcn, FusedGin, FusedSage
from turns import FANOUT, take_turns


class Sample(NamedTuple):
    n_id: Tensor
    row: Tensor
    col: Tensor
    offsets: Tensor
    seeds: int
    last_edges: int


class PygPeer(Peer):
    def take_edges(self, edge_index: Tensor) -> None:
        self._row, col = sort_edge_index(edge_index, sort_by_row=False)
        self._colptr = index2ptr(col, len(self.x))

    def layer(self, inputs: int, outputs: int, is_last: bool) -> tuple[nn.Module, Callable]:
        if self.arch == "gin":
            return (conv := GINConv(mlp(inputs))), FusedGin(conv.nn)
        if self.arch == "gcn":
            conv = GCNConv(inputs, outputs, normalize=False, bias=False)
            return conv, FusedGcn(conv.lin.weight)
        if self.arch == "gat":
            width = outputs if is_last else outputs // HEADS
            conv = GATConv(inputs, width, HEADS, not is_last, add_self_loops=False, bias=False)
            return conv, FusedGat(conv.lin.weight, conv.att_src, conv.att_dst, not is_last)
        conv = SAGEConv(inputs, outputs)
        return conv, FusedSage(conv.lin_r.weight, conv.lin_l.weight, conv.lin_l.bias)

    def sample(self, seeds: Tensor) -> Sample:
        row, col, n_id, _, nodes, edges = pyg_lib.sampler.neighbor_sample(
            self._colptr, self._row, seeds, FANOUT, csc=True, return_edge_id=False
        )
        return Sample(n_id, row, col, index2ptr(col, nodes[0] + nodes[1]), nodes[0], edges[0])

    def edges(self, sample: Sample, layer: int) -> tuple[Tensor, Tensor]:
        if layer:
            return sample.row[: sample.last_edges], sample.offsets[: sample.seeds + 1]
        return sample.row, sample.offsets

    def convolve(self, sample: Sample, layer: int, rows: Tensor) -> Tensor:
        (sources, offsets), conv = self.edges(sample, layer), self.convs[layer]
        both = rows, rows[: offsets.shape[0] - 1]
        if self.arch == "gat":
            return conv(both, torch.stack([sources, sample.col[: len(sources)]]))
        shape = offsets.shape[0] - 1, len(rows)
        matrix = torch.sparse_csr_tensor(offsets, sources, torch.ones(len(sources)), shape)
        return conv(rows if self.arch == "gcn" else both, matrix)


def serve(logits: Callable[[np.ndarray], Tensor], port: int) -> None:
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel

    class Query(BaseModel):
        nodes: list[int]

    class Answer(BaseModel):
        labels: list[int]

    app = FastAPI()

    @app.post("/v1/models/{model}/predict")
    async def predict(query: Query) -> Answer:
        seeds, position = torch.tensor(query.nodes).unique(return_inverse=True)
        return Answer(labels=logits(seeds.numpy()).argmax(1)[position].tolist())

    @app.get("/readyz")
    async def ready() -> bool:
        return True

    gc.freeze()
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    peer = PygPeer(*sys.argv[1:3])
    with torch.inference_mode():
        choices = peer.configurations()
        if len(sys.argv) > 3:
            serve(choices[sys.argv[3]](), int(sys.argv[4]))
        else:
            take_turns(len(peer.x), choices)
