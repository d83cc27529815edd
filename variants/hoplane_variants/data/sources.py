"""Where a graph comes from, when it is not in tables."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from hoplane_engine import export
from hoplane_engine.arrays import Array
from hoplane_variants.data import ogb, pyg
from hoplane_variants.data.dataset import ARRAYS, Dataset, from_arrays
from hoplane_variants.data.exported import read_export
from hoplane_variants.errors import DataError


def load(source: str, data_root: Path) -> Dataset:
    scheme, _, name = source.partition(":")
    if scheme == "pyg":
        return pyg.read_dataset(name, data_root)
    if scheme == "ogb":
        return ogb.read_ogb(name, data_root)
    path = Path(source)
    if (path / export.DESCRIPTION).is_file():
        return read_export(path / export.DESCRIPTION, _read_npz(path / export.ARRAYS))
    if path.suffix.lower() == ".npz":
        return from_arrays(_read_npz(path))
    if path.suffix.lower() in (".pt", ".pth"):
        return pyg.read_saved(path)
    raise DataError(
        f"cannot tell what {source} is: give a .npz or .pt file, pyg:NAME or ogb:NAME, "
        "a folder that `export` wrote, or tables as --nodes FILE --edges FILE"
    )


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
                wanted = name in ARRAYS
                arrays[name] = np.asarray(archive[name]) if wanted else np.empty(0)
    except (ValueError, EOFError, TokenError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        advice = ". Save it as a dense array of numbers or text" if "pickle" in str(error) else ""
        raise DataError(f"cannot read {name} from {path}: {error}{advice}") from error
    return arrays
