import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn.models import GraphSAGE

from hoplane_engine.hash_order import build_adjacency
from hoplane_variants.architectures.basic import Sage
from hoplane_variants.compaction import compact
from hoplane_variants.lowering import lower
from hoplane_variants.minibatch import Inputs
from tests.engine.test_against_pyg import ARCHITECTURES, BACKEND, pyg, random_graph, random_network


def compacted(network, x, edge_index):
    """Return the compacted model's layers, once it has given PyG's answers."""
    model, columns = compact(lower(network), x.shape[1])
    nodes = np.arange(len(x), dtype=np.int32)
    table = x.astype(np.float32).take(columns, axis=1)
    inputs = Inputs(BACKEND, table, len(columns), build_adjacency(edge_index, nodes))
    np.testing.assert_allclose(inputs.logits(model, nodes), pyg(network, x, edge_index), atol=1e-4)
    return model.layers(len(columns))


@settings(max_examples=150)
@given(
    arch=st.sampled_from(ARCHITECTURES),
    layers=st.integers(1, 3),
    density=st.sampled_from([0, 0.01, 0.04, 0.15]),
    seed=st.integers(0, 2**31),
)
def test_compaction_changes_no_answer(arch, layers, density, seed):
    x, edge_index = random_graph(40, 30, 80, seed)
    network = random_network(arch, 30, 24, 4, (None,) * layers, seed, density)
    compacted(network, x, edge_index)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_unread_columns_and_units_go(arch):
    network = random_network(arch, 30, hidden=24)
    for matrix in network.matrices:
        matrix.detach().view(-1, 6)[:, :2] = 0
    first = compacted(network, *random_graph(40, 30, 80))[0]
    assert (first.width, first.output_width) == (20, 5 if arch == "appnp" else 16)


def test_a_unit_without_inputs_goes_only_if_it_is_always_zero():
    network = random_network("gcn", 30, hidden=24)
    conv = network.model.convs[0].requires_grad_(False)
    conv.lin.weight[:4], conv.bias[:4] = 0, torch.tensor([-1, 0, 1, 2])
    assert compacted(network, *random_graph(40, 30, 80))[0].output_width == 22


@pytest.mark.parametrize(
    "arguments",
    [
        {"act": "sigmoid"},
        {"normalize": True},
        {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}},
    ],
    ids=str,
)
def test_units_that_act_through_a_normalisation_or_another_activation_stay(arguments):
    model = GraphSAGE(30, 24, 2, 4, **arguments).eval().requires_grad_(False)
    model.convs[0].lin_l.weight[:8] = model.convs[0].lin_r.weight[:8] = 0
    model.convs[1].lin_l.weight[:, -4:] = model.convs[1].lin_r.weight[:, -4:] = 0
    first = compacted(Sage(model, (None, None)), *random_graph(40, 30, 80))[0]
    assert first.output_width == (20 if "act" in arguments else 24)
