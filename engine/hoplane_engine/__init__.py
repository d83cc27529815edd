"""Runs the variants of a bundle: `Engine.open(bundle).predict(nodes, variant=...)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hoplane_engine.engine import Engine

__all__ = ["Engine"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # numba takes a while to import, and reading a report needs none of it.
    if name == "Engine":
        return import_module("hoplane_engine.engine").Engine
    raise AttributeError(name)
