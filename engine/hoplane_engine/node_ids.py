"""Users' node ids into rows: the check that stands between a request and the kernels."""

import re
import reprlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.errors import UnknownNodeError

Nodes: TypeAlias = Sequence[int | str] | Array

_DECIMAL = re.compile(r"0|[1-9][0-9]{0,17}")


class RowIds:
    """Each node's id is its row number. `17` and `"17"` name one node; `"017"` names none."""

    def __init__(self, num_nodes: int) -> None:
        self._count = num_nodes

    def rows(self, nodes: Nodes) -> Rows:
        if isinstance(nodes, str | bytes):
            raise TypeError("nodes must be a list of ids, not one string")
        ids: Sequence[Any] = nodes.tolist() if hasattr(nodes, "tolist") else nodes
        if set(map(type, ids)) != {int} or min(ids) < 0 or max(ids) >= self._count:
            ids = [self._row(node) for node in ids]
        return np.array(ids, np.int32)

    def _row(self, node: object) -> int:
        is_number = isinstance(node, int | np.integer) and not isinstance(node, bool)
        if is_number or (isinstance(node, str) and _DECIMAL.fullmatch(node)):
            row: int = int(node)  # type: ignore[call-overload]
            if 0 <= row < self._count:
                return row
        raise UnknownNodeError(
            f"node {reprlib.repr(node)} is not in this graph, whose ids are 0 to {self._count - 1}"
        )
