"""Files that torch saved. None is ever unpickled."""

import re
from pathlib import Path
from typing import Any

import torch

from hoplane_variants.errors import DataError


def load_weights_only(path: Path, expected: str) -> Any:
    if not path.is_file():
        raise DataError(f"there is no file {path}")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        found = re.search(r"GLOBAL (\S+)", str(error))
        cause = (
            f"it holds a {found[1]}, which loading could run as code"
            if found
            else "it is damaged, or torch did not save it"
        )
        raise DataError(f"cannot read {path}: {cause}. Save {expected}") from error
