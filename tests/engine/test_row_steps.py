import numpy as np
import pytest
import torch
from torch.nn import functional

from hoplane_engine.backend import Block
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.layers import Dense, Layer, RowStep
from hoplane_engine.plan import OWN_ROW

BACKEND = CpuBackend(1)
WIDTH = 77  # whole vectors, and some left over


def computed(step, x):
    unchanged = Dense(np.eye(WIDTH, dtype=np.float32), np.zeros(WIDTH), (WIDTH,), [step])
    (layer,) = BACKEND.load([Layer(OWN_ROW, WIDTH, [unchanged])], x, "fp32")
    nodes = np.arange(len(x), dtype=np.int32)
    block = Block(nodes, np.zeros(len(x) + 1, np.int64), nodes[:0])
    return BACKEND.fetch(layer, BACKEND.apply(layer, x, block))


@pytest.mark.parametrize("name", ["leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh"])
def test_activations_keep_their_precision_at_every_size(name):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([10 ** rng.uniform(-20, 20, (99, WIDTH)), 9 * rng.random((99, WIDTH))])
    x = (sizes * rng.choice([-1, 1], sizes.shape)).astype(np.float32)
    parameter = [0.3] * (name in ("leaky_relu", "elu"))
    expected = getattr(functional, name)(torch.tensor(x).double(), *parameter).numpy()
    floor = 2e-7 * np.abs(x).clip(max=9) if name == "gelu" else 1e-17 * (name[0] == "s")
    actual = computed(RowStep(name, 0.3), x)
    assert (np.abs(actual - expected) <= 1e-6 * np.abs(expected) + floor).all()
    assert np.abs(actual[actual != 0]).min() >= np.finfo(np.float32).tiny


def test_a_large_mean_does_not_spoil_layer_normalisation():
    x = np.random.default_rng(0).normal(1e4, 1, (9, WIDTH)).astype(np.float32)
    expected = functional.layer_norm(torch.tensor(x).double(), [WIDTH], eps=1e-5)
    np.testing.assert_allclose(computed(RowStep("layer", 1e-5), x), expected, atol=1e-6)
