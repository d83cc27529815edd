import gzip
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import hoplane_variants
from hoplane_variants.data import ogb
from hoplane_variants.data.sources import load
from hoplane_variants.errors import DataError
from tests.support import build, small_graph, with_masks

GRAPH = with_masks(small_graph())


def test_every_source_of_one_graph_gives_one_bundle(tmp_path, capsys):
    expected = build(GRAPH, tmp_path / "b").manifest.bundle_id
    data = Data(
        **{name: torch.tensor(array) for name, array in GRAPH.items()}, edge_attr=torch.ones(1200)
    )
    data.x = data.x.to_sparse()
    torch.save(data, tmp_path / "graph.pt")
    assert (
        build(load(str(tmp_path / "graph.pt"), tmp_path), tmp_path / "b").manifest.bundle_id
        == expected
    )
    with torch.no_grad():
        report = hoplane_variants.build(
            data, out=tmp_path / "b", hidden=16, epochs=5, prune=(1, 8), psgnn="none"
        )
    assert report.bundle_id == expected
    assert "ignored: 'edge_attr'" in capsys.readouterr().out


def test_ogb_is_downloaded_once_and_read_from_its_raw_files(tmp_path, monkeypatch):
    files = {
        "raw/node-feat": GRAPH["x"],
        "raw/edge": GRAPH["edge_index"].T,
        "raw/node-label": GRAPH["y"],
    }
    for part, mask in (("train", "train_mask"), ("valid", "val_mask"), ("test", "test_mask")):
        files[f"split/sales_ranking/{part}"] = np.flatnonzero(GRAPH[mask])
    for name, array in files.items():
        (path := tmp_path / f"site/products/{name}.csv.gz").parent.mkdir(
            parents=True, exist_ok=True
        )
        with gzip.open(path, "wt") as file:
            np.savetxt(file, array, "%.9g", delimiter=",")
    archive = shutil.make_archive(tmp_path / "products", "zip", tmp_path / "site")
    monkeypatch.setattr(ogb, "_URL", f"file://{tmp_path}/{{}}.zip")

    expected = build(GRAPH, tmp_path / "b", directed=False).manifest.files
    assert (
        build(load("ogb:ogbn-products", tmp_path / "root"), tmp_path / "b").manifest.files
        == expected
    )
    Path(archive).unlink()
    assert np.array_equal(load("ogb:products", tmp_path / "root").x, GRAPH["x"])
    for name, cause in (
        ("ogb:arxiv", "cannot load"),
        ("ogb:ogbn-mag", "ogbn-arxiv, ogbn-products"),
    ):
        with pytest.raises(DataError, match=cause):
            load(name, tmp_path / "root")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(Data(x=Fraction(1)), "fractions.Fraction"), (HeteroData(), "Save a Data"), ([1], "not list")],
)
def test_a_saved_file_is_never_unpickled(tmp_path, content, cause):
    torch.save(content, tmp_path / "graph.pt")
    with pytest.raises(DataError, match=cause):
        load(str(tmp_path / "graph.pt"), tmp_path)


@pytest.mark.parametrize(
    "name", ["Cora", "CiteSeer", "Cornell", "Texas", "Wisconsin", "Actor", "Computers"]
)
def test_real_graphs_build(pyg_root, tmp_path, name):
    assert (
        len(build(load(f"pyg:{name}", pyg_root), tmp_path / "b", epochs=1).manifest.variants) == 4
    )
