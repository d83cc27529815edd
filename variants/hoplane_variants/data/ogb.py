"""OGB's node-property datasets, read from their raw files.

The ogb package keeps a pickled cache, which a weights-only load cannot open.
"""

import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import urlopen

import numpy as np
import pyarrow as pa
import pyarrow.csv

from hoplane_engine.arrays import Array
from hoplane_variants.data.dataset import MASKS, Dataset, from_arrays
from hoplane_variants.errors import DataError

_URL = "https://snap.stanford.edu/ogb/data/nodeproppred/{}.zip"
_STALL_SECONDS = 60


class _Layout(NamedTuple):
    split: str
    undirected: bool


_DATASETS = {"arxiv": _Layout("time", False), "products": _Layout("sales_ranking", True)}


def read_ogb(name: str, root: Path) -> Dataset:
    short = name.lower().removeprefix("ogbn-")
    if short not in _DATASETS:
        known = ", ".join(f"ogbn-{known}" for known in _DATASETS)
        raise DataError(f"there is no dataset ogb:{name} that Hoplane reads; choose from {known}")
    folder, layout = root / f"ogbn_{short}", _DATASETS[short]
    try:
        if not folder.exists():
            _download(short, folder)
        arrays = {
            "x": _matrix(folder / "raw/node-feat.csv.gz", np.float32),
            "edge_index": _matrix(folder / "raw/edge.csv.gz", np.int32).T,
            "y": _matrix(folder / "raw/node-label.csv.gz", np.int32),
        }
        for mask, part in zip(MASKS, ("train", "valid", "test"), strict=True):
            nodes = _matrix(folder / f"split/{layout.split}/{part}.csv.gz", np.int32)
            arrays[mask] = np.isin(np.arange(len(arrays["x"])), nodes)
    except (OSError, pa.ArrowException, zipfile.BadZipFile) as error:
        raise DataError(f"cannot load ogb:{name} under {root}: {error}") from error
    return replace(from_arrays(arrays), directed=False if layout.undirected else None)


def _download(short: str, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        archive = Path(scratch, "archive.zip")
        with (
            urlopen(_URL.format(short), timeout=_STALL_SECONDS) as source,
            archive.open("wb") as file,
        ):
            shutil.copyfileobj(source, file)
        with zipfile.ZipFile(archive) as files:
            files.extractall(scratch)
        Path(scratch, short).rename(folder)


def _matrix(path: Path, dtype: type[np.generic]) -> Array:
    table = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(autogenerate_column_names=True))
    return np.column_stack([column.to_numpy().astype(dtype) for column in table.columns])
