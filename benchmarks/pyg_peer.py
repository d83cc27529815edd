"""Two-layer GraphSAGE on PyG and pyg-lib, as an expert would tune it.

It calls the C++ sampler directly, and computes only the rows that each layer needs.

    python pyg_peer.py GRAPH.npz [CONFIGURATION PORT]
"""

import gc
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyg_lib
import torch
from torch import Tensor
from torch_geometric.nn.models import GraphSAGE
from torch_geometric.utils import sort_edge_index
from torch_geometric.utils.sparse import index2ptr

from peer_layers import FusedSage, configurations
from turns import FANOUT, HIDDEN, take_turns


class Sample(NamedTuple):
    n_id: Tensor
    row: Tensor
    offsets: Tensor
    seeds: int
    inner: int
    last_edges: int


class Peer:
    def __init__(self, path: str) -> None:
        arrays = np.load(path)
        self.x = torch.from_numpy(arrays["x"])
        edge_index = torch.from_numpy(arrays["edge_index"]).long()
        self.row, col = sort_edge_index(edge_index, sort_by_row=False)
        self.colptr = index2ptr(col, len(self.x))
        self.convs = GraphSAGE(self.x.size(1), HIDDEN, 2, int(arrays["y"].max()) + 1).eval().convs
        self.fused = [FusedSage(c.lin_r.weight, c.lin_l.weight, c.lin_l.bias) for c in self.convs]

    def sample(self, seeds: Tensor) -> Sample:
        row, col, n_id, _, nodes, edges = pyg_lib.sampler.neighbor_sample(
            self.colptr, self.row, seeds, FANOUT, csc=True, return_edge_id=False
        )
        inner = nodes[0] + nodes[1]
        return Sample(n_id, row, index2ptr(col, inner), nodes[0], inner, edges[0])

    def own_layers(self, sample: Sample, dropout: float = 0.0) -> Tensor:
        n_id, row, offsets, seeds, inner, last_edges = sample
        x = self.x.index_select(0, n_id)
        h = self.convs[0]((x, x[:inner]), _csr(offsets, row, len(x))).relu_()
        if dropout:  # drawn by rand_like, which is faster than torch's own dropout
            h = h * torch.rand_like(h).ge_(dropout).div_(1 - dropout)
        return self.convs[1]((h, h[:seeds]), _csr(offsets[: seeds + 1], row[:last_edges], inner))

    def fused_layers(self, sample: Sample) -> Tensor:
        n_id, row, offsets, seeds, inner, last_edges = sample
        own = self.x.index_select(0, n_id[:inner])
        h = self.fused[0](self.x, own, n_id.index_select(0, row), offsets).relu_()
        return self.fused[1](h, h[:seeds], row[:last_edges], offsets[: seeds + 1])


def _csr(offsets: Tensor, row: Tensor, sources: int) -> Tensor:
    return torch.sparse_csr_tensor(offsets, row, torch.ones(len(row)), (len(offsets) - 1, sources))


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
    peer = Peer(sys.argv[1])
    with torch.inference_mode():
        choices = configurations(peer)
        if len(sys.argv) > 2:
            serve(choices[sys.argv[2]](), int(sys.argv[3]))
        else:
            take_turns(len(peer.x), choices)
