"""Packages that only an extra installs."""

from importlib import import_module
from typing import Any

from hoplane_engine.errors import HoplaneError


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise HoplaneError(
            f"this needs the extra `{extra}`: in Hoplane's checkout, run pip install '.[{extra}]'"
        ) from error
