"""Trains, prunes and profiles the variants of a node classifier."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hoplane_profiler.report import Report

__all__ = ["build"]


def build(
    data: Any,
    out: str | os.PathLike[str],
    model: Any = None,
    device: str | None = None,
    **options: Any,
) -> "Report":
    """Build a bundle from a PyG `Data` and, if given, a trained GraphSAGE, GIN, GCN or GAT.

    `options` are those of `hoplane build`, as in `prune=(1, 4), hidden=64`.
    """
    # Imported here, so that reading tables does not import torch.
    from hoplane_engine.devices import open_backend
    from hoplane_engine.progress import PrintedProgress
    from hoplane_profiler.report import stored_report
    from hoplane_variants.builder import build_bundle
    from hoplane_variants.data.pyg import from_data
    from hoplane_variants.settings import Settings
    from hoplane_variants.user_model import UserModel

    settings = Settings.parse(**options)
    master = None if model is None else UserModel.adopt(model, settings)
    bundle = build_bundle(
        from_data(data), Path(out), settings, PrintedProgress(), master, open_backend(device)
    )
    return stored_report(bundle)
