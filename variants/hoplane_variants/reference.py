"""PyG's own answer, against which each plan is checked before it enters a bundle."""

import numpy as np
import torch

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_variants.architectures import Network
from hoplane_variants.minibatch import Inputs

_EDGES_AT_ONCE = 1 << 16  # PyG copies a row for each edge


@torch.no_grad()
def pyg_logits(network: Network, inputs: Inputs, n_id: Rows) -> Floats:
    """Run PyG's layers over the served samples, with none of the engine's kernels."""
    h = _layer_output(network, inputs, len(network.fanouts) - 1, n_id)
    return (network.model.lin(h) if network.has_head else h).numpy()


def _layer_output(network: Network, inputs: Inputs, layer: int, nodes: Array) -> torch.Tensor:
    if layer < 0:
        return torch.from_numpy(inputs.table[nodes, : inputs.width])
    indptr, indices = inputs.adjacency.indptr, inputs.adjacency.indices
    samples = [indices[indptr[v] : indptr[v + 1]][: network.fanouts[layer]] for v in nodes]
    needed = np.unique(np.concatenate([nodes, *samples]))
    h = _layer_output(network, inputs, layer - 1, needed)

    counts = np.array([len(sample) for sample in samples])
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _EDGES_AT_ONCE)) + 1
    outputs = []
    for part in np.split(np.arange(len(nodes)), cuts):
        sources = np.searchsorted(needed, np.concatenate([samples[i] for i in part]))
        edge_index = np.stack([sources, np.repeat(np.arange(len(part)), counts[part])])
        own = h[np.searchsorted(needed, nodes[part])]
        outputs.append(network.model.convs[layer]((h, own), torch.from_numpy(edge_index)))
    model, h = network.model, torch.cat(outputs)
    return model.act(model.norms[layer](h)) if network.is_activated(layer) else h
