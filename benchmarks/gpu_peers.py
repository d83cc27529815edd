"""The two baselines on a GPU. Both run PyG's GraphSAGE on just the rows that each layer needs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn.models import GraphSAGE

from hoplane_engine.cpu.sampling import HostSampler
from hoplane_engine.cuda.card import Card
from hoplane_engine.executor import find_hops
from hoplane_engine.graph import Adjacency
from hoplane_engine.plan import Sampling
from turns import FANOUT, HIDDEN


class Hop(NamedTuple):
    own: Tensor
    offsets: Tensor
    sources: Tensor


class Peer:
    def __init__(self, card: Card, x: Tensor, adjacency: Adjacency, classes: int) -> None:
        self._card, self._adjacency, self._sampler = card, adjacency, HostSampler()
        self._host, self._resident = x, x.to(card.device)
        self._staging = card.pinned(x.shape, x.dtype)
        self._indptr, self._indices = map(card.upload, (adjacency.indptr, adjacency.indices))
        model = GraphSAGE(x.shape[1], HIDDEN, 2, classes).eval()
        self._convs = model.to(card.device, x.dtype).convs
        card.wait()

    def gather_on_host(self, nodes: np.ndarray) -> Tensor:
        """The paper's method, with Hoplane's CPU sampler, which is faster than PyG's."""
        hops, n_id = self._sample_on_host(nodes)
        rows = self._staging[: len(n_id)]
        torch.index_select(self._host, 0, torch.from_numpy(n_id), out=rows)
        return self._forward(rows.to(self._card.device, non_blocking=True), hops)

    def resident_sampled_on_host(self, nodes: np.ndarray) -> Tensor:
        hops, n_id = self._sample_on_host(nodes)
        return self._forward(self._resident.index_select(0, self._card.upload(n_id)), hops)

    def resident_sampled_on_device(self, nodes: np.ndarray) -> Tensor:
        n_id, hops = self._card.upload(nodes), []
        for fanout in FANOUT:
            starts = self._indptr[n_id]
            counts = (self._indptr[n_id + 1] - starts).clamp_(max=fanout)
            slots = torch.arange(fanout, device=n_id.device)
            sources = self._indices[(starts[:, None] + slots)[slots < counts[:, None]]]
            inputs, places = torch.cat([n_id, sources]).unique(return_inverse=True)
            offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
            hops.append(Hop(places[: len(n_id)], offsets, places[len(n_id) :]))
            n_id = inputs
        return self._forward(self._resident.index_select(0, n_id), hops)

    def _sample_on_host(self, nodes: np.ndarray) -> tuple[list[Hop], np.ndarray]:
        samplings = [Sampling(fanout) for fanout in (0, *FANOUT[::-1])]
        *hops, features = find_hops(
            self._sampler,
            lambda nodes, sampling: self._sampler.sample(self._adjacency, nodes, sampling),
            samplings,
            nodes.astype(np.int32),
            len(self._host),
        )
        return [Hop(*map(self._card.upload, hop.block[:3])) for hop in hops], features.nodes

    @torch.no_grad()
    def _forward(self, h: Tensor, hops: list[Hop]) -> Tensor:
        for conv, (own, offsets, sources) in zip(self._convs, hops[::-1], strict=True):
            # SAGEConv's own scatter would copy a row for each edge.
            mean = torch.nn.functional.embedding_bag(sources.long(), h, offsets[:-1], mode="mean")
            h = conv.lin_l(mean).add_(conv.lin_r(h.index_select(0, own)))
            h = h.relu_() if conv is not self._convs[-1] else h
        return h.cpu()
