"""Where a graph comes from: an .npz file, or one of PyG's datasets."""

import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any
from unittest.mock import patch

import numpy as np
from torch_geometric import datasets

from hoplane_engine.arrays import Array
from hoplane_variants.data.dataset import MASKS, REQUIRED, Dataset, from_arrays
from hoplane_variants.errors import DataError


def _named(family: Any, *names: str) -> dict[str, Callable[[Path], Any]]:
    return {name: (lambda root, name=name: family(str(root), name)) for name in names}  # type: ignore[misc]


def _alone(*families: Any) -> dict[str, Callable[[Path], Any]]:
    return {
        family.__name__: (lambda root, family=family: family(str(root / family.__name__.lower())))  # type: ignore[misc]
        for family in families
    }


PYG_DATASETS = {
    **_named(datasets.Planetoid, "Cora", "CiteSeer", "PubMed"),
    **_named(datasets.Amazon, "Computers", "Photo"),
    **_named(datasets.Coauthor, "CS", "Physics"),
    **_named(datasets.WebKB, "Cornell", "Texas", "Wisconsin"),
    **_named(
        datasets.HeterophilousGraphDataset,
        *("Roman-empire", "Amazon-ratings", "Minesweeper", "Tolokers", "Questions"),
    ),
    **_alone(datasets.Actor, datasets.Flickr, datasets.Reddit, datasets.Reddit2),
}


def load(source: str, data_root: Path) -> Dataset:
    if source.startswith("pyg:"):
        return from_arrays(_read_pyg(source.removeprefix("pyg:"), data_root))
    if not source.lower().endswith(".npz"):
        raise DataError(f"cannot tell what {source} is: give a .npz file or pyg:NAME")
    return from_arrays(_read_npz(Path(source)))


def _read_npz(path: Path) -> dict[str, Array]:
    if not path.is_file():
        raise DataError(f"there is no file {path}")
    if not zipfile.is_zipfile(path):
        raise DataError(f"{path} is not an .npz archive, or is cut short; numpy.savez writes one")
    arrays = {}
    name = "its index"
    try:
        with np.load(path, allow_pickle=False) as archive:
            for name in archive:
                # Other arrays are named in messages, but never read.
                wanted = name in (*REQUIRED, *MASKS)
                arrays[name] = np.asarray(archive[name]) if wanted else np.empty(0)
    except (ValueError, EOFError, TokenError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        advice = ". Save it as a dense array of numbers or text" if "pickle" in str(error) else ""
        raise DataError(f"cannot read {name} from {path}: {error}{advice}") from error
    return arrays


def _read_pyg(name: str, root: Path) -> dict[str, Array]:
    loaders = {known.lower(): loader for known, loader in PYG_DATASETS.items()}
    if name.lower() not in loaders:
        raise DataError(f"there is no dataset pyg:{name}; choose from {', '.join(PYG_DATASETS)}")
    try:
        # Where the safe load of its cache fails, PyG would unpickle it instead.
        with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            data = loaders[name.lower()](root)[0]
    except Exception as error:  # downloads, archives and parsers each raise their own
        raise DataError(
            f"cannot load pyg:{name} under {root} ({type(error).__name__}: {error}). PyG downloads "
            "what is missing and writes beside it, so --data-root must be writable"
        ) from error
    return {key: data[key].numpy() for key in (*REQUIRED, *MASKS) if key in data}
