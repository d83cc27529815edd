import numpy as np
import pytest
import torch
from torch_geometric.nn.models import GraphSAGE

from hoplane_cli.reporting import load_report
from hoplane_engine import Engine
from hoplane_engine.bundle import Bundle
from hoplane_engine.errors import BundleError, HoplaneError
from hoplane_engine.scaling import Scaling
from hoplane_profiler import latency
from hoplane_variants import training
from tests.support import build, small_graph


def with_masks(arrays):
    part = np.arange(len(arrays["y"])) // 100
    return arrays | {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part == 2}


def test_every_fp32_variant_of_a_bundle_matches_pygs_full_forward_pass(tmp_path):
    graph = small_graph()
    bundle = build(graph, tmp_path / "b", fanout="all", prune="1,2,8", precision="fp32")
    arrays, engine = bundle.files.arrays, Engine.open(bundle.path)
    scaled = Scaling(arrays["columns/centre.npy"], arrays["columns/scale.npy"]).apply(graph["x"])
    edge_index, nodes = torch.tensor(np.unique(graph["edge_index"], axis=1)), [299, 5, 2, 5]
    for variant in bundle.manifest.variants:
        model = GraphSAGE(variant.columns, 16, 2, 3).requires_grad_(False)
        weights = bundle.files.weights[variant.weights]
        linears = [step for step in variant.plan.steps if step.op == "linear"]
        for conv, step in zip(model.convs, linears, strict=True):
            conv.lin_r.weight[:], conv.lin_l.weight[:] = torch.tensor(weights[step.weight]).chunk(
                2, 1
            )
            conv.lin_l.bias[:] = torch.tensor(weights[step.bias])
        x = torch.tensor(scaled[:, arrays["columns/order.npy"][: variant.columns]])
        answer = engine.predict(nodes, variant.name, embeddings=True)
        np.testing.assert_allclose(answer.logits, model(x, edge_index)[nodes], atol=1e-4, rtol=0)
        hidden = model.convs[0](x, edge_index).relu()[nodes]
        np.testing.assert_allclose(answer.embeddings, hidden, atol=1e-4, rtol=0)


@pytest.mark.parametrize("arch", ["sage", "gin"])
@pytest.mark.parametrize("layers", [1, 2, 3])
def test_the_columns_that_matter_rank_first_and_suffice(tmp_path, arch, layers):
    graph = small_graph(nodes=900)
    graph["edge_index"] -= graph["edge_index"] % 3 - graph["edge_index"][0] % 3  # like with like
    bundle = build(graph, tmp_path / "b", arch=arch, layers=layers, epochs=200)
    assert set(bundle.files.arrays["columns/order.npy"][:3]) == {21, 22, 23}
    assert all(variant.test_score > 90 for variant in load_report(bundle).variants)


def test_a_default_build_has_eight_variants_with_the_stated_fanouts(bundle):
    variants = Bundle.open(bundle).manifest.variants
    assert [(v.name, v.columns, v.bytes_per_node) for v in variants] == [
        (f"sage-{factor}x-fp{bits}", 256 // factor, 32 * bits // factor)
        for factor in (1, 2, 4, 8)
        for bits in (32, 16)
    ]
    assert [step.fanout for step in variants[0].plan.steps if step.op == "aggregate"] == [10, 25]


def test_a_signal_in_a_timestamp_survives_fp16(tmp_path):
    graph = small_graph(nodes=900)
    graph["x"] = 1.7e9 + 60 * graph["x"].astype(np.float64)
    report = load_report(build(graph, tmp_path / "b", epochs=200, precision="fp16"))
    assert all(variant.test_score > 90 for variant in report.variants)


def test_one_seed_gives_one_bundle(tmp_path):
    ids = [build(small_graph(), tmp_path / "b", seed=s).manifest.bundle_id for s in (1, 1, 2)]
    assert ids[0] == ids[1] != ids[2]


def test_test_labels_reach_nothing_but_the_test_scores(tmp_path):
    graph = with_masks(small_graph())
    honest = build(graph, tmp_path / "a").manifest
    graph["y"][graph["test_mask"]] = np.arange(100) % 7
    scrambled = build(graph, tmp_path / "b").manifest
    assert (honest.classes, honest.variants) == (scrambled.classes, scrambled.variants)
    changed = {name for name, checksum in honest.files.items() if scrambled.files[name] != checksum}
    assert changed == {"test/scores.npy"}


def test_validation_labels_do_not_steer_training(tmp_path):
    graph = with_masks(small_graph())
    honest = build(graph, tmp_path / "a", epochs=60).manifest.files
    graph["y"][graph["val_mask"]] = 0
    scrambled = build(graph, tmp_path / "b", epochs=60).manifest.files
    assert {name for name in honest if honest[name] != scrambled[name]} == {"validation/labels.npy"}


def test_reported_scores_are_those_of_the_served_answers(tmp_path):
    graph = with_masks(small_graph())
    graph["y"] = np.array(["cat", "dog", "émeu"])[graph["y"]]
    bundle = build(graph, tmp_path / "b")
    engine = Engine.open(bundle.path)
    for variant in load_report(bundle).variants:
        right = engine.predict(range(300), variant.name).labels == graph["y"]
        assert (variant.val_score, variant.test_score) == (right[100:200].sum(), right[200:].sum())


def test_batch_normalisation_copes_with_a_batch_of_one_isolated_node(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "BATCH_SIZE", 1)
    graph = small_graph(nodes=30) | {"edge_index": np.empty((2, 0))}
    assert len(Engine.open(build(graph, tmp_path / "b", arch="gin", epochs=1).path).variants) == 4


def test_divergence_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "LEARNING_RATE", 1e30)
    with pytest.raises(HoplaneError, match="diverged"):
        build(small_graph(), tmp_path / "b")


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_build_leaves_the_old_bundle_intact(tmp_path, monkeypatch, failure):
    before = build(small_graph(), tmp_path / "b").manifest

    def fail(*_):
        raise failure

    monkeypatch.setattr(latency, "measure", fail)
    with pytest.raises(failure):
        build(small_graph(seed=1), tmp_path / "b")
    assert Engine.open(tmp_path / "b").bundle.manifest == before
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_an_open_engine_outlives_a_rebuild(tmp_path):
    engine = Engine.open(build(small_graph(), tmp_path / "b").path)
    before = engine.predict(range(300), "sage-1x-fp32").logits
    build(small_graph(seed=1), tmp_path / "b")
    assert np.array_equal(engine.predict(range(300), "sage-1x-fp32").logits, before)


def test_a_build_never_deletes_the_users_files(bundle_copy, tmp_path):
    for folder in (bundle_copy, tmp_path):
        (folder / "notes.txt").write_text("mine")
        for out in (folder, folder / "notes.txt"):
            with pytest.raises(BundleError, match="another --out"):
                build(small_graph(), out)
        assert (folder / "notes.txt").read_text() == "mine"
