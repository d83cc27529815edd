import numpy as np
import pytest
import torch
from torch_geometric.nn.models import GraphSAGE

from hoplane_engine import Engine
from hoplane_engine.bundle import Bundle
from hoplane_engine.errors import BundleError, HoplaneError
from hoplane_engine.writer import BundleWriter
from hoplane_profiler import latency
from hoplane_profiler.report import stored_report
from hoplane_variants import training
from hoplane_variants.architectures import ARCHITECTURES
from tests.support import Interrupting, Transcript, build, small_graph, with_masks


def test_every_fp32_variant_of_a_bundle_matches_pygs_full_forward_pass(tmp_path):
    graph = small_graph()
    bundle = build(graph, tmp_path / "b", fanout="all", prune="1,2,8", precision="fp32")
    engine = Engine.open(bundle.path)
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
        x = torch.tensor(bundle.scaling(variant).apply(graph["x"]))
        answer = engine.predict(nodes, variant.name, embeddings=True)
        np.testing.assert_allclose(answer.logits, model(x, edge_index)[nodes], atol=1e-4, rtol=0)
        hidden = model.convs[0](x, edge_index).relu()[nodes]
        np.testing.assert_allclose(answer.embeddings, hidden, atol=1e-4, rtol=0)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("layers", [1, 2, 3])
def test_the_columns_that_matter_rank_first_and_suffice(tmp_path, arch, layers):
    graph = small_graph(nodes=900)
    graph["edge_index"] -= graph["edge_index"] % 3 - graph["edge_index"][0] % 3  # like with like
    bundle = build(graph, tmp_path / "b", arch=arch, layers=layers, epochs=200)
    assert set(stored_report(bundle).variants[-1].features) == {"x[21]", "x[22]", "x[23]"}
    assert all(variant.test_score > 90 for variant in stored_report(bundle).variants)


def test_a_build_has_eight_dense_variants_with_the_stated_fanouts(bundle):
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
    report = stored_report(build(graph, tmp_path / "b", epochs=200, precision="fp16"))
    assert all(variant.test_score > 90 for variant in report.variants)


def test_one_seed_gives_one_bundle(tmp_path):
    ids = [
        build(small_graph(), tmp_path / "b", seed=s, psgnn=None).manifest.bundle_id
        for s in (1, 1, 2)
    ]
    assert ids[0] == ids[1] != ids[2]


def test_test_labels_reach_nothing_but_the_test_scores(tmp_path):
    graph = with_masks(small_graph())
    honest = build(graph, tmp_path / "a", psgnn=None).manifest
    graph["y"][graph["test_mask"]] = np.arange(100) % 7
    scrambled = build(graph, tmp_path / "b", psgnn=None).manifest
    assert (honest.task, honest.variants) == (scrambled.task, scrambled.variants)
    changed = {name for name, checksum in honest.files.items() if scrambled.files[name] != checksum}
    assert changed == {"test/scores.npy", "source/y.npy"}


def test_validation_labels_do_not_steer_training(tmp_path):
    graph = with_masks(small_graph())
    honest = build(graph, tmp_path / "a", epochs=60, psgnn=None).manifest.files
    graph["y"][graph["val_mask"]] = np.roll(graph["y"][graph["val_mask"]], 1)
    scrambled = build(graph, tmp_path / "b", epochs=60, psgnn=None).manifest.files
    changed = {name for name in honest if honest[name] != scrambled[name]}
    assert {name.partition("/")[0] for name in changed} == {"validation", "source"}


def test_reported_scores_are_those_of_the_served_answers(tmp_path):
    graph = with_masks(small_graph())
    graph["y"] = np.array(["cat", "dog", "émeu"])[graph["y"]]
    bundle = build(graph, tmp_path / "b")
    engine = Engine.open(bundle.path)
    for variant in stored_report(bundle).variants:
        right = engine.predict(range(300), variant.name).labels == graph["y"]
        assert (variant.val_score, variant.test_score) == (right[100:200].sum(), right[200:].sum())


def test_batch_normalisation_copes_with_a_batch_of_one_isolated_node(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "BATCH_SIZE", 1)
    graph = small_graph(nodes=30) | {"edge_index": np.empty((2, 0))}
    assert len(Engine.open(build(graph, tmp_path / "b", arch="gin", epochs=1).path).variants) == 4


def test_divergence_is_named(tmp_path):
    with pytest.raises(HoplaneError, match="diverged"):
        build(small_graph(), tmp_path / "b", learning_rate=1e30)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_build_leaves_the_old_bundle_intact(tmp_path, monkeypatch, failure):
    before = build(small_graph(), tmp_path / "b").manifest

    def fail(*_):
        raise failure

    monkeypatch.setattr(latency, "measure", fail)
    with pytest.raises(failure):
        build(small_graph(seed=1), tmp_path / "b")
    assert Engine.open(tmp_path / "b").bundle.manifest == before
    assert {path.suffix for path in (tmp_path / ".b.build").iterdir()} == {".safetensors"}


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


def test_an_interrupted_build_resumes_to_the_same_bundle(tmp_path):
    whole = build(small_graph(), tmp_path / "whole", prune="1,2,8")
    for seed, resumed in ((1, 0), (0, 2)):
        with pytest.raises(KeyboardInterrupt):
            build(small_graph(), tmp_path / "b", Interrupting("Trained sage-2x"), prune="1,2,8")
        again = build(small_graph(), tmp_path / "b", said := Transcript(), prune="1,2,8", seed=seed)
        assert (said.text.count("Resumed"), said.text.count("Trained")) == (resumed, 3 - resumed)
    assert again.manifest == whole.manifest
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "whole"]


def test_a_build_killed_between_its_two_renames_gives_the_old_bundle_back(bundle_copy):
    workspace = bundle_copy.with_name(".copy.build")
    (workspace / "next").mkdir(parents=True)
    bundle_copy.rename(workspace / "previous")
    with BundleWriter(bundle_copy), pytest.raises(BundleError, match="another build"):
        build(small_graph(), bundle_copy)
    assert len(Engine.open(bundle_copy).variants) == 8


@pytest.mark.parametrize("inductive", [True, False])
def test_inductive_training_sees_no_validation_or_test_node(tmp_path, inductive):
    graph = with_masks(small_graph())
    before = build(graph, tmp_path / "a", inductive=inductive).manifest.files
    graph["x"][100:] *= -3
    after = build(graph, tmp_path / "b", inductive=inductive).manifest.files
    assert [before[f] == after[f] for f in before if f.startswith("weights")] == [inductive] * 2


def test_unlabelled_nodes_never_tighten_a_bound(tmp_path):
    graph = with_masks(small_graph())
    padded = {name: np.pad(a, [(0, 20_000)] + [(0, 0)] * (a.ndim - 1)) for name, a in graph.items()}
    padded["edge_index"] = graph["edge_index"]
    reports = [stored_report(build(g, tmp_path / "b", precision="fp32")) for g in (graph, padded)]
    alone, among_many = ([v.max_loss for v in report.variants] for report in reports)
    assert max(alone) > 0
    assert all(np.greater_equal(among_many, alone))


def test_the_graph_version_is_named_in_answers(tmp_path):
    bundle = build(small_graph(), tmp_path / "b", graph_version=13, prune="linear", epochs=1)
    assert Engine.open(bundle.path).predict([1], "sage-70pct-fp16").graph_version == 13
