import csv
import gzip
import io
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoplane_engine import Engine
from hoplane_engine.errors import FeatureError, HoplaneError
from hoplane_profiler.report import stored_report
from hoplane_variants.data.split import make_split
from hoplane_variants.tables.graph import read_tables
from hoplane_variants.tables.node_list import read_node_list
from hoplane_variants.tables.options import TableOptions
from tests.support import Transcript, build

IDS = ["007", "NA", "NAN", "=1+1", "9223372036854775809", "é, ü", *(f"u{i}" for i in range(114))]
NODES = [
    ["id", "name", "amount", "visits", "plan", "verified", "joined", "split", "label"],
    *(
        [
            node,
            f"name {i}",
            "" if i % 11 == 5 else str(round(1.37 * i + 1000 * (i % 3), 2)),
            str(i * 7 % 10),
            ("gold", "free", "", "trial", "free")[i % 5],
            ("true", "false")[i % 4 > 0],
            str(date(2024, 1, 1) + timedelta(i * 37 % 120)),
            ("train", "val", "train", "test")[i // 3 % 4],
            ("cat", "dog", "fox")[i % 3] if i < 117 else "",
        ]
        for i, node in enumerate(IDS)
    ),
]
EDGES = [["source", "target"], *([IDS[i], IDS[(i * 7 + 3) % 120]] for i in range(120))]


def text(rows, **dialect):
    csv.writer(out := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return out.getvalue()


def edited(rows, row, column, value):
    rows = [list(cells) for cells in rows]
    rows[row][rows[0].index(column)] = value
    return rows


def mapped(column, change):
    at = NODES[0].index(column)
    return [NODES[0], *([*r[:at], change(r[at]) if r[at] else "", *r[at + 1 :]] for r in NODES[1:])]


def columns(rows, *names):
    return [[row[rows[0].index(name)] for name in names] for row in rows]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(nodes=NODES, edges=EDGES, features=None, labels=None, **options):
        files = {"nodes": nodes, "edges": edges, "features": features, "labels": labels}
        for name, content in files.items():
            path = options[name] = None if content is None else folder / name
            if isinstance(content, dict):
                pq.write_table(pa.table(content), path)
            elif content is not None:
                content = text(content) if isinstance(content, list) else content
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tables(TableOptions(**options))

    return read


def contents(dataset):
    masks = {name: mask.tolist() for name, mask in dataset.masks.items()}
    labels = dataset.labels.classes, dataset.labels.y.tolist()
    return (
        dataset.ids,
        dataset.schema,
        dataset.x.tobytes(),
        dataset.edge_index.tolist(),
        labels,
        masks,
    )


def test_each_column_gets_its_role(read):
    data = read()
    assert data.ids == IDS
    assert [(column.name, column.kind) for column in data.schema.columns] == [
        ("amount", "number"), ("visits", "number"), ("plan", "category"),
        ("verified", "boolean"), ("joined", "time"),
    ]  # fmt: skip
    assert data.x[1].tolist() == [1001.37, 7, 0, 0, 1704067200 + 37 * 86400]
    assert data.labels.classes == ("cat", "dog", "fox")
    assert data.labels.y[-5:].tolist() == [1, 2, -1, -1, -1]
    assert data.masks["val_mask"].sum() == 30
    assert any("nearly unique" in note and "'name'" in note for note in data.notes)


AS_SAVED = {
    "semicolons and decimal commas": text(
        mapped("amount", lambda v: v.replace(".", ",")), delimiter=";"
    ),
    "quoted decimal commas": mapped("amount", lambda v: v.replace(".", ",")),
    "thousands": mapped("amount", lambda v: f"{float(v):,.2f}"),
    "thousands by points": mapped(
        "amount", lambda v: f"{float(v):_.2f}".replace(".", ",").replace("_", ".")
    ),
    "tabs": text(NODES, delimiter="\t"),
    "bars": text(NODES, delimiter="|"),
    "byte-order mark, CRLF and quotes": "\ufeff"
    + text(NODES, lineterminator="\r\n", quoting=csv.QUOTE_ALL),
    "upper-case header": [[name.upper() for name in NODES[0]], *NODES[1:]],
    "mixed-case cells": edited(
        edited(edited(NODES, 1, "plan", "GOLD"), 2, "label", "Dog"), 1, "split", "Train"
    ),
    "TRUE": mapped("verified", str.upper),
    "spaces": [[f" {cell} " for cell in row] for row in NODES],
    "empty rows": text([[], *NODES[:9], [], [""] * 9, ["  "], *NODES[9:], [], [""] * 9]),
    "titles": "Accounts, January\n\n# exported by finance\n" + text(NODES),
    "padded titles": [["Accounts"] + [""] * 8, ["Exported", "2024"] + [""] * 7, [""] * 9, *NODES],
    "sep line": "sep=;\n" + text(NODES, delimiter=";"),
    "trailing separator": [[*row, ""] for row in NODES],
    "R row names": [NODES[0], *([i, *row] for i, row in enumerate(NODES[1:], 1))],
    "separator after data only": [NODES[0], *([*row, ""] for row in NODES[1:])],
    "NumPy header": "# " + text(NODES),
    "pandas index": [["" if i == 0 else str(i - 1), *row] for i, row in enumerate(NODES)],
    "N/A for empty": edited(NODES, 6, "amount", "N/A"),
    "days first": mapped("joined", lambda v: f"{date.fromisoformat(v):%d/%m/%Y}"),
    "month names": mapped("joined", lambda v: f"{date.fromisoformat(v):%B %d, %Y}"),
    "times": mapped("joined", lambda v: f"{v}T01:00:00+01:00"),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form):
    assert contents(read(AS_SAVED[form])) == contents(read())


@pytest.mark.parametrize(
    "edges",
    [
        EDGES[1:],
        [["a", "b"], *EDGES[1:]],
        [["TO_ID", "weight", "FROM_ID"], *([t, "1", s] for s, t in EDGES[1:])],
        "# Nodes: 120, directed\n# FromNodeId\tToNodeId\n" + text(EDGES[1:], delimiter="\t"),
        text(EDGES, delimiter=" "),
        "Links,\n" + text(EDGES),
        {"src": [s for s, _ in EDGES[1:]], "dst": [t for _, t in EDGES[1:]]},
    ],
    ids=range(7),
)
def test_edge_lists_in_usual_forms(read, edges):
    assert contents(read(edges=edges)) == contents(read())


def test_other_encodings_are_named_not_guessed(read, tmp_path):
    with pytest.raises(HoplaneError, match="--encoding"):
        read(text(NODES).encode("cp1252"))
    files = (text(rows).encode("utf-16") for rows in (NODES, EDGES))
    assert contents(read(*files, encoding="utf-16")) == contents(read())
    for name, rows in (("n.csv.gz", NODES), ("e.csv.gz", EDGES)):
        (tmp_path / name).write_bytes(gzip.compress(text(rows).encode()))
    packed = read_tables(TableOptions(tmp_path / "n.csv.gz", tmp_path / "e.csv.gz"))
    assert contents(packed) == contents(read())


def test_features_and_labels_in_files_of_their_own(read):
    names = ("amount", "visits", "plan", "verified", "joined")
    header, *features = columns(NODES, "id", *names)
    keyed = {"features": [header, *features[::-1]], "labels": columns(NODES, "id", "label")[:118]}
    assert contents(read(columns(NODES, "id", "split"), **keyed)) == contents(read())
    assert contents(
        read(columns(NODES, "id", "split", "label"), features=columns(NODES, *names))
    ) == contents(read())
    with pytest.raises(HoplaneError, match="no row for the node '007'"):
        read(features=[header, *features[1:]], exclude_columns="1-5")
    with pytest.raises(HoplaneError, match="119 rows and no id column"):
        read(features=columns(NODES, *names)[:-1])


def test_parquet_with_64_bit_ids_and_list_columns(read):
    ids = [2**63 + i for i in range(4)]
    nodes = {
        "nodeId": pa.array(ids, pa.uint64()),
        "embedding": [[1.0, 2.0], None, [3.0, None], [5.0, 6.0]],
        "kind": pa.array(["a", "b", "a", None]).dictionary_encode(),
        "labels": [["x", "y"], [], None, ["y"]],
    }
    data = read(nodes, f"{ids[3]},{ids[1]}\n")
    assert (data.ids, data.edge_index.tolist()) == (list(map(str, ids)), [[3], [1]])
    np.testing.assert_equal(
        data.x, [[1, 2, 0], [np.nan, np.nan, 1], [3, np.nan, 0], [5, 6, np.nan]]
    )
    assert (data.labels.classes, data.labels.y.tolist()) == (
        ("x", "y"),
        [[1, 1], [0, 0], [-1, -1], [0, 1]],
    )
    as_text = [
        ["id", "embedding", "kind", "labels"],
        [ids[0], "[1, 2]", "a", "['x', 'y']"],
        [ids[1], "", "b", "[]"],
    ]
    as_text += [[ids[2], "[3.0, nan]", "a", ""], [ids[3], "[5,6]", "", '["y"]']]
    assert contents(read(as_text, f"{ids[3]},{ids[1]}\n")) == contents(data)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"nodes": [*NODES, [], NODES[2]]},
            r"nodes, line 123, column 'id': 'NA' is the id of line 3 too.*duplicate-ids",
        ),
        ({"nodes": edited(NODES, 4, "id", "")}, "line 5.*--skip missing-ids"),
        (
            {"edges": edited(EDGES, 9, "target", "7")},
            "edges, line 10, column 'target': '7' is not a node.*--skip unknown-edges",
        ),
        ({"edges": [["ghost", "007"], *EDGES[1:]]}, "line 1.*'ghost' is not a node"),
        (
            {"nodes": edited(NODES, 7, "amount", "12 EUR")},
            "line 8, column 'amount': '12 EUR' is not a number",
        ),
        ({"nodes": edited(NODES, 7, "amount", "1,5")}, "line 8.*decimal point"),
        ({"nodes": edited(NODES, 7, "amount", "inf")}, "line 8.*not finite"),
        ({"nodes": mapped("amount", lambda v: "1,234")}, "two ways.*--decimal"),
        ({"nodes": mapped("amount", lambda v: f"${v}")}, "has a unit"),
        ({"nodes": mapped("joined", lambda v: "01/02/2024")}, "day or the month first"),
        ({"nodes": edited(NODES, 7, "label", "NULL")}, "line 8.*--null-values"),
        ({"nodes": mapped("label", {"cat": "0.5", "dog": "1", "fox": "2"}.get)}, "is no class"),
        ({"nodes": edited(NODES, 7, "split", "trian")}, "line 8.*'trian'"),
        ({"nodes": [*NODES[:50], NODES[50][:-1], *NODES[51:]]}, "line 51 has 8 cells"),
        ({"nodes": [*NODES, ["Total", "", "9"] + [""] * 6]}, "row of totals"),
        ({"nodes": edited(NODES, 1, "amount", "?")[1:]}, "whether the first row is a header: '.'"),
        ({"edges": [["u900", "u901"], *EDGES[1:]]}, "line 1.*'u900' is not a node"),
        ({"edges": "%%MatrixMarket matrix\n2 2 1\n1 2\n"}, "MatrixMarket"),
        ({"nodes": edited(NODES, 7, "label", "-1")}, "line 8.*--null-values"),
        ({"nodes": [*NODES[:5], [""] * 9, *NODES[5:]], "id_column": "row"}, "before line 7"),
        ({"nodes": {"vector": [{"size": 1}], "label": [1]}}, "--id-column"),
        ({"nodes": NODES[:1]}, "no rows"),
        ({"nodes": ""}, "empty"),
        ({"nodes": b"PK\x03\x04"}, "workbook"),
        ({"nodes": b"PAR1 and no more"}, "cannot read"),
        ({"nodes": edited(NODES, 0, "label", "animal")}, "--label-column"),
        ({"nodes": edited(NODES, 0, "visits", "Amount")}, "two feature columns"),
        ({"nodes": columns(NODES, "id", "name", "label")}, "no column is left"),
        ({"feature_columns": "amount,id"}, "'id' is the id, the label or the split"),
        ({"exclude_columns": "amuont"}, "no column 'amuont'; the columns are 'id', 'name'"),
        ({"skip": "all"}, "--skip takes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_place_the_value_and_the_way_out(read, files, cause):
    with pytest.raises(HoplaneError, match=cause):
        read(**files)


def test_skipping_is_counted_aloud(read):
    nodes, edges = [*NODES, NODES[2], ["", *NODES[3][1:]]], [*EDGES, ["007", "gone"]]
    data = read(nodes, edges, skip="missing-ids,duplicate-ids,unknown-edges")
    assert contents(data) == contents(read())
    assert sum(note.startswith("Skipped 1 rows") for note in data.notes) == 3


def test_columns_by_position_range_and_name(read):
    options = {"id_column": "0", "label_column": "8", "categorical_columns": "3"}
    data = read(NODES[1:], EDGES[1:], feature_columns="5,2-3", **options)
    assert [(c.name, c.kind) for c in data.schema.columns] == [
        ("5", "boolean"),
        ("2", "number"),
        ("3", "category"),
    ]
    assert (data.ids, data.labels.y.tolist()) == (IDS, read().labels.y.tolist())


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Z"]), min_size=1),
        min_size=4,
        unique=True,
    ),
    st.sampled_from(",;\t"),
)
def test_any_text_is_an_id(read, ids, delimiter):
    ids = [node for node in ids if node != r"\N"]
    nodes = [["id", "size", "label"], *([node, i % 2, i % 3] for i, node in enumerate(ids))]
    data = read(text(nodes, delimiter=delimiter), [["source", "target"], [ids[-1], ids[0]]])
    assert (data.ids, data.edge_index.tolist()) == (ids, [[len(ids) - 1], [0]])


def test_nothing_that_names_or_gives_away_a_node_becomes_a_feature(read, tmp_path):
    extra = [["account_id", "number", "class_code", "phase"]]
    extra += [
        [i % 9, 10**17 + i, {"cat": 5, "dog": 6}.get(row[-1], 7), row[-2]]
        for i, row in enumerate(NODES[1:])
    ]
    data = read([a + b for a, b in zip(NODES, extra, strict=True)], split_column="split")
    bundle = build(data, tmp_path / "b", said := Transcript())
    assert bundle.manifest == build(read(), tmp_path / "c").manifest
    assert all(f"'{name}'" in said.text for name in ("name", "account_id", "number", "class_code"))


def test_a_label_with_one_class_is_refused(read, tmp_path):
    with pytest.raises(HoplaneError, match="one class"):
        build(read(mapped("label", lambda v: "cat"), label_column="label"), tmp_path / "b")


def test_the_oldest_nodes_train(read):
    data = read(time_column="joined")
    split = make_split(data, None, seed=0)
    assert data.time[np.r_[split.train, split.stop]].max() < data.time[split.val].min()
    assert data.time[split.val].max() < data.time[split.test].min()
    assert "joined" not in [column.name for column in data.schema.columns]


def test_preprocessing_is_fitted_on_training_nodes_and_applies_to_later_ones(read, tmp_path):
    nodes = edited(edited(NODES, 4, "plan", "only-in-validation"), 4, "amount", "1e30")
    bundle, clean = build(read(nodes), tmp_path / "b"), build(read(), tmp_path / "c")
    schema, full = bundle.manifest.inputs, bundle.manifest.variants[0]
    assert schema.feature_names == [
        "amount", "amount is empty", "visits", "plan=free", "plan=gold", "plan=trial",
        "plan is empty", "verified", "joined",
    ]  # fmt: skip
    fitted = [b.scaling(b.manifest.variants[0]) for b in (bundle, clean)]
    assert np.array_equal(*(s.take(np.argsort(s.features)).to_array() for s in fitted))

    def arriving(features):
        return bundle.scaling(full).apply(schema.encode(schema.read(features)[0][None]))[0]

    stored = bundle.files.arrays[full.table][:, : full.columns]
    for row, (_, _, amount, visits, plan, verified, joined, *_) in enumerate(nodes[1:]):
        values = [
            float(amount) if amount else None,
            int(visits),
            plan.upper(),
            verified == "true",
            joined,
        ]
        assert np.array_equal(arriving(values), stored[row])
    named = {
        "Amount": 1e30,
        "visits": 1,
        "plan": "never seen",
        "verified": "no",
        "joined": nodes[4][6],
    }
    assert np.array_equal(arriving(named), stored[3])
    for bad in ([1], named | {"amount": "many"}, named | {"amount": np.nan}, named | {"age": 3}):
        with pytest.raises(FeatureError):
            arriving(bad)


@pytest.mark.parametrize(
    ("folder", "files", "options", "nodes", "features", "node", "least_score"),
    [
        ("cora_linqs", {"nodes": "cora.content", "edges": "cora.cites"}, {}, 2708, 1433, 31336, 80),
        (
            "neo4j_cora",
            {"nodes": "cora_nodes.parquet.gzip", "edges": "cora_rels.parquet.gzip"},
            {"label_column": "subject"},
            2708,
            1433,
            "31336",
            80,
        ),
        (
            "pcg",
            {"nodes": "features.csv", "edges": "edges_undir.csv", "labels": "labels.csv"},
            {},
            3233,
            32,
            0,
            15,
        ),
        (
            "openflights",
            {"nodes": "airports.dat", "edges": "routes.dat"},
            {"id_column": "4", "label_column": "10", "skip": "missing-ids,unknown-edges"},
            6072,
            462,
            "NAN",
            75,
        ),
    ],
)
def test_real_tables_build_as_they_are(
    shared_data, tmp_path, folder, files, options, nodes, features, node, least_score
):
    paths = {role: shared_data / "tables" / folder / name for role, name in files.items()}
    bundle = build(
        read_tables(TableOptions(**paths, **options)), tmp_path / "b", hidden=64, epochs=40
    )
    report = stored_report(bundle)
    assert (report.nodes, report.variants[0].columns, report.multilabel) == (
        nodes,
        features,
        folder == "pcg",
    )
    assert report.variants[0].test_score > least_score
    assert len(Engine.open(bundle.path).predict([node], report.reference).labels) == 1


ORDER = np.random.default_rng(0).permutation(60).tolist()
NUMBERED = [["account_id", "size"], *([node, node % 4] for node in range(60))]


@pytest.mark.parametrize(
    "labels",
    [
        [["id", "account_id", "label"], *([i, node, node % 3] for i, node in enumerate(ORDER))],
        [["", "user_id", "label"], *([i, node, node % 3] for i, node in enumerate(ORDER))],
        [["label", "user"], *([node % 3, node] for node in ORDER)],
        [["", "label"], *([node, node % 3] for node in ORDER)],
        [[node, f"{node % 3:.18e}"] for node in ORDER],
        {"label": [node % 3 for node in ORDER], "user_id": ORDER},
    ],
    ids=range(6),
)
def test_a_shuffled_labels_file_is_joined_by_the_right_column(read, labels):
    assert read(NUMBERED, "5,6\n", labels=labels).labels.y.tolist() == [0, 1, 2] * 20


def test_ids_that_do_not_match_are_refused_and_never_matched_by_row(read):
    with pytest.raises(HoplaneError, match="--skip unknown-ids"):
        read(NUMBERED, "5,6\n", labels=[["user_id", "label"], *([f"U{n}", n % 3] for n in ORDER)])


def test_a_first_label_that_occurs_once_is_no_header(read):
    labels = [[node, "ring" if i == 0 else "ab"[i % 2]] for i, node in enumerate(IDS[6:])]
    data = read(columns(NODES, "id", "amount"), labels=labels)
    assert data.labels.classes[data.labels.y[6]] == "ring"


def test_empty_labels_in_a_file_without_ids_keep_their_rows(read):
    data = read(
        columns(NODES, "id", "amount"), labels=columns(edited(NODES, 1, "label", ""), "label")
    )
    assert data.labels.y.tolist() == [-1, *read().labels.y[1:]]


def test_a_frame_index_yields_to_the_real_id(read):
    rows = ([i, node, node % 4, node % 3] for i, node in enumerate(ORDER))
    assert read([["", "user", "size", "label"], *rows], "5,6\n").ids == list(map(str, ORDER))


def test_header_yes_spares_an_edge_list_that_evidently_has_none(read):
    assert contents(read(edges=EDGES[1:], header="yes")) == contents(read())


def test_copies_of_the_label_and_split_with_gaps_stay_out(read, tmp_path):
    rows = [["id", "size", "label", "verdict", "copy", "is_val", "is_test"]]
    for i in range(120):
        rows.append(
            [
                i,
                i % 7,
                "?",
                "fraud" * (i % 2),
                "" if i % 9 == 0 else i % 2,
                int(i >= 100),
                int(80 <= i < 100),
            ]
        )
    data = read(rows, "5,6\n", labels=[["id", "label"], *([i, i % 2] for i in range(120))])
    assert data.masks["train_mask"].sum() == 80
    assert build(data, tmp_path / "b").manifest.inputs.feature_names == ["size"]


@pytest.mark.parametrize(
    "content",
    [
        "57\n99\n31",
        "57,99,31\n",
        "57 99 31",
        "account\n57\n99\n31\n",
        '"","x"\n"1",57\n"2",99\n"3",31\n',
        ",account\n0,57\n1,99\n2,31\n",
        "57,vip\n99,std\n31,std\n",
        "visits,ID\n1,57\n2,99\n3,31\n",
        ("5x7\n99\n31\n", "'5x7' is not a node"),
        ("rank,account\n1,57\n2,99\n", "--id-column"),
    ],
)
def test_lists_of_nodes(tmp_path, content):
    def nodes(text):
        (tmp_path / "list").write_text(text)
        ids = pa.array(map(str, range(100)), pa.large_string())
        return read_node_list(tmp_path / "list", ids, TableOptions(), Transcript()).tolist()

    if isinstance(content, str):
        assert nodes(content) == [57, 99, 31]
    else:
        with pytest.raises(HoplaneError, match=content[1]):
            nodes(content[0])
