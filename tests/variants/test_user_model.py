"""Models that were trained in plain PyG."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from torch_geometric.data import Data
from torch_geometric.nn.models import GAT, GCN, GIN, MLP, GraphSAGE

import hoplane_variants
from hoplane_client import Client
from hoplane_engine import Engine
from hoplane_engine.bundle import Bundle
from hoplane_engine.errors import HoplaneError
from hoplane_profiler.report import stored_report
from hoplane_variants.adding import add_variant
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.pyg import from_data
from hoplane_variants.errors import ModelError
from hoplane_variants.settings import Settings
from hoplane_variants.user_model import UserModel
from tests.support import Transcript, build, hoplane, serving, small_graph, with_masks

ALONE = Settings.parse(prune="1", precision="fp32")


@pytest.fixture
def data():
    graph = with_masks(small_graph())
    graph["edge_index"] = np.unique(graph["edge_index"], axis=1)
    return Data(**{name: torch.tensor(array) for name, array in graph.items()})


def trained(family, data, columns=slice(None), outputs=3, steps=60, **arguments):
    """Return the model and its logits."""
    torch.manual_seed(0)
    x = data.x[:, columns]
    model = family(x.shape[1], 20, 2, outputs, **arguments)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        logits, y = model(x, data.edge_index)[data.train_mask], data.y[data.train_mask]
        logits = torch.nn.functional.pad(logits, (int(outputs == 1), 0))
        torch.nn.functional.cross_entropy(logits, y).backward()
        optimiser.step()
    return model.eval(), model(x, data.edge_index).detach().numpy()


def saved(model, folder, arguments=None, logits=None, settings=ALONE):
    torch.save(model.state_dict(), folder / "model.pt")
    if logits is not None:
        np.save(folder / "logits.npy", logits)
    check = None if logits is None else folder / "logits.npy"
    return UserModel.load(folder / "model.pt", arguments and json.dumps(arguments), check, settings)


def test_each_of_pygs_models_gives_pygs_logits_over_http(data, tmp_path):
    torch.save(data, tmp_path / "graph.pt")
    expected = {}
    for name, family in (("sage", GraphSAGE), ("gin", GIN), ("gcn", GCN), ("gat", GAT)):
        model, expected[name] = trained(family, data)
        torch.save(model.state_dict(), tmp_path / "model.pt")
        built = hoplane("build", "graph.pt", "--model", "model.pt", "--out", name, cwd=tmp_path)
        assert built.returncode == 0, built.stderr
        assert "Assumed  act='relu', act_first=False, norm=None" in built.stderr
    with serving(*expected, cwd=tmp_path) as (url, _), Client(url) as client:
        for name, logits in expected.items():
            answer = client.predict(
                range(300), model=name, variant=f"{name}-1x-fp32", outputs=["logits"]
            )
            np.testing.assert_allclose(answer.logits, logits, atol=1e-4, rtol=0)
            assert answer.labels == logits.argmax(axis=1).tolist()
            assert answer.reference == f"{name}-1x-fp32"
            master, *derived = client.report(name).variants
            assert len(derived) == 7
            assert all(variant.test_score > master.test_score - 10 for variant in derived)


@pytest.mark.parametrize(
    ("family", "readable", "told"),
    [
        *(
            (GraphSAGE, {}, {"act": act})
            for act in ("elu", "gelu", "silu", "sigmoid", "tanh", None)
        ),
        (GraphSAGE, {}, {"act": "leaky_relu", "act_kwargs": {"negative_slope": 0.2}}),
        (GraphSAGE, {}, {"aggr": "max", "normalize": True}),
        (GraphSAGE, {"root_weight": False, "bias": False}, {"aggr": "sum"}),
        (GraphSAGE, {"norm": "batch_norm", "jk": "last"}, {"act_first": True}),
        (GraphSAGE, {"norm": "layer_norm"}, {"norm_kwargs": {"mode": "node"}}),
        (GIN, {"norm": "batch_norm", "train_eps": True}, {}),
        (
            GIN,
            {"norm": "batch_norm"},
            {"norm_kwargs": {"affine": False}, "act": "elu", "act_first": True},
        ),
        (GIN, {"norm": "layer_norm", "eps": 0.3}, {"norm_kwargs": {"mode": "node"}, "aggr": "max"}),
        (GCN, {"bias": False, "norm": "batch_norm", "jk": "last"}, {"cached": True}),
        (GAT, {"heads": 4}, {"act": "elu", "negative_slope": 0.05}),
        (GAT, {"heads": 3, "concat": False, "bias": False}, {}),
        (GAT, {"heads": 2, "concat": False, "jk": "last"}, {}),
        (GAT, {"heads": 5, "jk": "last", "norm": "layer_norm"}, {"norm_kwargs": {"mode": "node"}}),
    ],
    ids=str,
)
def test_what_the_engine_accepts_it_runs_exactly_and_can_prune(
    data, tmp_path, family, readable, told
):
    model, logits = trained(family, data, steps=5, **readable, **told)
    settings = Settings.parse(prune="1,2", epochs=2, psgnn="0.2:0.5")
    master = saved(model, tmp_path, told, logits, settings)
    engine = Engine.open(
        build_bundle(from_data(data), tmp_path / "b", settings, master=master).path
    )
    exact, half = (engine.predict(range(300), name).logits for name in engine.variants[:2])
    np.testing.assert_allclose(exact, logits, atol=1e-4, rtol=0)
    assert np.median(np.abs(half - logits)) < 0.02 * np.abs(logits).max()


@pytest.mark.parametrize(
    ("family", "readable", "told", "cause"),
    [
        (GraphSAGE, {"jk": "cat"}, {}, "jk='cat'"),
        (GraphSAGE, {}, {"jk": "max"}, "jk='max'"),
        (GraphSAGE, {"project": True}, {}, "project=True"),
        (GraphSAGE, {}, {"aggr": "median"}, "aggr='median'"),
        (GraphSAGE, {}, {"act": "prelu"}, "PReLU"),
        (GraphSAGE, {}, {"flow": "target_to_source"}, "flow="),
        (GraphSAGE, {"norm": "layer_norm"}, {}, "mixes the nodes"),
        (GIN, {"norm": "graph_norm"}, {}, "GraphNorm"),
        (GIN, {}, {"norm": "instance_norm"}, "InstanceNorm"),
        (GCN, {}, {"normalize": False}, "normalize=False"),
        (GCN, {}, {"add_self_loops": False}, "add_self_loops=False"),
        (GCN, {}, {"aggr": "mean"}, "aggr='mean'"),
        (GCN, {"jk": "cat"}, {}, "jk='cat'"),
        (GAT, {"v2": True}, {}, "v2=True"),
        (GAT, {"residual": True}, {}, "residual=True"),
        (GAT, {"edge_dim": 2}, {}, "edge_dim=2"),
        (lambda *sizes: MLP(sizes), {}, {}, "GraphSAGE, GIN, GCN or GAT"),
    ],
)
def test_what_it_cannot_run_exactly_is_refused_by_name(tmp_path, family, readable, told, cause):
    with pytest.raises(ModelError, match=cause):
        saved(family(24, 20, 2, 3, **readable, **told), tmp_path, told)


def test_a_gcn_that_has_cached_its_edges_and_a_gat_without_an_output_size(data, tmp_path):
    model, logits = trained(GCN, data, steps=1, cached=True)
    hoplane_variants.build(data, tmp_path / "b", model, prune="1", precision="fp32")
    served = Engine.open(tmp_path / "b").predict(range(300), "gcn-1x-fp32").logits
    np.testing.assert_allclose(served, logits, atol=1e-4)
    assert saved(GAT(24, 12, 2, heads=4), tmp_path).network.model.out_channels == 12


def test_checkpoints_as_people_save_them(data, tmp_path):
    model, logits = trained(GraphSAGE, data, steps=1)
    state = model.state_dict()
    torch.save({"epoch": 3, "model_state_dict": state}, tmp_path / "a.pt")
    torch.save(
        {f"_orig_mod.{key}": value.double() for key, value in state.items()}, tmp_path / "b.pth"
    )
    safetensors.torch.save_file(state, tmp_path / "c.safetensors")
    for name in ("a.pt", "b.pth", "c.safetensors"):
        loaded = UserModel.load(tmp_path / name, None, None, ALONE).network.model
        assert np.array_equal(loaded(data.x, data.edge_index).detach(), logits)

    for content, arguments, cause in (
        (model, None, "GraphSAGE, which loading could run as code"),
        ({"convs.0.weight": torch.ones(24, 20)}, None, "its keys are 'convs.0.weight'"),
        (state | {"extra": torch.ones(1)}, None, "extra"),
        (state | {"convs.1.lin_l.bias": torch.full((3,), torch.nan)}, None, "NaN"),
        (state, '{"hidden_channels": 7}', "size mismatch"),
        (state, '{"agg": "max"}', "no 'agg'"),
        (state, '{"act": "rellu"}', "rellu"),
        (state, "{act: elu}", "JSON object"),
    ):
        torch.save(content, tmp_path / "a.pt")
        with pytest.raises(HoplaneError, match=cause):
            UserModel.load(tmp_path / "a.pt", arguments, None, ALONE)


def test_a_wrong_assumption_is_caught_by_check_logits(data, tmp_path):
    model, logits = trained(GraphSAGE, data, steps=1, aggr="max")
    with pytest.raises(ModelError, match="the logits differ"):
        build_bundle(
            from_data(data), tmp_path / "b", ALONE, master=saved(model, tmp_path, None, logits)
        )


def test_a_model_alone_needs_no_labels_but_variants_need_the_users_split(data, tmp_path):
    model, logits = trained(GIN, data)
    bare = Data(x=data.x, edge_index=data.edge_index)
    report = hoplane_variants.build(
        bare, tmp_path / "b", model=model, prune=[1], precision=["fp32"]
    )
    assert [(v.name, v.val_score, v.max_loss) for v in report.variants] == [
        ("gin-1x-fp32", None, 0)
    ]
    assert (
        Engine.open(tmp_path / "b").predict(range(300), "gin-1x-fp32").labels
        == logits.argmax(1).tolist()
    )
    assert hoplane("report", tmp_path / "b", "--html", tmp_path / "r.html").returncode == 0
    for graph, options in (
        (Data(y=data.y, **bare.to_dict()), {}),
        (data, {"split": (0.5, 0.3, 0.2)}),
    ):
        with pytest.raises(ModelError, match="your own split"):
            hoplane_variants.build(graph, tmp_path / "b", model=model, **options)
    for wrong, cause in ((GIN(5, 8, 2, 3), "reads 5 columns"), (GIN(24, 8, 2, 2), "2 logits")):
        with pytest.raises(ModelError, match=cause):
            hoplane_variants.build(data, tmp_path / "b", model=wrong)


def test_a_single_logit_model_keeps_its_own_decisions_on_huge_columns(data, tmp_path):
    data.y = (data.y == 0).long()
    model, logits = trained(GraphSAGE, data, outputs=1)
    data.x[:, 0] *= 2**30
    for linear in (model.convs[0].lin_l, model.convs[0].lin_r):
        linear.weight.data[:, 0] /= 2**30
    hoplane_variants.build(data, tmp_path / "b", model=model, prune=[1])
    engine = Engine.open(tmp_path / "b")
    answer = engine.predict(range(300), "sage-1x-fp32")
    np.testing.assert_allclose(answer.logits[:, 1:], logits, atol=1e-4)
    assert answer.labels == (logits[:, 0] > 0).tolist()
    assert (
        np.mean(np.equal(engine.predict(range(300), "sage-1x-fp16").labels, answer.labels)) > 0.98
    )


def test_add_serves_and_bounds_a_variant_trained_elsewhere(data, tmp_path):
    before = stored_report(build(from_data(data), tmp_path / "b"))
    model, logits = trained(GIN, data, columns=[23, 21, 22])
    torch.save(model.state_dict(), tmp_path / "model.pt")
    (tmp_path / "columns.txt").write_bytes("\ufeffX[23]\r\n\r\n21, x[22]\r\n".encode())
    added = hoplane(
        "add", "b", "--model", "model.pt", "--columns", "columns.txt", "--out", "b", cwd=tmp_path
    )
    assert added.returncode == 0, added.stderr
    engine = Engine.open(tmp_path / "b")
    np.testing.assert_allclose(
        engine.predict(range(300), "gin-added3-fp32").logits, logits, atol=1e-4
    )
    *old, new, _ = stored_report(engine.bundle).variants
    assert [(v.name, v.test_score) for v in old] == [
        (v.name, v.test_score) for v in before.variants
    ]
    stop, val = (engine.bundle.files.arrays[f"source/{part}.npy"] for part in ("stop", "val"))
    assert sorted([*stop, *val]) == list(range(100, 200))  # calibrated off its training nodes
    assert new.val_score == round(100 * (logits.argmax(1) == data.y.numpy())[val].mean(), 3)
    assert new.features == ("x[23]", "x[21]", "x[22]")


def test_add_refuses_what_would_break_the_promise(data, tmp_path):
    build(from_data(data), tmp_path / "b", split="0.5,0.3,0.2")

    def add(columns, **options):
        (tmp_path / "columns.txt").write_text(columns)
        model, bundle = saved(GIN(2, 4, 2, 3), tmp_path), Bundle.open(tmp_path / "b")
        return add_variant(
            bundle, model, tmp_path / "columns.txt", tmp_path / "c", ALONE, **options
        )

    for columns, options, cause in (
        ("0,1", {}, "--held-out"),
        ("0\nage", {"held_out": True}, "line 2: 'age'"),
        ("0", {"held_out": True}, "reads 2 columns"),
        ("0,1", {"held_out": True, "name": "sage-8x"}, "already"),
        ("0,1", {"held_out": True, "name": "../up"}, "--name"),
    ):
        with pytest.raises(HoplaneError, match=cause):
            add(columns, **options)
    assert len(add("0,1", held_out=True, progress=Transcript()).manifest.variants) == 5
    engine = Engine.open(tmp_path / "c")
    engine.update(upsert_nodes=[{"id": 1, "features": [0, 0] + [None] * 22}])
    with pytest.raises(HoplaneError, match="takes no null"):
        engine.update(upsert_nodes=[{"id": 1, "features": [0, None] + [0] * 22}])


def test_later_features_that_the_build_would_refuse_are_refused(data, tmp_path):
    hoplane_variants.build(data, tmp_path / "b", trained(GCN, data, steps=1)[0], prune="1")
    engine = Engine.open(tmp_path / "b")
    for value, cause in ((None, "takes no null"), (1e9, "times the largest that the build saw")):
        with pytest.raises(HoplaneError, match=cause):
            engine.update(upsert_nodes=[{"id": 1, "features": [value] * 24}])
