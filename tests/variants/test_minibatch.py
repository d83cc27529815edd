import numpy as np
import pytest
import torch

from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.hash_order import build_adjacency
from hoplane_engine.plan import Sampling
from hoplane_variants import architectures, torch_ops
from hoplane_variants.minibatch import Inputs, draw, forward
from hoplane_variants.settings import Settings
from tests.support import small_graph


@pytest.mark.parametrize("arch", architectures.ARCHITECTURES)
@pytest.mark.parametrize("layers", [2, 5])
def test_gradients_match_pygs(arch, layers, monkeypatch):
    monkeypatch.setattr(torch_ops, "_LARGE_PRODUCT", 0)
    graph, nodes = small_graph(), np.arange(300, dtype=np.int32)
    asked = nodes if arch in ("gin", "resgcn") else nodes[5:8]  # batch normalisation needs all
    torch.manual_seed(0)
    settings = Settings(arch=arch, hidden=16, layers=layers, fanout="all", dropout=0)
    network = architectures.create(settings, 24, 3)
    inputs = Inputs(CpuBackend(), graph["x"], 24, build_adjacency(graph["edge_index"], nodes))
    ours = forward(network, inputs, asked, np.random.default_rng(0))
    edge_index = torch.tensor(np.unique(graph["edge_index"], axis=1))
    theirs = network.model(torch.tensor(graph["x"]), edge_index)[asked]
    parameters = list(network.model.parameters())
    gradients = [torch.autograd.grad(out.square().mean(), parameters) for out in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_dropout_drops_its_share_and_keeps_the_mean():
    h = torch.ones(1_000, 100, requires_grad=True)
    out = torch_ops.dropout(h, 0.25, seed=1, after_relu=True)
    out.sum().backward()
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert out.mean().item() == pytest.approx(1, abs=0.01)
    torch.testing.assert_close(h.grad, out.detach())


def test_training_samples_are_fresh_distinct_and_even():
    adjacency = build_adjacency(np.array([range(1, 21), [0] * 20]), np.arange(21))
    block = draw(
        adjacency, np.random.default_rng(0), np.array([0, 7] * 2_000, np.int32), Sampling(5)
    )
    assert np.diff(block.offsets).tolist() == [5, 0] * 2_000
    assert all(len(set(sample)) == 5 for sample in block.sources.reshape(-1, 5))
    assert np.abs(np.bincount(block.sources)[1:] - 500).max() < 80
