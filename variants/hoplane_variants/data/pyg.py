"""PyG's `Data`: in memory, saved to a file, or from one of its datasets."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from hoplane_engine.arrays import Array
from hoplane_variants.data.dataset import ARRAYS, Dataset, from_arrays
from hoplane_variants.errors import DataError
from hoplane_variants.torch_files import load_weights_only


def _in_own_folder(family: Any, root: str) -> Any:
    return family(str(Path(root, family.__name__.lower())))


_FAMILIES = {
    datasets.Planetoid: ("Cora", "CiteSeer", "PubMed"),
    datasets.Amazon: ("Computers", "Photo"),
    datasets.Coauthor: ("CS", "Physics"),
    datasets.WebKB: ("Cornell", "Texas", "Wisconsin"),
    datasets.HeterophilousGraphDataset: (
        *("Roman-empire", "Amazon-ratings", "Minesweeper", "Tolokers", "Questions"),
    ),
}
_SINGLE = (datasets.Actor, datasets.Flickr, datasets.Reddit, datasets.Reddit2, datasets.Yelp)
_LOADERS: dict[str, Callable[[str], Any]] = {
    **{name: partial(family, name=name) for family, names in _FAMILIES.items() for name in names},
    **{family.__name__: partial(_in_own_folder, family) for family in _SINGLE},
}


def read_dataset(name: str, root: Path) -> Dataset:
    loaders = {known.lower(): loader for known, loader in _LOADERS.items()}
    if name.lower() not in loaders:
        raise DataError(f"there is no dataset pyg:{name}; choose from {', '.join(_LOADERS)}")
    try:
        # Where the safe load of its cache fails, PyG would unpickle it instead.
        with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            data = loaders[name.lower()](str(root))[0]
    except Exception as error:  # downloads, archives and parsers each raise their own
        raise DataError(
            f"cannot load pyg:{name} under {root} ({type(error).__name__}: {error}). PyG downloads "
            "what is missing and writes beside it, so --data-root must be writable"
        ) from error
    return from_data(data)


def read_saved(path: Path) -> Dataset:
    # Not the context manager: on leaving, it would revoke what PyG itself has allowed.
    torch.serialization.add_safe_globals([Data, DataEdgeAttr, DataTensorAttr, GlobalStorage])
    return from_data(load_weights_only(path, "a Data that holds only tensors"))


def from_data(data: Any) -> Dataset:
    if not isinstance(data, Data | Mapping):
        raise DataError(f"expected a PyG Data with one kind of node, not {type(data).__name__}")
    fields = data.to_dict() if isinstance(data, Data) else data
    return from_arrays({k: _array(v) if k in ARRAYS else np.empty(0) for k, v in fields.items()})


def _array(value: Any) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    dense = value.detach().cpu().to_dense().as_subclass(torch.Tensor)
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
