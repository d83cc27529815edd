"""The kernels against PyG's full forward pass."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.executor import execute
from hoplane_engine.hash_order import build_adjacency
from hoplane_variants import architectures
from hoplane_variants.lowering import lower
from tests.support import ROOT

BACKEND = CpuBackend(threads=3)
PRECISIONS = [(np.float32, "fp32"), (np.float16, "bf16")]


def random_network(arch, width, hidden=20, classes=5, fanouts=(None, None), seed=0):
    torch.manual_seed(seed)
    network = architectures.create(arch, width, hidden, classes, fanouts)
    for name, tensor in network.model.state_dict().items():
        if name.endswith(("eps", "running_mean", "running_var", "module.weight", "module.bias")):
            tensor.uniform_(0.5, 1.5)
    network.model.eval()
    return network


def run(network, x, edge_index, n_id, dtype=np.float32, arithmetic="fp32", width=None):
    table = x.astype(dtype)
    layers = BACKEND.load(lower(network).layers(width or x.shape[1]), table, arithmetic)
    adjacency = build_adjacency(np.asarray(edge_index), np.arange(len(x)))
    return execute(BACKEND, layers, table, adjacency, np.array(n_id, np.int32))


@torch.no_grad()
def pyg(network, x, edge_index):
    distinct = torch.tensor(np.unique(edge_index, axis=1))
    return network.model(torch.tensor(x, dtype=torch.float32), distinct).numpy()


def random_graph(nodes, width, edges, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((nodes, width)), rng.integers(nodes, size=(2, edges))


@settings(max_examples=120)
@given(
    arch=st.sampled_from(["sage", "gin"]),
    nodes=st.integers(1, 120),
    edges_a_node=st.integers(0, 4),
    undirected=st.booleans(),
    width=st.integers(1, 150),
    hidden=st.integers(1, 70),
    classes=st.integers(2, 40),
    layers=st.integers(1, 3),
    batch=st.integers(0, 150),
    seed=st.integers(0, 2**31),
)
def test_logits_match_pyg(
    arch, nodes, edges_a_node, undirected, width, hidden, classes, layers, batch, seed
):
    x, edge_index = random_graph(nodes, width, nodes * edges_a_node, seed)
    if undirected:
        edge_index = np.concatenate([edge_index, edge_index[::-1]], axis=1)
    network = random_network(arch, width, hidden, classes, (None,) * layers, seed)
    n_id = np.random.default_rng(seed).integers(nodes, size=batch)
    expected = pyg(network, x, edge_index)[n_id]
    np.testing.assert_allclose(run(network, x, edge_index, n_id), expected, atol=1e-4, rtol=0)
    half = run(network, x, edge_index, n_id, np.float16, "bf16")
    np.testing.assert_allclose(half, expected, atol=0.03 * np.abs(expected).max(initial=1))


@pytest.mark.parametrize("arch", ["sage", "gin"])
def test_a_batch_large_enough_for_every_thread_matches_pyg(arch):
    x, edge_index = random_graph(5_003, 301, 20_000)
    network = random_network(arch, 301, hidden=256)
    actual = run(network, x, edge_index, range(len(x)))
    np.testing.assert_allclose(actual, pyg(network, x, edge_index), atol=1e-4, rtol=0)


@pytest.mark.parametrize("arch", ["sage", "gin"])
@pytest.mark.parametrize(("dtype", "arithmetic"), PRECISIONS)
def test_an_answer_is_the_same_to_the_bit_in_any_batch(arch, dtype, arithmetic):
    x, edge_index = random_graph(400, 37, 8_000)
    network = random_network(arch, 37, fanouts=(3, 5))
    everyone = run(network, x, edge_index, range(400), dtype, arithmetic)
    for n_id in ([5], [5, 2, 5], [399, *range(30)]):
        assert np.array_equal(run(network, x, edge_index, n_id, dtype, arithmetic), everyone[n_id])


@pytest.mark.parametrize("width", [1, 7, 16, 62, 64, 75])
@pytest.mark.parametrize(("dtype", "arithmetic"), PRECISIONS)
def test_a_variant_reads_only_its_own_columns(width, dtype, arithmetic):
    x, edge_index = random_graph(50, 100, 300)
    network = random_network("sage", width)
    expected = run(network, x[:, :width], edge_index, range(50), dtype, arithmetic)
    x[:, width:] = np.nan
    actual = run(network, x, edge_index, range(50), dtype, arithmetic, width)
    assert np.array_equal(actual, expected)


def test_messages_flow_from_source_to_target():
    network, x = random_network("sage", 4), np.ones((2, 4))
    before = run(network, x, [[0], [1]], [0, 1])
    assert np.array_equal(run(network, x * [[1], [9]], [[0], [1]], [0]), before[:1])
    assert not np.allclose(run(network, x * [[9], [1]], [[0], [1]], [1]), before[1:])


def test_fp16_sums_neither_stall_nor_overflow_on_a_star():
    leaves = np.arange(1, 5_001)
    x, edge_index = np.full((5_001, 8), 100.0), np.stack([leaves, 0 * leaves])
    network = random_network("gin", 8)
    expected = pyg(network, x, edge_index)[:1]
    actual = run(network, x, edge_index, [0], np.float16, "bf16")
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.abs(expected).max())


def test_each_layer_takes_its_own_fanout_from_the_front_of_the_hash_order():
    x, edge_index = random_graph(60, 9, 1_500)
    adjacency = build_adjacency(edge_index, np.arange(60))
    targets = np.repeat(np.arange(60), np.diff(adjacency.indptr))
    place = np.arange(len(targets)) - adjacency.indptr[targets]
    first, last = (
        torch.tensor(np.stack([adjacency.indices, targets])[:, place < k]) for k in (2, 7)
    )
    network = random_network("sage", 9, fanouts=(2, 7))
    convs = network.model.convs
    expected = convs[1](convs[0](torch.tensor(x).float(), first).relu(), last).detach()
    np.testing.assert_allclose(run(network, x, edge_index, range(60)), expected, atol=1e-4)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="these targets are x86 processors")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma,+f16c"), ("generic", "")])
def test_older_processors_give_the_same_answers(cpu, features, bundle):
    """Opening the bundle checks its reference answers, which this processor wrote."""
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    script = (
        "import sys; from hoplane_engine import Engine; from tests.engine import test_against_pyg;"
        "print(Engine.open(sys.argv[1]).backend.hardware); test_against_pyg.test_logits_match_pyg()"
    )
    command = [sys.executable, "-c", "import tests.conftest;" + script, bundle]
    assert "256-bit" in subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
