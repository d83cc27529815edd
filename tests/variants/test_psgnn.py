"""PSGNN variants, from the build to the server."""

import json

import numpy as np
import pytest

from hoplane_client import Client
from hoplane_engine import Engine
from hoplane_engine.edge_rule import distances
from hoplane_engine.errors import HoplaneError
from hoplane_profiler.report import stored_report
from hoplane_variants.architectures import ARCHITECTURES
from hoplane_variants.data.sources import load
from hoplane_variants.data.synthetic import synthetic_graph
from hoplane_variants.psgnn import choice
from hoplane_variants.psgnn.trainee import SparseTrainee
from tests.support import Interrupting, Transcript, build, hoplane, serving, small_graph


def sparse_names(bundle):
    return [v.name for v in bundle.manifest.variants if v.sparsity and v.precision == "fp32"]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_reaches_the_sparsities_and_is_served(tmp_path, arch):
    graph = small_graph(nodes=600, columns=200)
    graph["edge_index"] -= graph["edge_index"] % 3 - graph["edge_index"][0] % 3  # like with like
    bundle = build(
        graph, tmp_path / "b", arch=arch, psgnn="0.5:0.9", hidden=64, epochs=80, learning_rate=0.02
    )
    assert sparse_names(bundle) == [f"{arch}-psgnn-g50-w90{level}-fp32" for level in ("", "-8x")]
    dense, sparse = Engine.open(bundle.path).bundle.manifest.variants[0:5:4]
    edges = bundle.adjacency(sparse.adjacency).edge_index
    assert edges.shape[1] == pytest.approx(0.5 * bundle.manifest.num_edges, rel=0.02)
    predictions = bundle.files.arrays[sparse.sparsity.predictions]
    assert distances(predictions, *edges).max() == sparse.sparsity.cutoff
    whole, left = (
        sum(np.count_nonzero(w) for w in bundle.files.weights[v.weights].values() if w.ndim == 2)
        for v in (dense, sparse)
    )
    assert 0.05 * whole < left <= np.ceil(0.1 * whole)

    profiles = {profile.name: profile for profile in stored_report(bundle).variants}
    profile = profiles[sparse.name]
    assert (profile.graph_sparsity, profile.weight_sparsity) == pytest.approx((0.5, 0.9), abs=1e-3)
    assert profile.flops < profiles[dense.name].flops / 2
    assert {"x[197]", "x[198]", "x[199]"} <= set(profile.features)
    assert min(profiles[name].test_score for name in profiles if "psgnn" in name) > 80


def test_flops_count_sampled_edges_and_weights(tmp_path):
    bundle = build(small_graph(), tmp_path / "b", fanout="all")
    per_node, per_edge = 2 * 24 * 16 + 2 * 16 * 3, 24 + 16
    expected = 2 * (300 * per_node + bundle.manifest.num_edges * per_edge)
    assert stored_report(bundle).variants[0].flops == expected


def test_the_default_follows_the_homophily_of_the_training_labels(tmp_path):
    alike = build(synthetic_graph(nodes=800), tmp_path / "a", psgnn=None, hidden=256)
    unlike = build(
        small_graph(columns=256), tmp_path / "b", said := Transcript(), psgnn=None, hidden=64
    )
    for bundle, names in (
        (alike, ["g10-w95", "g10-w95-8x", "g50-w98"]),
        (unlike, ["g99-w90", "g99-w90-8x", "g80-w98"]),
    ):
        assert sparse_names(bundle) == [f"sage-psgnn-{name}-fp32" for name in names]
    assert "heterophilic (homophily" in said.text


def test_there_is_no_default_for_inductive_builds_or_large_graphs(tmp_path, monkeypatch):
    assert not sparse_names(build(small_graph(), tmp_path / "b", psgnn=None, inductive=True))
    monkeypatch.setattr(choice, "MAX_DEFAULT_NODES", 299)
    assert not sparse_names(build(small_graph(), tmp_path / "b", psgnn=None))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(
            ({"psgnn": text}, "at least 0 and below 1")
            for text in ("1:0.5", "0.5:1", "-0.1:0.5", "10:90", "0.5", "nan:0", "0.1:0.2:0.3", "")
        ),
        ({"psgnn": "0.1:0.5,0.5:0.9999"}, "leaves no model"),
        ({"psgnn": "0.1:0.5", "inductive": True}, "cannot go with --inductive"),
        ({"pruning_epochs": 6}, "at most --epochs"),
        ({"heads": 3, "arch": "gat"}, "must divide --hidden"),
        ({"arch": "appnp", "fanout": "25,10"}, "each of the 10 hops"),
    ],
    ids=str,
)
def test_bad_settings_are_refused_before_training(tmp_path, options, cause):
    with pytest.raises(HoplaneError, match=cause):
        build(small_graph(), tmp_path / "b", said := Transcript(), **options)
    assert "Trained" not in said.text


def test_a_pair_that_only_the_narrowest_level_cannot_bear_is_trained_on_the_widest(tmp_path):
    bundle = build(small_graph(), tmp_path / "b", said := Transcript(), psgnn="0.1:0.97", epochs=20)
    assert "Left out sage-psgnn-g10-w97-8x: a weight sparsity of 0.97 leaves no model" in said.text
    assert sparse_names(bundle) == ["sage-psgnn-g10-w97-fp32"]


def test_a_variant_that_diverges_is_reported_and_left_out(tmp_path, monkeypatch):
    loss = SparseTrainee.training_loss

    def ruined_at_full_width(self, *arguments):
        return loss(self, *arguments) * (np.nan if self.inputs.width == 24 else 1)

    monkeypatch.setattr(SparseTrainee, "training_loss", ruined_at_full_width)
    bundle = build(small_graph(), tmp_path / "b", said := Transcript(), psgnn="0.5:0.5")
    assert "Left out sage-psgnn-g50-w50: training diverged" in said.text
    assert sparse_names(bundle) == ["sage-psgnn-g50-w50-8x-fp32"]
    assert len(Engine.open(bundle.path).variants) == 6


@pytest.mark.parametrize("edges", [0, 1])
def test_one_epoch_and_hardly_any_edge_will_do(tmp_path, edges):
    graph = small_graph()
    graph["edge_index"] = graph["edge_index"][:, :edges]
    bundle = build(graph, tmp_path / "b", psgnn="0:0,0.5:0.5", epochs=1, prune="1")
    assert [v.sparsity.weights for v in bundle.manifest.variants[2::2]] == [0, 0.5]


def test_several_labels_a_node(tmp_path):
    graph = small_graph(nodes=600)
    graph["y"] = (graph["x"][:, :4] > 0).astype(np.int64)
    bundle = build(graph, tmp_path / "b", psgnn="0.9:0.5", epochs=200, prune="1")
    assert stored_report(bundle).variants[-1].test_score > 85


def test_an_interrupted_build_resumes_a_sparse_model_with_its_edges(tmp_path):
    whole = build(small_graph(), tmp_path / "whole", psgnn="0.5:0.5")
    with pytest.raises(KeyboardInterrupt):
        build(
            small_graph(),
            tmp_path / "b",
            Interrupting("Trained sage-psgnn-g50-w50-8x"),
            psgnn="0.5:0.5",
        )
    again = build(small_graph(), tmp_path / "b", said := Transcript(), psgnn="0.5:0.5")
    assert "Resumed sage-psgnn-g50-w50 " in said.text
    assert again.manifest == whole.manifest


def test_psgnn_repairs_gcn_on_a_heterophilic_graph_and_wins_the_exact_tier(pyg_root, tmp_path):
    options = ("--arch", "gcn", "--prune", "1", "--psgnn", "0.99:0.5", "--out", tmp_path / "actor")
    built = hoplane("build", "pyg:Actor", "--data-root", pyg_root, *options)
    assert built.returncode == 0, built.stderr
    assert "gcn-psgnn-g99-w50-fp32" in built.stdout
    report = json.loads(hoplane("report", tmp_path / "actor", "--json").stdout)
    dense, _, sparse, _ = report["variants"]
    assert sparse["test_score"] > dense["test_score"] + 2
    y = load("pyg:Actor", pyg_root).labels.y
    with serving(tmp_path / "actor") as (url, _), Client(url, model="actor") as client:
        answer = client.predict(range(len(y)))
        assert client.report().variants[2].graph_sparsity == pytest.approx(0.99, abs=1e-4)
    assert answer.variant.startswith("gcn-psgnn-g99-w50")
    assert (np.array(answer.labels) == y).mean() > 0.33


def test_a_28_layer_resgcn_learns(tmp_path):
    graph = synthetic_graph(nodes=600, columns=64)
    bundle = build(
        graph, tmp_path / "b", arch="resgcn", layers=28, epochs=30, prune="1", psgnn="0.1:0.5"
    )
    assert all(variant.test_score > 50 for variant in stored_report(bundle).variants)
    answer = Engine.open(bundle.path).predict([3], "resgcn-1x-fp16", embeddings=True)
    assert answer.embeddings.shape == (1, 16)
