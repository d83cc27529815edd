"""The kernels against PyG's full forward pass."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hoplane_engine.cpu import program
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.executor import execute
from hoplane_engine.hash_order import build_adjacency
from hoplane_engine.layers import Dense, Layer
from hoplane_engine.plan import OWN_ROW, logits_agree
from hoplane_engine.sweep import sweep
from hoplane_variants import architectures
from hoplane_variants.lowering import lower
from hoplane_variants.settings import Settings
from tests.support import ROOT

ARCHITECTURES = list(architectures.ARCHITECTURES)
BACKEND = CpuBackend(threads=3)
PRECISIONS = [(np.float32, "fp32"), (np.float16, "bf16")]


def random_network(arch, width, hidden=20, classes=5, fanouts=(None, None), seed=0, density=1.0):
    torch.manual_seed(seed)
    settings = Settings(arch=arch, hidden=hidden, layers=len(fanouts))
    network = architectures.create(settings, width, classes)
    network.fanouts = (fanouts * 10)[: len(network.fanouts)]
    for name, tensor in network.model.state_dict().items():
        if name.endswith(("eps", "running_mean", "running_var", "module.weight", "module.bias")):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith("bias"):
            tensor.uniform_(-0.5, 0.5)
    for matrix in network.matrices:
        matrix.detach().mul_(torch.rand_like(matrix) < density)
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


@settings(max_examples=240)
@given(
    arch=st.sampled_from(ARCHITECTURES),
    nodes=st.integers(1, 120),
    edges_a_node=st.integers(0, 4),
    undirected=st.booleans(),
    width=st.integers(1, 150),
    hidden=st.integers(1, 70),
    classes=st.integers(2, 40),
    layers=st.integers(1, 5),
    batch=st.integers(0, 150),
    density=st.sampled_from([1.0, 0.02]),
    seed=st.integers(0, 2**31),
)
def test_logits_match_pyg(
    arch, nodes, edges_a_node, undirected, width, hidden, classes, layers, batch, density, seed
):
    layers = min(layers, 3) if arch == "gin" else layers  # its sums outgrow the tolerance
    x, edge_index = random_graph(nodes, width, nodes * edges_a_node, seed)
    if undirected:
        edge_index = np.concatenate([edge_index, edge_index[::-1]], axis=1)
    network = random_network(arch, width, hidden, classes, (None,) * layers, seed, density)
    n_id = np.random.default_rng(seed).integers(nodes, size=batch)
    expected = pyg(network, x, edge_index)[n_id]
    np.testing.assert_allclose(run(network, x, edge_index, n_id), expected, atol=1e-4, rtol=0)
    half = run(network, x, edge_index, n_id, np.float16, "bf16")
    np.testing.assert_allclose(half, expected, atol=0.03 * np.abs(expected).max(initial=1))


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("density", [1, 0.05])
def test_a_batch_large_enough_for_every_thread_matches_pyg(arch, density):
    x, edge_index = random_graph(5_003, 301, 20_000)
    network = random_network(arch, 301, hidden=256, density=density)
    actual = run(network, x, edge_index, range(len(x)))
    np.testing.assert_allclose(actual, pyg(network, x, edge_index), atol=1e-4, rtol=0)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(("dtype", "arithmetic"), PRECISIONS)
@pytest.mark.parametrize("density", [1, 0.02])
def test_an_answer_is_the_same_to_the_bit_in_any_batch(arch, dtype, arithmetic, density):
    x, edge_index = random_graph(400, 237, 8_000)
    network = random_network(arch, 237, fanouts=(3, 5), density=density)
    everyone = run(network, x, edge_index, range(400), dtype, arithmetic)
    for n_id in ([5], [5, 2, 5], [399, *range(30)]):
        assert np.array_equal(run(network, x, edge_index, n_id, dtype, arithmetic), everyone[n_id])


@pytest.mark.parametrize("width", [1, 7, 16, 62, 64, 75])
@pytest.mark.parametrize(("dtype", "arithmetic"), PRECISIONS)
@pytest.mark.parametrize("arch", ["sage", "gat", "appnp"])
def test_a_variant_reads_only_its_own_columns(arch, width, dtype, arithmetic):
    x, edge_index = random_graph(50, 100, 300)
    network = random_network(arch, width)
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


@pytest.mark.parametrize("arithmetic", ["fp32", "bf16"])
def test_the_sparse_product_gives_the_dense_ones_answer(arithmetic, monkeypatch):
    x, edge_index = random_graph(700, 90, 3_000)
    network, answers = random_network("gin", 90, hidden=75, density=0.3), []
    for share in (0, 2):
        monkeypatch.setattr(program, "SPARSE_BELOW", dict.fromkeys(program.SPARSE_BELOW, share))
        answers.append(run(network, x, edge_index, range(700), arithmetic=arithmetic))
    assert logits_agree(*answers, arithmetic)
    assert arithmetic == "bf16" or np.array_equal(*answers)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(("dtype", "arithmetic"), PRECISIONS)
@pytest.mark.parametrize("width", [1, 31, 333])
def test_skipping_zero_features_changes_no_bit(arch, dtype, arithmetic, width, monkeypatch):
    x, edge_index = random_graph(500, width, 900)
    x *= np.random.default_rng(0).random(x.shape) < 0.02
    network, answers = random_network(arch, width), []
    monkeypatch.setattr(program, "SPARSE_BELOW", dict.fromkeys(program.SPARSE_BELOW, 0))
    for share in (0, 2):
        monkeypatch.setattr(program, "SKIPS_BELOW", share)
        answers.append(run(network, x, edge_index, range(500), dtype, arithmetic))
    assert np.array_equal(*answers)


def test_uneven_groups_leave_no_stale_value_for_the_next_product():
    def layer(groups, weight):
        first = Dense(np.full((sum(groups), 4), weight, "f4"), np.zeros(sum(groups), "f4"), groups)
        head = Dense(np.ones((3, sum(groups)), "f4"), np.zeros(3, "f4"), (3,))
        return BACKEND.load([Layer(OWN_ROW, 8, [first, head])], x, "bf16")

    x, n_id = np.ones((500, 8), np.float32), np.arange(500, dtype=np.int32)
    adjacency = build_adjacency(np.empty((2, 0)), n_id)
    execute(BACKEND, layer((2, 64), np.inf), x, adjacency, n_id)
    assert (execute(BACKEND, layer((1, 64), 1), x, adjacency, n_id) == 260).all()


def test_gcn_uses_the_whole_graphs_degrees():
    edge_index = np.array([[0, 1, *[2] * 50], [1, 2, *range(3, 53)]])
    edge_index = np.concatenate([edge_index, edge_index[::-1]], axis=1)
    network, (x, _) = random_network("gcn", 6), random_graph(53, 6, 0)
    expected = pyg(network, x, edge_index)[:1]
    np.testing.assert_allclose(run(network, x, edge_index, [0]), expected, atol=1e-5)


@pytest.mark.parametrize("arch", ["gcn", "resgcn", "appnp", "gat"])
def test_a_sample_of_like_neighbours_stands_for_all_of_them(arch):
    leaves = np.arange(1, 201)
    x = np.repeat(random_graph(2, 6, 0)[0], [1, 200], axis=0)
    edge_index = np.stack([leaves, 0 * leaves])
    if arch == "gat":  # attention is a mean, in which the node's own share depends on the count
        x[0] = x[1]
    network = random_network(arch, 6, fanouts=(3, 5))
    expected = pyg(network, x, edge_index)[:1]
    np.testing.assert_allclose(run(network, x, edge_index, [0]), expected, rtol=1e-4, atol=1e-4)


def test_a_deep_model_samples_each_edge_a_few_times_at_most(monkeypatch):
    x, edge_index = random_graph(2_000, 8, 6_000)
    network, sample, sampled = random_network("resgcn", 8, fanouts=(None,) * 28), BACKEND.sample, []
    monkeypatch.setattr(BACKEND, "sample", lambda *a: sampled.append(sample(*a)) or sampled[-1])
    actual = run(network, x, edge_index, [7, 7, 1_999])
    np.testing.assert_allclose(actual, pyg(network, x, edge_index)[[7, 7, 1_999]], rtol=1e-4)
    assert sum(len(block.sources) for block in sampled) < 3 * (6_000 + 2_000)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(("dtype", "arithmetic"), PRECISIONS)
def test_a_sweep_gives_the_executors_answers(arch, dtype, arithmetic, tmp_path):
    x, edge_index = random_graph(300, 9, 500)
    network, n_id = random_network(arch, 9, fanouts=(None, 2, None)), np.int32([5, 299, 5, 0])
    layers = BACKEND.load(lower(network).layers(9), x.astype(dtype), arithmetic)
    adjacency = build_adjacency(edge_index, np.arange(300))
    (swept,) = sweep(BACKEND, layers, x.astype(dtype), adjacency, n_id, tmp_path)
    assert np.array_equal(swept, run(network, x, edge_index, n_id, dtype, arithmetic))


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
