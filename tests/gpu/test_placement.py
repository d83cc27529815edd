"""An engine on the device: sampling there, shipping, replays, the cache, updates and memory."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from hoplane_engine import Engine, layout
from hoplane_engine.bundle import Bundle
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.cuda.backend import CudaBackend
from hoplane_engine.cuda.cache import share_budget
from hoplane_engine.errors import BundleError, DeviceMemoryError
from hoplane_engine.plan import logits_agree
from hoplane_engine.reuse.budget import Budget
from hoplane_profiler import latency
from hoplane_profiler.page import render
from hoplane_profiler.report import make_report
from hoplane_variants.architectures import ARCHITECTURES

CPU = CpuBackend(1)
NO_CACHE, SOME_ROWS, EVERYTHING = 0, 0.0135, 1


def engines(card, bundle, cache=NO_CACHE, budget=None):
    return Engine(bundle, CudaBackend(card, cache), budget), Engine(bundle, CPU)


def assert_agree(pair, nodes, variant, **options):
    actual, expected = (engine.predict(nodes, variant, **options) for engine in pair)
    arithmetic = "fp32" if variant.endswith("fp32") else "bf16"
    assert actual.logits.shape == expected.logits.shape
    assert logits_agree(actual.logits, expected.logits, arithmetic)
    if options.get("embeddings"):
        assert logits_agree(actual.embeddings, expected.embeddings, arithmetic)
    return actual.logits


def with_arrays(bundle, arrays):
    return replace(bundle, files=replace(bundle.files, arrays=bundle.files.arrays | arrays))


def features(seed):
    return np.random.default_rng(seed).normal(size=64).tolist()


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("variant", ["1x-fp32", "8x-fp16"])
def test_the_devices_sampling_and_new_nodes_agree_with_the_cpu(card, tiny, arch, variant):
    pair, variant = engines(card, tiny(arch)), f"{arch}-{variant}"
    for engine in pair:  # else APPNP's ten hops would reach every node
        engine.update(
            remove_nodes=range(8 if arch == "appnp" else 40, 47), add_edges=[(1, 1), (2, 1)]
        )
    assert_agree(pair, [1, 47, 1], variant, embeddings=arch == "sage")
    new = [{"id": "new", "features": features(0), "neighbors": [1]}]
    assert_agree(pair, ["new"], variant, new_nodes=new)


def test_a_request_of_a_lone_new_node_or_of_none(either_card, tiny):
    pair = engines(either_card, tiny())
    assert_agree(pair, ["a"], "sage-1x-fp16", new_nodes=[{"id": "a", "features": features(0)}])
    assert_agree(pair, [], "sage-1x-fp16")


def test_a_replay_answers_for_its_own_nodes_to_the_bit(card, tiny):
    pair, recorded = engines(card, tiny()), []
    capture = card.capture
    card.capture = lambda *arguments: recorded.append(1) or capture(*arguments)
    alone = {node: assert_agree(pair, [node], "sage-8x-fp16") for node in (3, 4, 5, 47)}
    for nodes in ([3, 4, 5], [47, 5, 4, 3], [5, 5, 47]):
        assert np.array_equal(
            pair[0].predict(nodes, "sage-8x-fp16").logits, np.concatenate([alone[n] for n in nodes])
        )
    assert len(recorded) == 2


@pytest.mark.parametrize("cache", [NO_CACHE, SOME_ROWS, EVERYTHING])
@pytest.mark.parametrize("variant", ["sage-4x-fp32", "sage-4x-fp16"])
def test_other_columns_may_be_nan(either_card, tiny, cache, variant):
    bundle = tiny(prune="1,4.9")
    variant = variant.replace("4x", "4.9x")
    chosen = next(v for v in bundle.manifest.variants if v.name == variant)
    table = bundle.files.arrays[chosen.table].copy()
    table[:, chosen.columns :] = np.nan
    assert (chosen.columns, table.shape[1]) == (13, 64)
    spoiled = Engine(with_arrays(bundle, {chosen.table: table}), CudaBackend(either_card, cache))
    for _ in range(2):
        assert_agree((spoiled, Engine(bundle, CPU)), [0, 9], variant)


def test_8x_fp16_stages_and_ships_a_sixteenth_of_1x_fp32(either_card, tiny):
    engine, staged, shipped = engines(either_card, tiny())[0], [], []
    operations = engine.backend._ops
    ship = operations.ship
    operations.ship = lambda *arguments: staged.append(ship(*arguments)) or staged[-1]
    for variant in ("sage-1x-fp32", "sage-8x-fp16"):
        engine.predict([0, 9], variant)
        shipped.append(engine.backend.take_shipped())
    edges = engine.graph.edges
    hidden = np.union1d([0, 9], edges.first(np.int32([0, 9]), 3)[1]).astype(np.int32)
    rows = len(np.union1d(hidden, edges.first(hidden, 2)[1]))
    assert staged[0].nbytes == 16 * staged[1].nbytes
    assert shipped == [rows * 64 * 4, rows * 8 * 2]


def test_the_cache_learns_the_rows_that_are_read(either_card, tiny):
    pair, shipped = engines(either_card, tiny(prune="1", precision="fp32"), 0.0025), []
    for node in [0] * 3 + [47] * 14:
        assert_agree(pair, [node], "sage-1x-fp32")
        shipped.append(pair[0].backend.take_shipped())
    assert shipped[1] < shipped[0]
    assert (shipped[3], shipped[-1]) == (256, 0)


def test_a_whole_table_within_the_budget_ships_nothing(either_card, tiny):
    pair = engines(either_card, tiny(), EVERYTHING)
    assert_agree(pair, [0], "sage-1x-fp32")
    assert pair[0].backend.take_shipped() == 0
    assert share_budget({"a": 90, "b": 10, "c": 80}, 70) == {"b": 10, "c": 30, "a": 30}


@pytest.mark.parametrize(
    ("arch", "fanout", "cache"),
    [
        ("sage", "3,2", NO_CACHE),
        ("gcn", "3,2", SOME_ROWS),
        ("gat", "3,2", EVERYTHING),
        ("resgcn", "all", SOME_ROWS),
    ],
)
def test_answers_follow_updates_with_reuse_on(either_card, tiny, arch, fanout, cache):
    bundle = tiny(arch) if fanout != "all" else tiny(arch, fanout=fanout)
    pair, variant = engines(either_card, bundle, cache, Budget(1)), f"{arch}-1x-fp16"
    (near,) = pair[1].graph.edges.first(np.int32([0]), 1)[1].tolist()
    (far,) = pair[1].graph.edges.first(np.int32([near]), 1)[1].tolist()
    answers = [assert_agree(pair, [0], variant)]
    for update in (
        {"upsert_nodes": [{"id": far, "features": features(1)}]},
        {
            "upsert_nodes": [{"id": "a", "features": features(2)}],
            "add_edges": [("a", 47), (47, near)],
        },
        {"remove_nodes": [far]},
        # More than there is room for.
        {"upsert_nodes": [{"id": n, "features": features(n)} for n in [0, *range(100, 130)]]},
    ):
        for engine in pair:
            engine.update(**update)
        answers.append(assert_agree(pair, [0], variant))
    assert_agree(pair, [47, 129], variant)
    assert len({answer.tobytes() for answer in answers}) >= 4


def test_an_adjacency_that_does_not_fit_is_sampled_on_the_host(card, tiny):
    card.free_bytes = lambda: 100
    pair = engines(card, tiny())
    pair[0].backend.triton.sample = None
    assert_agree(pair, [0, 1], "sage-8x-fp32")


def test_a_device_must_reproduce_the_reference_answers(either_card, tiny):
    bundle, name = tiny(), layout.probe_logits("sage-8x-fp16")
    Engine(bundle, CudaBackend(either_card)).check("sage-8x-fp16")
    wrong = with_arrays(bundle, {name: bundle.files.arrays[name] + 0.5})
    with pytest.raises(BundleError, match=f"does not reproduce.*{either_card.name}"):
        Engine(wrong, CudaBackend(either_card)).check("sage-8x-fp16")


def test_running_out_of_memory_splits_the_batch_or_fails_it_alone(either_card, tiny):
    pair, most_rows = engines(either_card, tiny()), 4
    operations = pair[0].backend._ops
    aggregate = operations.aggregate

    def short_of_memory(layer, rows, block):
        if len(block.own) > most_rows:
            raise torch.OutOfMemoryError
        return aggregate(layer, rows, block)

    operations.aggregate = short_of_memory
    assert_agree(pair, [0, 1, 2], "sage-8x-fp32")
    most_rows = 0
    with pytest.raises(DeviceMemoryError, match="too little free memory"):
        pair[0].predict([0, 1], "sage-1x-fp32")
    most_rows = 100
    assert_agree(pair, [0, 1], "sage-1x-fp32")


def test_many_threads_share_a_few_lanes(card, tiny):
    pair = engines(card, tiny(), SOME_ROWS)

    def ask(node):
        for _ in range(3):
            assert_agree(pair, [node], "sage-1x-fp32")

    streams, new_stream = [], card.new_stream
    card.new_stream = lambda: streams.append(1) or new_stream()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(40, 48)))
    assert 1 <= len(streams) <= 5


def test_an_update_that_the_device_fails_to_take_leaves_no_stale_answer(card, tiny, monkeypatch):
    pair = engines(card, tiny(), EVERYTHING, Budget(1))
    with torch.inference_mode():
        assert_agree(pair, [0], "sage-1x-fp32")
    with monkeypatch.context() as failing:
        failing.setattr(card, "pinned", Mock(side_effect=RuntimeError("no pinned memory")))
        for engine in pair:
            engine.update(upsert_nodes=[{"id": 0, "features": features(5)}])
    assert_agree(pair, [0], "sage-1x-fp32")


@pytest.mark.parametrize("error", [RuntimeError, torch.OutOfMemoryError])
def test_a_failed_capture_fails_no_request(card, tiny, error):
    pair, card.capture = engines(card, tiny()), Mock(side_effect=error)
    for node in range(3):
        assert_agree(pair, [node], "sage-8x-fp32")
    assert card.capture.called


def test_the_reference_check_covers_replays(card, tiny):
    capture = card.capture
    card.capture = lambda *arguments: (lambda: None, capture(*arguments)[1])
    with pytest.raises(BundleError, match="does not reproduce"):
        Engine(tiny(), CudaBackend(card)).check("sage-8x-fp32")


def test_the_profile_splits_transfer_from_compute(card, tiny, monkeypatch):
    monkeypatch.setattr(latency, "BATCH_SIZES", (1, 2))
    monkeypatch.setattr(latency, "_INSPECTED_SIZES", (2,))
    bundle = Bundle.open(tiny(precision="fp32").path)
    measured = latency.measure(Engine(bundle, CudaBackend(card)))
    report = make_report(bundle, latency.Latency.model_validate_json(measured.model_dump_json()))
    wide, narrow = (profile.on_device[2] for profile in report.variants)
    assert wide.transfer_ms > 0
    assert wide.transfer_ms + wide.compute_ms == pytest.approx(report.variants[0].latency_ms[2])
    assert wide.memory_bytes > narrow.memory_bytes > 0
    assert (wide.shipped_bytes % 256, narrow.shipped_bytes % 32) == (0, 0)
    assert card.name in report.hardware
    assert "Transfer, ms" in render(report, "tiny")
