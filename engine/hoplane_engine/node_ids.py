"""Users' node ids into rows: the check that stands between a request and the kernels.

An id is its text, so `17` and `"17"` name one node, and `"017"` another.
"""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_128_digest

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.errors import UnknownNodeError

NodeId: TypeAlias = int | str
Nodes: TypeAlias = Sequence[NodeId] | Array

MISSING = -1

ID_TEXT, ID_OFFSETS = "source/ids.text.npy", "source/ids.offsets.npy"
_DIGESTS, _ROWS = "ids/digests.npy", "ids/rows.npy"
_FEW = 64
_LARGEST_DECIMAL = 10**18 - 1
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


def canonical(nodes: Nodes) -> list[NodeId]:
    """One form for each id: a number if its text is a plain one, or else the text."""
    if isinstance(nodes, str | bytes):
        raise TypeError("nodes must be a list of ids, not one string")
    ids: list[Any] = nodes.tolist() if hasattr(nodes, "tolist") else list(nodes)
    if set(map(type, ids)) == {int} and min(ids) >= 0 and max(ids) <= _LARGEST_DECIMAL:
        return ids
    return [_canonical(node) for node in ids]


def _canonical(node: object) -> NodeId:
    if not isinstance(node, str):
        if not isinstance(node, int | np.integer) or isinstance(node, bool):
            raise unknown(node)
        node = str(node)
    return int(node) if node.isdigit() and _DECIMAL.fullmatch(node) else node


def unknown(node: object, place: str = "") -> UnknownNodeError:
    return UnknownNodeError(
        f"{place}node {reprlib.repr(node)} is not in this graph; "
        "send it in new_nodes, or add it with an update"
    )


def open_ids(arrays: Mapping[str, Array], num_nodes: int) -> "RowIds | TextIds":
    return TextIds(arrays, num_nodes) if _DIGESTS in arrays else RowIds(num_nodes)


class RowIds:
    """Each node's id is its row number."""

    def __init__(self, num_nodes: int) -> None:
        self._count = num_nodes

    def find(self, ids: Sequence[NodeId]) -> Rows:
        """The row of each canonical id, or MISSING."""
        count = self._count
        if str not in map(type, ids) and max(ids, default=0) < count:  # type: ignore[operator]
            return np.array(ids, np.int32)
        return np.array([n if isinstance(n, int) and n < count else MISSING for n in ids], np.int32)

    def find_plain(self, nodes: Nodes) -> Rows | None:
        """The quick way, if they are all numbers within the graph."""
        if isinstance(nodes, np.ndarray) and nodes.size > _FEW:
            is_plain = nodes.ndim == 1 and nodes.dtype.kind in "iu"
            return (
                nodes.astype(np.int32)
                if is_plain and 0 <= nodes.min() <= nodes.max() < self._count
                else None
            )
        ids: Any = nodes.tolist() if isinstance(nodes, np.ndarray) else nodes
        if (
            isinstance(ids, list)
            and set(map(type, ids)) == {int}
            and min(ids) >= 0
            and max(ids) < self._count
        ):
            return np.array(ids, np.int32)
        return None

    def all(self) -> list[NodeId]:
        return list(range(self._count))


class TextIds:
    """Ids are found by their hashes, in arrays that the workers share."""

    def __init__(self, arrays: Mapping[str, Array], num_nodes: int) -> None:
        (self._first, self._second), self._rows = arrays[_DIGESTS], arrays[_ROWS]
        self._text, self._offsets = arrays[ID_TEXT], arrays[ID_OFFSETS]
        shapes = {self._rows.shape, self._first.shape, (num_nodes,)}
        fits = self._rows.dtype == np.int32 and len(shapes) == 1
        if not fits or self._rows.view(np.uint32).max() >= num_nodes:
            raise ValueError("the ids do not match the nodes")

    def find(self, ids: Sequence[NodeId]) -> Rows:
        first, second = digests(ids)
        places = self._first.searchsorted(first)
        found = self._first.take(places, mode="clip") == first
        found &= self._second.take(places, mode="clip") == second
        return np.where(found, self._rows.take(places, mode="clip"), np.int32(MISSING))

    def all(self) -> list[NodeId]:
        text = self._text.tobytes()
        return [text[start:stop].decode() for start, stop in pairwise(self._offsets.tolist())]
