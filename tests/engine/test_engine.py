import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoplane_engine import sweep
from hoplane_engine.errors import UnknownNodeError, UnknownVariantError
from hoplane_engine.live.nodes import LiveNodes
from hoplane_engine.node_ids import digests, id_files, open_ids

VARIANT = "sage-1x-fp32"


@pytest.mark.parametrize(
    "nodes",
    [["17", 3], (17, "3"), np.array([17, 3], np.uint8), torch.tensor([17, 3]), [np.int64(17), 3]],
)
def test_ids_come_in_any_usual_form(engine, nodes):
    expected = engine.predict([17, 3], VARIANT).logits
    assert np.array_equal(engine.predict(nodes, variant=VARIANT).logits, expected)


@pytest.mark.parametrize(
    "node", [-1, 8_000, 2**32, 2**70, "017", " 1", "x", "", 1.0, True, None, [1]]
)
def test_no_unknown_id_reaches_a_kernel(engine, node):
    with pytest.raises(UnknownNodeError, match="is not in this graph"):
        engine.predict([0, node], VARIANT)


def test_an_unknown_variant_lists_the_known_ones(engine):
    with pytest.raises(UnknownVariantError, match="sage-8x-fp16"):
        engine.predict([0], "sage")


def test_outputs_agree_with_each_other(engine):
    answer = engine.predict([5, 2, 5], VARIANT, embeddings=True)
    tempered = torch.tensor(answer.logits) * answer.calibration.scale
    np.testing.assert_allclose(answer.probabilities, tempered.softmax(1), 1e-5)
    assert answer.labels == [answer.classes[i] for i in answer.probabilities.argmax(1)]
    assert answer.embeddings.shape == (3, 64)
    assert np.array_equal(answer.embeddings[0], answer.embeddings[2])


def test_threads_may_share_an_engine(engine):
    expected = engine.predict(range(8_000), VARIANT).logits
    rng = np.random.default_rng(0)
    batches = [rng.integers(8_000, size=size) for size in rng.integers(1, 600, size=200)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda nodes: engine.predict(nodes, VARIANT).logits, batches))
    assert np.array_equal(np.concatenate(answers), expected[np.concatenate(batches)])


def test_kernels_run_where_no_cache_folder_is_writable(bundle):
    script = f"from hoplane_engine import Engine; print(len(Engine.open({str(bundle)!r}).variants))"
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"8\n"


@pytest.mark.parametrize("variant", ["sage-1x-fp32", "sage-8x-fp16"])
@pytest.mark.parametrize("nodes", [range(8_000), [7_999, 5, 5, 0], []], ids=len)
def test_a_sweep_gives_the_same_bits(engine, variant, nodes, tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "_ROWS_AND_EDGES_A_CHUNK", 999)
    chunks = engine.sweep_rows(engine.graph.nodes.rows(nodes), variant, tmp_path)
    logits = [row for chunk in chunks for row in chunk.logits.tolist()]
    assert logits == engine.predict(nodes, variant).logits.tolist()


@given(st.lists(st.text() | st.integers(-(2**64), 2**64).map(str), min_size=2, unique=True))
def test_text_ids_are_exact(ids):
    *known, unknown = ids
    index = LiveNodes(open_ids(id_files(known), len(known)), digests(known)[0])
    assert index.rows(known[::-1]).tolist() == list(range(len(known)))[::-1]
    for node in (unknown, True, 1.0):
        with pytest.raises(UnknownNodeError):
            index.rows([known[0], node])
