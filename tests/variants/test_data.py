import pickle
import shutil
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoplane_variants.data.dataset import from_arrays
from hoplane_variants.data.edges import connect
from hoplane_variants.data.labels import read_labels
from hoplane_variants.data.sources import load
from hoplane_variants.data.split import make_split
from hoplane_variants.errors import DataError, SettingsError
from hoplane_variants.settings import Settings
from tests.support import build, small_graph

GRAPH = small_graph()
FIRST_HALF = np.arange(300) < 150


def changed(name, place, value):
    array = GRAPH[name].astype(type(value))
    array[place] = value
    return {name: array}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (changed("x", (7, 3), np.nan), "NaN at node 7, column 3"),
        (changed("x", (0, 1), -np.inf), "infinity at node 0, column 1"),
        ({"x": GRAPH["x"][0]}, "x must be numbers of shape"),
        ({"x": GRAPH["x"].astype(object)}, "cannot read x.*dense array"),
        (changed("edge_index", (1, 9), 300), r"edge 9 .*300\) is out of range"),
        (changed("edge_index", (0, 9), -1), "edge 9 .* out of range"),
        (changed("edge_index", (0, 9), 2**32), "edge 9 .* out of range"),
        (changed("edge_index", (0, 9), 0.5), "edge 9 "),
        ({"edge_index": np.zeros((3, 5), int)}, r"shape \[2, edges\]"),
        ({"y": None}, "no labels"),
        ({"y": np.full(300, -1)}, "no labels"),
        ({"y": np.full(300, np.nan)}, "no labels"),
        ({"y": np.zeros(300)}, "needs two"),
        ({"y": GRAPH["y"][1:]}, "each of the 300 nodes"),
        (changed("y", 4, 0.5), "y holds 0.5"),
        ({"y": np.r_[0, 1, np.full(298, -1)]}, "too few|needs two"),
        ({"train_mask": np.arange(150)}, "true or false"),
        ({"val_mask": FIRST_HALF}, "no train_mask"),
        ({"train_mask": FIRST_HALF, "val_mask": FIRST_HALF}, "node 0 is in both"),
        ({"train_mask": FIRST_HALF, "val_mask": np.zeros(300)}, "0 for validation"),
    ],
)
def test_bad_data_is_refused_with_its_cause(tmp_path, change, cause):
    np.savez(tmp_path / "g.npz", **{k: v for k, v in (GRAPH | change).items() if v is not None})
    with pytest.raises(DataError, match=cause):
        make_split(load(str(tmp_path / "g.npz"), tmp_path), None, seed=0)


def test_bad_files_are_refused_with_their_cause(tmp_path):
    np.savez_compressed(tmp_path / "g.npz", **GRAPH)
    whole = (tmp_path / "g.npz").read_bytes()
    for content, cause in (
        (b"", "not an .npz"),
        (whole[:-50], "cut short"),
        (whole[:200] + bytes(50) + whole[250:], "cannot read x"),
        (pickle.dumps(GRAPH), "not an .npz"),
    ):
        (tmp_path / "g.npz").write_bytes(content)
        with pytest.raises(DataError, match=cause):
            load(str(tmp_path / "g.npz"), tmp_path)
    for source, cause in (
        ("gone.npz", "no file"),
        ("g.xyz", "cannot tell"),
        ("pyg:Nope", "PubMed"),
    ):
        with pytest.raises(DataError, match=cause):
            load(source, tmp_path)


def test_other_ways_to_save_a_graph_give_the_same_bundle(tmp_path):
    edges = GRAPH["edge_index"]
    other = {
        "x": np.asfortranarray(GRAPH["x"].astype(">f8")),
        "edge_index": np.concatenate([edges[:, ::-1], edges], axis=1).T.astype(float),
        "y": GRAPH["y"][:, None].astype(np.float32),
    }
    assert build(other, tmp_path / "a").manifest == build(GRAPH, tmp_path / "b").manifest


@pytest.mark.parametrize(
    ("y", "classes", "numbers"),
    [
        ([7, -1, 3], (3, 7), [1, -1, 0]),
        ([1, -1, 1], (-1, 1), [1, 0, 1]),
        ([0, np.nan, 1], (0, 1), [0, -1, 1]),
        (["007", "", "NA"], ("007", "NA"), [0, -1, 1]),
        (["a", np.nan, "b"], ("a", "b"), [0, -1, 1]),
        ([[0, 1], [-1, -1], [1, 0]], (0, 1), [1, -1, 0]),
        ([[1, 1], [np.nan] * 2, [0, 0]], (0, 1), [[1, 1], [-1, -1], [0, 0]]),
        ([True, False, True], (0, 1), [1, 0, 1]),
    ],
)
def test_labels_are_the_users_own(y, classes, numbers):
    labels = read_labels(np.array(y), 3)
    assert (labels.classes, labels.y.tolist()) == (classes, numbers)


@given(st.lists(st.integers(1, 90), min_size=2, max_size=6), st.integers(0, 99))
def test_a_split_is_disjoint_stratified_and_skips_unlabelled_nodes(sizes, seed):
    y = np.repeat(np.arange(-1, len(sizes) + 1), [10, 40, *sizes])
    dataset = from_arrays({"x": np.ones((len(y), 1)), "edge_index": np.empty(0), "y": y})
    split = make_split(dataset, None, seed)
    everyone = np.concatenate([split.train, split.stop, split.val, split.test])
    assert sorted(everyone) == list(range(10, len(y)))
    assert set(y[split.train]) == set(y[10:])
    assert (
        np.abs(np.bincount(y[split.val], minlength=len(sizes) + 1) - np.bincount(y[10:]) / 4).max()
        < 4
    )


@pytest.mark.parametrize(
    ("edges", "asked", "expected"),
    [
        ([[0, 0], [1, 1]], None, (True, 1, 1)),
        ([[0, 1], [1, 0]], None, (False, 2, 0)),
        ([[0, 1], [1, 0]], True, (True, 2, 0)),
        ([[0, 1], [1, 1]], False, (False, 3, 0)),
    ],
)
def test_direction_and_repeats(edges, asked, expected):
    result = connect(np.array(edges), np.arange(2), asked)
    assert (result.directed, len(result.adjacency.indices), result.merged) == expected


@pytest.mark.parametrize(
    "option",
    [
        *({"arch": "mlp"}, {"hidden": 0}, {"layers": 0}, {"epochs": 0}, {"seed": -1}),
        *({"fanout": value} for value in ("0,5", "a,b", "")),
        *({"prune": value} for value in ("0.5", "1e6", "nan", "inf", "", "all")),
        *({"split": value} for value in ("0.5,0.5", "0.9,0.9,0.9", "1,0,0", "nan,1,0", "-1", "x")),
        {"precision": "int8"},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(SettingsError, match=f"--{next(iter(option))} "):
        Settings.parse(**option)


def test_fanouts():
    assert Settings().fanouts(3, sampled=True) == (10, 10, 25)
    assert Settings().fanouts(2, sampled=False) == (None, None)
    with pytest.raises(SettingsError, match="each of the 2 hops"):
        Settings.parse(fanout="25").fanouts(2, sampled=True)


def test_pruning_levels():
    assert Settings.parse(precision="fp16,fp32,fp16").precision == ("fp32", "fp16")
    assert Settings().widths(500) == {"1x": 500, "2x": 250, "4x": 125, "8x": 62}
    assert Settings().widths(3) == {"1x": 3, "2x": 1}
    assert Settings.parse(prune="4, 1.5").widths(12) == {"1.5x": 8, "4x": 3}
    assert Settings.parse(prune="linear").widths(200)["70pct"] == 140


def test_public_splits_are_kept_and_early_stopping_stays_off_validation(pyg_root):
    cora = make_split(load("pyg:cora", pyg_root), "public", seed=0)
    assert [len(part) for part in (cora.train, cora.stop, cora.val, cora.test)] == [
        140,
        125,
        375,
        1000,
    ]
    texas = load("pyg:Texas", pyg_root)
    assert np.array_equal(
        make_split(texas, 3, 0).val, np.flatnonzero(texas.masks["val_mask"][:, 3])
    )
    with pytest.raises(DataError, match="0 to 9"):
        make_split(texas, 10, 0)


@pytest.mark.filterwarnings("ignore:Weights only load failed")
def test_pygs_cache_is_never_unpickled(pyg_root, tmp_path):
    shutil.copytree(pyg_root / "texas", tmp_path / "texas")
    load("pyg:Texas", tmp_path)
    torch.save(Fraction(1, 2), tmp_path / "texas/processed/data.pt")
    with pytest.raises(DataError, match="UnpicklingError"):
        load("pyg:Texas", tmp_path)
