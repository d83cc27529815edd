"""The examples of the README and the manual, run in the order in which a newcomer meets them."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import torch
from torch_geometric.data import Data
from torch_geometric.nn.models import GraphSAGE

import run as benchmarks
from figures import PAGE, with_figures
from hoplane_client import Client
from tests.support import ROOT, hoplane, serving, small_graph, with_masks

PAGES = ("data", "psgnn", "building", "models", "api", "live", "operations")
# tests/docker and tests/test_ray.py check the commands of deployment.md.
WITHOUT_EXAMPLES = ("architecture", "deployment", "gpu", "performance", "promise")


def examples(path):
    return re.findall(r"```(sh|python)\n(.*?)```", path.read_text(), re.S)


def write_a_users_files(folder):
    arrays = with_masks(small_graph())
    arrays["edge_index"] = np.unique(arrays["edge_index"], axis=1)
    np.savez(folder / "graph.npz", **arrays)
    data, model = (
        Data(**{k: torch.from_numpy(v) for k, v in arrays.items()}),
        GraphSAGE(24, 8, 2, 3),
    )
    torch.save(data, folder / "graph.pt")
    torch.save(model.state_dict(), folder / "sage.pt")
    np.save(folder / "logits.npy", model.eval()(data.x, data.edge_index).detach().numpy())
    torch.save(GraphSAGE(2, 8, 2, 3).state_dict(), folder / "small.pt")
    (folder / "columns.txt").write_text("22\n23\n")
    accounts = {"id": range(300), "label": arrays["y"], "age": arrays["x"][:, -1]}
    pyarrow.csv.write_csv(pa.table(accounts), folder / "accounts.csv")
    transfers = dict(zip(("source", "target"), arrays["edge_index"], strict=True))
    pyarrow.parquet.write_table(pa.table(transfers), folder / "transfers.parquet")


def test_every_page_is_accounted_for():
    assert {page.stem for page in ROOT.glob("docs/*.md")} == {*PAGES, *WITHOUT_EXAMPLES}


def test_every_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in {re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles}


def test_the_benchmark_writes_every_table_of_figures():
    page = PAGE.read_text("utf-8")
    for part in benchmarks.PARTS:
        page = with_figures(page, part, f"the figures of {part}\n")
    assert page.count("the figures of") == len(benchmarks.PARTS)
    assert re.findall(r"^\| (.*?) \|.*\n\| ---", page, re.M) == ["Work", "Shape", "Graphs"]


def test_the_examples_run(pyg_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_a_users_files(tmp_path)
    address, replies = "", []

    def run(line, servers):
        nonlocal address
        program, *arguments = shlex.split(line.replace("127.0.0.1:8000", address), comments=True)
        if program == "curl":
            replies.append(json.loads(subprocess.check_output(["curl", "-sf", *arguments])))
        elif arguments[:1] == ["serve"]:
            url, _ = servers.enter_context(serving(*arguments[1:], cwd=tmp_path))
            address = address or url.removeprefix("http://")
        elif program == "hoplane":
            quick = [
                "--data-root",
                pyg_root,
                *(["--epochs", 4, "--prune", "1,8"] if address else []),
            ]
            result = hoplane(*arguments, *(quick if arguments[0] == "build" else []))
            assert result.returncode == 0, (line, result.stderr)
        else:
            assert program.startswith("scripts/")

    with ExitStack() as servers:
        for page in (ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in PAGES)):
            for language, text in examples(page):
                if language == "python":
                    exec(text.replace("127.0.0.1:8000", address), {})
                for line in text.splitlines() if language == "sh" else ():
                    run(line, servers)
        with Client(f"http://{address}", model="pubmed") as client:
            served = client.report().model_dump(mode="json")
    stored = json.loads(hoplane("report", "bundles/pubmed", "--json").stdout)
    assert [v["test_score"] >= 87 for v in stored["variants"] if "8x" in v["name"]] == [True] * 4
    assert (replies[0]["bundle_id"], replies[0]["max_loss"] <= 2) == (stored["bundle_id"], True)
    assert (served["bundle_id"], served["graph_version"]) == (replies[1]["bundle_id"], 2)
    assert served.keys() >= stored.keys()
