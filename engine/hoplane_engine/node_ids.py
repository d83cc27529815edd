"""Users' node ids into rows: the check that stands between a request and the kernels.

An id is its text, so `17` and `"17"` name one node, and `"017"` another.
"""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_128_digest

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.errors import UnknownNodeError

Nodes: TypeAlias = Sequence[int | str] | Array

ID_TEXT, ID_OFFSETS = "source/ids.text.npy", "source/ids.offsets.npy"
_DIGESTS, _ROWS = "ids/digests.npy", "ids/rows.npy"
_DECIMAL = re.compile(r"0|[1-9][0-9]{0,17}")


def digests(ids: Iterable[int | str]) -> Array:
    """[2, len(ids)]: the halves of each id's 128-bit hash. The first also orders neighbours."""
    joined = b"".join([xxh3_128_digest(str(node).encode(errors="surrogatepass")) for node in ids])
    return np.frombuffer(joined, "<u8").reshape(-1, 2).T


def id_files(ids: Sequence[str]) -> dict[str, Array]:
    """What a bundle holds where ids are not row numbers."""
    hashed, texts = digests(ids), [node.encode() for node in ids]
    rows = np.argsort(hashed[0]).astype(np.int32)
    return {
        _DIGESTS: hashed[:, rows],
        _ROWS: rows,
        ID_TEXT: np.frombuffer(b"".join(texts), np.uint8),
        ID_OFFSETS: np.cumsum([0, *map(len, texts)]),
    }


def open_ids(arrays: Mapping[str, Array], num_nodes: int) -> "RowIds | TextIds":
    return TextIds(arrays, num_nodes) if _DIGESTS in arrays else RowIds(num_nodes)


class RowIds:
    """Each node's id is its row number."""

    def __init__(self, num_nodes: int) -> None:
        self._count = num_nodes

    def rows(self, nodes: Nodes) -> Rows:
        ids, kinds = _listed(nodes)
        if kinds != {int} or min(ids) < 0 or max(ids) >= self._count:
            ids = [self._row(node) for node in ids]
        return np.array(ids, np.int32)

    def _row(self, node: Any) -> int:
        if _is_id(node) and _DECIMAL.fullmatch(str(node)) and int(node) < self._count:
            return int(node)
        raise _unknown(node, f", whose ids are 0 to {self._count - 1}")


class TextIds:
    """Ids are found by their hashes, in arrays that the workers share."""

    def __init__(self, arrays: Mapping[str, Array], num_nodes: int) -> None:
        (self._first, self._second), self._rows = arrays[_DIGESTS], arrays[_ROWS]
        fits = self._rows.dtype == np.int32 and self._rows.shape == self._first.shape == (
            num_nodes,
        )
        if not fits or self._rows.view(np.uint32).max() >= num_nodes:
            raise ValueError("the ids do not match the nodes")

    def rows(self, nodes: Nodes) -> Rows:
        ids, kinds = _listed(nodes)
        if not kinds <= {int, str} and (odd := [node for node in ids if not _is_id(node)]):
            raise _unknown(odd[0])
        first, second = digests(ids)
        places = self._first.searchsorted(first)
        found = self._first.take(places, mode="clip") == first
        found &= self._second.take(places, mode="clip") == second
        if not found.all():
            raise _unknown(ids[found.argmin()])
        rows: Rows = self._rows.take(places)
        return rows


def _listed(nodes: Nodes) -> tuple[Sequence[Any], set[type]]:
    if isinstance(nodes, str | bytes):
        raise TypeError("nodes must be a list of ids, not one string")
    ids = nodes.tolist() if hasattr(nodes, "tolist") else list(nodes)
    return ids, set(map(type, ids))


def _is_id(node: object) -> bool:
    return isinstance(node, int | str | np.integer) and not isinstance(node, bool)


def _unknown(node: object, detail: str = "") -> UnknownNodeError:
    return UnknownNodeError(f"node {reprlib.repr(node)} is not in this graph{detail}")
