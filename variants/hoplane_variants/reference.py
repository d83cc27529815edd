"""PyG's own answer, against which each plan is checked before it enters a bundle."""

import numpy as np
import torch

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.plan import logits_agree
from hoplane_variants.architectures import Network
from hoplane_variants.errors import TrainingError
from hoplane_variants.lowering import Lowered, lower
from hoplane_variants.minibatch import Inputs

_PROBE_NODES = 16
_EDGES_AT_ONCE = 1 << 16  # PyG copies a row for each edge


def probe_nodes(num_nodes: int) -> Rows:
    return np.linspace(0, num_nodes - 1, _PROBE_NODES).astype(np.int32)


@torch.no_grad()
def lower_checked(network: Network, inputs: Inputs) -> Lowered:
    """PyG's layers run over the served samples, with none of the engine's kernels."""
    lowered, n_id = lower(network), probe_nodes(len(inputs.table))
    h = _layer_output(network, inputs, len(network.fanouts) - 1, n_id)
    h = network.model.lin(h) if network.has_head else h
    expected = torch.nn.functional.pad(h, (int(network.pads), 0)).numpy()
    if not logits_agree(inputs.logits(lowered, n_id), expected, "fp32"):
        raise TrainingError("the engine does not reproduce PyG's answers for this model")
    return lowered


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
    if not network.is_activated(layer):
        return h
    act, norm = model.act or torch.nn.Identity(), model.norms[layer]
    return norm(act(h)) if model.act_first else act(norm(h))  # type: ignore[no-any-return]
