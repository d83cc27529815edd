"""Features that arrived after the build."""

from collections.abc import Sequence

import numpy as np

from hoplane_engine import layout
from hoplane_engine.arrays import Array, Rows, with_room
from hoplane_engine.backend import Block
from hoplane_engine.bundle import Bundle
from hoplane_engine.errors import FeatureError
from hoplane_engine.graph import GraphView
from hoplane_engine.jit import kernel
from hoplane_engine.live.free_list import FreeList
from hoplane_engine.scaling import Scaling
from hoplane_engine.schema import Texts

_LARGEST = float(np.finfo(np.float16).max)


class LiveFeatures:
    """Each written node has a slot, which holds its raw row and its row of every table."""

    def __init__(self, bundle: Bundle, built: GraphView) -> None:
        arrays = bundle.files.arrays
        self.schema = bundle.manifest.inputs
        self.built_raw = arrays[layout.RAW_FEATURES]
        self._scalings = {
            t: Scaling.from_array(arrays[layout.table_scaling(t)]) for t in built.tables
        }
        # Only a user's own model reads columns that scaling does not squeeze into fp16's range.
        self._unbounded = [s for s in self._scalings.values() if np.isinf(s.linear_range).any()]
        self.tables = {name: table[:0].copy() for name, table in built.tables.items()}
        self.places: Rows = np.empty(0, np.int32)
        """For each node: ~slot, or 0 for the build's row. Empty until the first write."""
        self._raw = np.empty((0, self.built_raw.shape[1]))
        self._texts: dict[int, Texts] = {}
        self._slots = FreeList(0)

    @property
    def is_written(self) -> bool:
        return bool(self._texts)

    def read(self, row: int) -> tuple[Array, Texts]:
        if row < len(self.places) and self.places[row]:
            return self._raw[~self.places[row]], self._texts[~int(self.places[row])]
        return self.built_raw[row], self.schema.texts(self.built_raw[row])

    def check(self, raw: Array) -> None:
        """Refuse what the build would have refused."""
        for scaling in self._unbounded:
            encoded = self.schema.encode(raw[None])
            if np.isnan(encoded[0, scaling.features]).any():
                raise FeatureError("this model was trained elsewhere, and takes no null")
            sizes = np.abs(scaling.apply(encoded)[0])
            if sizes.max() > _LARGEST:
                name = self.schema.feature_names[scaling.features[sizes.argmax()]]
                raise FeatureError(
                    f"{name} is over {_LARGEST:,.0f} times the largest that the build saw"
                )

    def scale(self, table: str, raw: Array) -> Array:
        """Raw rows as `table` would hold them."""
        scaling, like = self._scalings[table], self.tables[table]
        values = scaling.apply(self.schema.encode(raw))
        rows = np.zeros((len(raw), like.shape[1]), like.dtype)
        rows[:, : values.shape[1]] = values.clip(-_LARGEST, _LARGEST) if self._unbounded else values
        return rows

    def write(self, rows: Rows, numbers: Array, texts: Sequence[Texts], num_rows: int) -> None:
        """`rows` are distinct."""
        if not len(rows):
            return
        self.places = with_room(self.places, num_rows)
        new = rows[self.places[rows] == 0]
        self.places[new] = ~self._slots.take(len(new))
        size = self._slots.size
        slots, raw = ~self.places[rows], self.schema.recoded(numbers, texts)
        self._raw = with_room(self._raw, size)
        self._raw[slots] = raw
        self._texts.update(zip(slots.tolist(), texts, strict=True))
        for name in self.tables:
            self.tables[name] = with_room(self.tables[name], size)
            self.tables[name][slots] = self.scale(name, raw)

    def forget(self, rows: Rows) -> None:
        rows = rows[rows < len(self.places)]
        for place in self.places[rows].tolist():
            if place:
                self._slots.give_back(~place)
                del self._texts[~place]
        self.places[rows] = 0

    def locate(self, table: str, block: Block) -> tuple[Block, Array | None]:
        own, sources = (_redirect(rows, self.places) for rows in (block.own, block.sources))
        return block._replace(own=own, sources=sources), self.tables[table]


@kernel
def _redirect(rows: Rows, places: Rows) -> Rows:
    out = np.empty(len(rows), np.int32)
    for i in range(len(rows)):
        place = places[np.uint32(rows[i])] if rows[i] < len(places) else 0
        out[i] = place if place < 0 else rows[i]
    return out
