"""The device's kernels against the CPU's."""

import os
import subprocess
import sys
from importlib.util import find_spec
from typing import get_args

import numpy as np
import pytest

from hoplane_engine.cuda.backend import CudaBackend
from hoplane_engine.executor import execute
from hoplane_engine.hash_order import build_adjacency
from hoplane_engine.layers import Dense, Layer, RowStep
from hoplane_engine.plan import Activation, Aggregate, Normalisation, logits_agree
from hoplane_engine.sweep import sweep
from hoplane_variants.lowering import lower
from tests.engine.test_against_pyg import (
    ARCHITECTURES,
    BACKEND,
    PRECISIONS,
    random_graph,
    random_network,
)
from tests.support import ROOT, needs


def both(card, layers, table, arithmetic, edge_index, n_id):
    adjacency, n_id = build_adjacency(edge_index, np.arange(len(table))), np.int32(n_id)
    return [
        execute(backend, backend.load(layers, table, arithmetic), table, adjacency, n_id)
        for backend in (CudaBackend(card), BACKEND)
    ]


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(("dtype", "arithmetic"), PRECISIONS)
def test_every_architecture_agrees_with_the_cpu(either_card, arch, dtype, arithmetic):
    x, edge_index = random_graph(7, 37, 10)
    edge_index = np.concatenate([edge_index % 6, [[2], [2]]], axis=1)  # a loop, and a lone node
    layers = lower(random_network(arch, 37, hidden=12, fanouts=(None,) * 3)).layers(37)
    answers = both(either_card, layers, x.astype(dtype), arithmetic, edge_index, [6, 2, 0, 2])
    np.testing.assert_allclose(*answers, atol=1e-5 if arithmetic == "fp32" else 2e-3, rtol=1e-4)


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "gcn", "attention"])
def test_a_hub_and_a_wide_row_span_several_tiles(either_card, reduce):
    rng = np.random.default_rng(0)
    x, edge_index = rng.normal(size=(60, 150)).astype("f4") - 3, np.array([range(1, 60), [0] * 59])
    step = Aggregate(reduce=reduce, join="add", own_weight=0.5, fanout=None, slope=0.2)
    layer = Layer(
        step, 150, attention=rng.normal(size=(2, 1, 150)) if reduce == "attention" else None
    )
    layer.dense = [Dense(rng.normal(size=(70, 150)).astype("f4"), np.ones(70, "f4"), (70,))]
    assert logits_agree(*both(either_card, [layer], x, "fp32", edge_index, [0, 5]), "fp32")


@pytest.mark.parametrize("name", [*get_args(Activation), *get_args(Normalisation)])
def test_every_row_step_agrees_with_the_cpu(card, name):
    rng = np.random.default_rng(0)
    x, gain, offset = (rng.normal(size=shape).astype("f4") for shape in ((3, 5), 9, 9))
    affine = (gain, offset) if name in ("affine", "layer") else ()
    dense = Dense(rng.normal(size=(9, 5)).astype("f4"), offset, (9,), [RowStep(name, 0.3, *affine)])
    layer = Layer(Aggregate(reduce="sum", join="add", fanout=0), 5, [dense])
    assert logits_agree(*both(card, [layer], x, "fp32", np.empty((2, 0)), [0, 2]), "fp32")


def test_fp16_sums_neither_stall_nor_overflow(either_card):
    x, edge_index = np.full((1_001, 8), 101, np.float16), np.array([range(1, 1_001), [0] * 1_000])
    layer = Layer(Aggregate(reduce="sum", join="add", fanout=None), 8)
    assert (both(either_card, [layer], x, "bf16", edge_index, [0])[0] == 101_101).all()


@pytest.mark.parametrize("arch", ["sage", "gat", "resgcn"])
def test_a_sweep_gives_the_executors_answers(card, arch, tmp_path):
    (x, edge_index), backend, n_id = random_graph(9, 5, 12), CudaBackend(card), np.int32([8, 1, 8])
    table, layers = x.astype("f2"), lower(random_network(arch, 5, hidden=6)).layers(5)
    adjacency = build_adjacency(edge_index, np.arange(9))
    (swept,) = sweep(backend, backend.load(layers, table, "bf16"), table, adjacency, n_id, tmp_path)
    assert np.array_equal(swept, both(card, layers, table, "bf16", edge_index, n_id)[0])


def test_the_kernels_compile_for_ampere_and_hopper(tiny):
    needs(find_spec("triton"), "Triton is not installed")
    bundles = [tiny("sage").path, tiny("gat").path, tiny("gcn").path, tiny("gin").path]
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.compiling"]
    runs = {
        target: subprocess.Popen(
            [*command, str(target), *bundles],
            env=environment,
            cwd=ROOT,
            stdout=subprocess.PIPE,
            text=True,
        )
        for target in (80, 90)
    }
    for target, run in runs.items():
        names = ("aggregate", "claim", "multiply", "number", "renumber", "sample", "ship")
        assert run.communicate()[0].split() == [f"{name}:sm_{target}" for name in names]
