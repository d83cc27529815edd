import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hoplane_cli.scoring import _stay_text
from hoplane_client import Client
from tests.support import hoplane, serving

IDS = ["007", "=1+1", "9223372036854775809", "17", "é", *(f"u{i}" for i in range(115))]
CLASSES = ["-low", "@high", "plain"]
MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A bundle, built by the command from tables whose text needs care."""
    folder, rng = tmp_path_factory.mktemp("score"), np.random.default_rng(0)
    rows = [
        [node, i % 3 + rng.random(), rng.random(), CLASSES[i % 3]] for i, node in enumerate(IDS)
    ]
    for name, table in (
        ("n", [["id", MARKUP, "[/b]", "label"], *rows]),
        ("e", zip(IDS, IDS[3:], strict=False)),
    ):
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(table)
    built = hoplane("build", "--nodes", "n.csv", "--edges", "e.csv", "--out", "b", cwd=folder)
    assert built.returncode == 0, built.stderr
    for fact in ("Nodes", "Edges", "undirected", "Columns", "Classes", "Split", "Metric"):
        assert fact in built.stderr.partition("Trained")[0]
    return folder


def test_score_writes_the_servers_answers(folder):
    options = ("--variant", "sage-2x-fp16", "--outputs", "probabilities,logits")
    assert hoplane("score", "b", "--out", "all.parquet", *options, cwd=folder).returncode == 0
    table = pq.read_table(folder / "all.parquet").to_pydict()
    with serving(folder / "b") as (url, _), Client(url, model="b") as client:
        answer = client.predict(IDS, variant="sage-2x-fp16", outputs=["probabilities", "logits"])
        assert client.predict([17], variant="sage-2x-fp16").labels == [answer.labels[3]]
    assert (table["id"], table["label"]) == (IDS, answer.labels)
    for prefix, expected in (("probability", answer.probabilities), ("logit", answer.logits)):
        assert np.array_equal([table[f"{prefix}_{c}"] for c in CLASSES], np.float32(expected).T)


@pytest.mark.parametrize("header", ["", "\ufeffID\r\n"])
def test_listed_nodes_to_csv_stay_text(folder, header):
    (folder / "some.txt").write_bytes((header + "\n".join([*IDS[:5], "007"])).encode())
    assert (
        hoplane("score", "b", "--out", "some.csv", "--nodes", "some.txt", cwd=folder).returncode
        == 0
    )
    _, *rows = csv.reader((folder / "some.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [row[0] for row in rows] == ["'007", "'=1+1", "'9223372036854775809", "17", "é", "'007"]
    assert {row[1] for row in rows} <= {"'-low", "'@high", "plain"}


def test_only_what_a_spreadsheet_would_change_is_marked():
    changed = [
        "+1",
        "1e5",
        "1-2",
        "3/4",
        "1.50",
        "MARCH1",
        "2-Sep",
        "TRUE",
        "'quoted",
        "$5",
        "10:30",
    ]
    plain = ["acct-9", "-3", "0", "march", "550e8400-e29b", "a=b", '["a"]']
    assert _stay_text(pa.array(changed + plain)).to_pylist() == [f"'{v}" for v in changed] + plain


def test_a_failed_score_leaves_the_old_file(folder):
    (folder / "old.csv").write_text("mine")
    (folder / "bad.txt").write_text("007\n7\n")
    for arguments, cause in (
        (["--out", "old.csv", "--nodes", "bad.txt"], "line 2.*'7' is not a node"),
        (["--out", "old.csv", "--nodes", "old.csv"], "would overwrite"),
        (["--out", "old.csv", "--variant", "x"], "no variant 'x'"),
        (["--out", "old.xlsx"], "must end in"),
    ):
        assert re.match(f"error: .*{cause}", hoplane("score", "b", *arguments, cwd=folder).stderr)
    assert (folder / "old.csv").read_text() == "mine"


def test_the_page_is_self_contained_and_shows_users_text_as_text(folder):
    result = hoplane("report", "b", "--json", "--html", "r.html", cwd=folder)
    report, tags, texts = json.loads(result.stdout), [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert not {"src", "href"} & dict(attributes).keys()

        def handle_data(self, data):
            texts.append(data.strip())

    Reader().feed((folder / "r.html").read_text(encoding="utf-8"))
    assert (tags.count("svg"), tags.count("script")) == (3, 0)
    assert tags.count("circle") == 2 * len(report["variants"])
    assert {MARKUP, *report["tiers"], *report["tiers"].values()} <= set(texts)
    assert [column["name"] for column in report["inputs"]] == [MARKUP, "[/b]"]
    assert "[/b]" in hoplane("report", "b", cwd=folder).stdout
