from importlib.util import find_spec

import numpy as np
import pytest
import torch

from hoplane_engine import layout
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.cuda.backend import CudaBackend
from hoplane_engine.hash_order import build_adjacency
from hoplane_profiler import latency
from hoplane_profiler.report import stored_report
from hoplane_variants import architectures, torch_ops
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.dataset import from_arrays
from hoplane_variants.minibatch import Inputs, forward
from hoplane_variants.settings import Settings
from tests.support import small_graph


@pytest.mark.parametrize("arch", architectures.ARCHITECTURES)
def test_gradients_on_the_device_match_the_cpus(card, arch):
    graph, nodes, gradients = small_graph(), np.arange(300, dtype=np.int32), []
    adjacency = build_adjacency(graph["edge_index"], nodes)
    for device in (str(card.device), "cpu"):
        torch.manual_seed(0)
        network = architectures.create(Settings(arch=arch, hidden=16, dropout=0), 24, 3)
        parameters = list(network.model.to(device).parameters())
        inputs = Inputs(CpuBackend(1), graph["x"], 24, adjacency, device)
        loss = forward(network, inputs, nodes, np.random.default_rng(0)).square().mean()
        gradients.append([gradient.cpu() for gradient in torch.autograd.grad(loss, parameters)])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"arch": "gin", "metric": "macro-f1"},
        {"arch": "gat", "input_dropout": 0.1},
        {"psgnn": "0.5:0.5"},
    ],
    ids=str,
)
def test_a_build_trains_and_is_timed_on_the_device(card, tmp_path, monkeypatch, options):
    if "psgnn" in options and not find_spec("faiss"):
        pytest.skip("faiss is not installed")
    monkeypatch.setattr(latency, "BATCH_SIZES", (1,))
    monkeypatch.setattr(latency, "_INSPECTED_SIZES", (1,))
    card.runs_triton = lambda: False  # the interpreter would take most of the time
    defaults = {"hidden": 16, "epochs": 8, "dropout": 0, "prune": "1", "psgnn": "none"}
    settings = Settings.parse(**defaults | options, precision="fp32")
    data = from_arrays(small_graph())
    ours = build_bundle(data, tmp_path / "a", settings, device=CudaBackend(card))
    assert card.name in stored_report(ours).hardware
    theirs = build_bundle(data, tmp_path / "b", settings)
    for variant in ours.manifest.variants:
        logits = (b.files.arrays[layout.probe_logits(variant.name)] for b in (ours, theirs))
        np.testing.assert_allclose(*logits, atol=0.05)


def test_dropout_on_the_device_drops_its_share(card):
    out = torch_ops.dropout(torch.ones(500, 100).to(card.device), 0.25, 1, after_relu=True).cpu()
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
