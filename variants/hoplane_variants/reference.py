"""PyG's own answer, against which each plan is checked before it enters a bundle."""

import numpy as np
import torch

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.hash_order import build_adjacency
from hoplane_engine.plan import logits_agree
from hoplane_variants.architectures.network import Network
from hoplane_variants.errors import TrainingError
from hoplane_variants.lowering import Lowered, lower
from hoplane_variants.minibatch import Inputs

_PROBE_NODES = 16
_CHECKED_NODES = 256
_MOST_SOURCES = 8


def probe_nodes(num_nodes: int, count: int = _PROBE_NODES) -> Rows:
    return np.linspace(0, num_nodes - 1, count).astype(np.int32)


def lower_checked(network: Network, inputs: Inputs) -> Lowered:
    lowered = lower(network)
    check(network, inputs, lowered, np.arange(inputs.width))
    return lowered


@torch.no_grad()
def check(network: Network, inputs: Inputs, lowered: Lowered, columns: Array) -> None:
    """The model's own forward() must agree with `lowered`, which reads only `columns`.

    Both run on real feature rows, joined by so few random edges that no fan-out cuts any.
    """
    x = inputs.table[probe_nodes(len(inputs.table), _CHECKED_NODES), : inputs.width]
    rng, n_id = np.random.default_rng(0), np.arange(len(x), dtype=np.int32)
    most = min(fanout or _MOST_SOURCES for fanout in (*network.fanouts, None))
    targets = np.repeat(n_id, rng.integers(most + 1, size=len(x)))
    adjacency = build_adjacency(np.stack([rng.choice(n_id, len(targets)), targets]), n_id)
    logits = network.model(torch.from_numpy(x), torch.from_numpy(adjacency.edge_index).long())
    expected = torch.nn.functional.pad(logits, (int(network.pads), 0)).numpy()
    small = Inputs(inputs.backend, x.take(columns, axis=1), len(columns), adjacency)
    if not logits_agree(small.logits(lowered, n_id), expected, "fp32"):
        raise TrainingError("the engine does not reproduce PyG's answers for this model")
