"""Rare classes, several labels a node, and the rankings."""

import numpy as np
import pytest

from hoplane_client import Client
from hoplane_engine import Engine
from hoplane_profiler.report import stored_report
from hoplane_variants.data.sources import load
from hoplane_variants.errors import SettingsError
from hoplane_variants.objective import default_metric
from hoplane_variants.ranking import RANKINGS, FirstLayer, rank_columns
from tests.support import Transcript, build, serving, small_graph


def fraud_graph(nodes=12_000):
    """1% are fraud, which only columns 0 to 3 show."""
    graph = small_graph(nodes, columns=16)
    is_fraud = np.arange(nodes) % 100 == 7
    graph["x"][is_fraud, :4] += 2.5
    return graph | {"y": np.where(is_fraud, "fraud", "fine")}


@pytest.mark.parametrize(
    ("counts", "multilabel", "metric"),
    [
        ([50, 40], False, "accuracy"),
        ([78, 22], False, "roc-auc"),
        ([1, 99], False, "average-precision"),
        ([30, 20, 10], False, "accuracy"),
        ([60, 39, 1], False, "macro-f1"),
        ([30, 20], True, "micro-f1"),
        ([30, 20, 1, 0], True, "macro-f1"),
    ],
)
def test_the_default_metric(counts, multilabel, metric):
    assert default_metric(np.array(counts), multilabel) == metric


def test_a_rare_class_is_learned_and_a_variant_that_misses_it_gets_no_tier(tmp_path):
    graph = fraud_graph()
    bundle = build(graph, tmp_path / "b", said := Transcript(), epochs=60, prune="1,2,16")
    report, engine = stored_report(bundle), Engine.open(bundle.path)
    assert (report.metric, report.positive_label) == ("average-precision", "fraud")
    assert "Threshold" in said.text
    full, *_, starved = report.variants
    assert full.test_score > 85
    assert starved.max_loss > 10

    is_fraud = graph["y"] == "fraud"
    for variant in report.variants:
        answer = engine.predict(range(12_000), variant.name)
        chance = answer.probabilities[:, report.classes.index("fraud")]
        assert chance.mean() == pytest.approx(0.01, abs=0.004)  # though training weighted it up
        assert np.array_equal(
            np.equal(answer.labels, "fraud"), chance >= np.float32(report.thresholds[0])
        )
    assert (
        np.mean(np.array(engine.predict(range(12_000), full.name).labels)[is_fraud] == "fraud")
        > 0.7
    )


def test_the_positive_label_and_threshold_can_be_chosen(tmp_path):
    options = {"positive_label": "Fine", "threshold": 0.9, "metric": "roc-auc", "epochs": 1}
    report = stored_report(build(fraud_graph(2_000), tmp_path / "b", **options))
    assert (report.positive_label, report.thresholds, report.metric) == ("fine", [0.9], "roc-auc")
    for option in ({"threshold": 0.5}, {"positive_label": 1}):
        with pytest.raises(SettingsError, match="two classes"):
            build(small_graph(), tmp_path / "b", **option)


def test_a_multilabel_graph_is_answered_with_lists(tmp_path):
    graph = small_graph(nodes=1_500)
    graph["y"] = graph["x"][:, :3] > 0.3
    bundle = build(graph, tmp_path / "tags", epochs=200)
    with serving(bundle.path) as (url, _), Client(url, model="tags") as client:
        report, answer = client.report(), client.predict(range(1_500), outputs=["probabilities"])
    assert (report.multilabel, report.metric) == (True, "micro-f1")
    assert report.variants[-1].test_score > 90
    given = np.float32(answer.probabilities) >= np.float32(report.thresholds)
    assert answer.labels == [np.flatnonzero(row).tolist() for row in given]


def test_tolokers_gets_its_published_metric(pyg_root, tmp_path):
    report = stored_report(
        build(load("pyg:Tolokers", pyg_root), tmp_path / "b", hidden=64, epochs=30)
    )
    assert (report.metric, report.positive_label) == ("roc-auc", 1)
    assert report.variants[0].test_score > 75


def test_each_ranking_follows_its_own_definition():
    """Column 0 has large weights, 1 large values that the weights ignore, 2 the most effect."""
    spread = np.float32([0.01, 50, 2, 0.5])
    raw = np.random.default_rng(0).standard_normal((500, 4), np.float32) * spread
    weight = np.float32([[[9, 0.001, -2, 1]], [[-9, 0.001, 2, 1]]])
    layer = FirstLayer(weight, raw[:, None], raw, seed=0)
    assert {name: rank_columns(name, layer).tolist() for name in RANKINGS} == {
        "saliency": [2, 3, 0, 1],
        "transwt": [0, 2, 3, 1],
        "featmag": [1, 2, 3, 0],
        "lasso": [2, 3, 0, 1],
    }


def test_auto_passes_over_a_ranking_that_the_data_misleads(tmp_path):
    graph = small_graph(nodes=900)
    graph["x"][:, :3] *= 1_000
    kept = {}
    for ranking in ("featmag", "auto"):
        bundle = build(graph, tmp_path / "b", said := Transcript(), ranking=ranking, epochs=100)
        kept[ranking] = sorted(stored_report(bundle).variants[-1].features)
    assert kept == {"featmag": ["x[0]", "x[1]", "x[2]"], "auto": ["x[21]", "x[22]", "x[23]"]}
    assert all(ranking in said.text for ranking in RANKINGS)
