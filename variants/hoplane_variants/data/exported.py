"""A folder that `hoplane export` wrote."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from hoplane_engine.arrays import Array
from hoplane_engine.export import Export
from hoplane_variants.data.dataset import MASKS, Dataset, read_edges, read_mask
from hoplane_variants.data.labels import UNLABELLED, Labels
from hoplane_variants.errors import DataError


def read_export(description: Path, arrays: Mapping[str, Array]) -> Dataset:
    try:
        export = Export.model_validate_json(description.read_text(encoding="utf-8-sig"))
    except (ValidationError, UnicodeError) as error:
        cause = " ".join(str(error).split()[:30])
        raise DataError(
            f"{description} is not as this Hoplane's `export` writes it: {cause}"
        ) from None
    if not {"x", "y", "edge_index"} <= arrays.keys():
        raise DataError(f"the arrays beside {description} lack x, y or edge_index")
    x, y, classes = arrays["x"], arrays["y"], export.classes
    nodes = len(x) if export.ids is None else len(set(export.ids))
    fits = x.shape == (nodes, export.inputs.cells) and x.dtype.kind == "f" and y.dtype.kind == "i"
    if not (fits and nodes and y.shape in ((nodes,), (nodes, len(classes)))):
        raise DataError(f"the arrays beside {description} do not have its nodes and columns")
    if not UNLABELLED <= y.min() <= y.max() < max(len(classes), 2):
        raise DataError(f"y must hold positions among the classes of {description}, or -1")
    return Dataset(
        x=x,
        schema=export.inputs,
        edge_index=read_edges(arrays["edge_index"], nodes),
        labels=Labels(y, classes) if y.max() > UNLABELLED else None,
        masks={name: read_mask(name, arrays[name], nodes) for name in MASKS if name in arrays},
        ids=export.ids,
        directed=export.directed,
        graph_version=export.graph_version,
        log_id=export.log_id,
        masks_are_own=export.own_split,
    )
