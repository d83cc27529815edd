"""[NAME=]BUNDLE arguments."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hoplane_engine.errors import HoplaneError

_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


class LaunchError(HoplaneError):
    """The server cannot start as it was asked to."""


def name_bundles(arguments: Sequence[str]) -> dict[str, Path]:
    bundles: dict[str, Path] = {}
    for argument in arguments:
        name, is_named, folder = argument.partition("=")
        if not is_named or Path(argument).is_dir():
            name, folder = Path(os.path.abspath(argument)).name, argument  # noqa: PTH100 - a link keeps its own name
        if not _MODEL_NAME.fullmatch(name):
            raise LaunchError(
                f"{name!r} cannot name a model: use letters, digits, '.', '_' and '-', "
                f"as in my-model={folder}"
            )
        if name in bundles:
            raise LaunchError(
                f"two bundles are named {name}; name them apart, as in other={folder}"
            )
        bundles[name] = Path(folder).expanduser().resolve()
    return bundles
