"""What the benchmarks install and generate. It is kept for the next run."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np

from shapes import SHAPES, generate

HERE = Path(__file__).parent
WORK = Path(os.environ.get("HOPLANE_BENCH_DIR", HERE / ".work"))

# pyg-lib is not on PyPI, and both peers need an older torch than Hoplane does.
_PACKAGES = {
    "pyg": [
        *("python=3.11", "pyg-lib", "pytorch_geometric", "pytorch=*=cpu*", "pytorch_sparse"),
        *("fastapi", "uvicorn", "uvloop", "httptools"),
    ],
    "dgl": ["python=3.11", "dgl=2.3.0=py311*", "pytorch=*=cpu*"],
    "wrk": ["wrk"],
}

# glibc would hand large buffers back to the kernel after every call.
PEER_ENVIRONMENT = os.environ | {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_TOP_PAD_": "1000000000",
    "DGLBACKEND": "pytorch",
    "PYTHONWARNINGS": "ignore",
}


def installed(name: str, program: str = "python") -> Path:
    prefix = WORK / "env" / name
    if not (prefix / "complete").exists():
        if not (micromamba := shutil.which("micromamba")):
            sys.exit("The peers come from conda-forge: install micromamba, then run this again.")
        _run(micromamba, "create", "-qy", "-p", prefix, "-c", "conda-forge", *_PACKAGES[name])
        if name == "dgl":
            _run(prefix / "bin/python", "-m", "pip", "install", "--no-deps", "torchdata==0.7.1")
        (prefix / "complete").touch()
    return prefix / "bin" / program


def graph(name: str) -> Path:
    """A shape, or a real graph that `keep_real_graph` has saved."""
    path = WORK / f"{name}.npz"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        generate(SHAPES[name], WORK / "partial.npz")
        (WORK / "partial.npz").rename(path)
    return path


def keep_real_graph(name: str, data_root: Path) -> str:
    from hoplane_variants.data.sources import load

    data = load(f"pyg:{name}", data_root)
    WORK.mkdir(parents=True, exist_ok=True)
    arrays = {
        "x": data.x.astype(np.float32),
        "edge_index": data.edge_index,
        "y": data.required_labels.y,
    }
    np.savez(WORK / f"{name}.npz", **arrays)
    return name


@cache
def bundle(name: str, arch: str = "sage") -> Path:
    """Built anew on each run. One epoch is enough: speed does not depend on the weights."""
    shutil.rmtree(out := WORK / f"{name}-{arch}", ignore_errors=True)
    options = (
        "--arch",
        arch,
        "--epochs",
        "1",
        "--prune",
        "1,8",
        "--psgnn",
        "none",
        "--device",
        "cpu",
    )
    _run(sys.executable, "-m", "hoplane_cli", "build", graph(name), "--out", out, *options)
    return out


@cache
def real_bundle(data_root: Path) -> Path:
    """Amazon Computers, on which an eighth of the columns costs a little accuracy."""
    options = (
        "--split",
        "0.4,0.5,0.1",
        "--prune",
        "1,8",
        "--psgnn",
        "none",
        "--metric",
        "accuracy",
    )
    data = ("pyg:Computers", "--data-root", data_root)
    _run(sys.executable, "-m", "hoplane_cli", "build", *data, *options, "--out", WORK / "computers")
    return WORK / "computers"


def start(contender: str, *arguments: str | Path) -> subprocess.Popen[str]:
    """Run one of these scripts in a contender's own environment, behind pipes."""
    is_peer = contender != "hoplane"
    return subprocess.Popen(
        [installed(contender) if is_peer else sys.executable, *arguments],
        cwd=HERE,
        env=PEER_ENVIRONMENT if is_peer else None,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
