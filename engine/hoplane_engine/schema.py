"""The input columns, and the features that they become."""

import math
import reprlib
import unicodedata
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from hoplane_engine.arrays import Array
from hoplane_engine.errors import FeatureError
from hoplane_engine.plan import Record

Kind: TypeAlias = Literal["number", "boolean", "time", "category", "list"]
Features: TypeAlias = Sequence[Any] | Mapping[str, Any] | Array
Texts: TypeAlias = list[str | None]
"""A node's value in each category column, which a raw row holds only if the build saw it."""

BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
UNSEEN = -1


def fold(text: str) -> str:
    """The form in which names and categories are compared."""
    return unicodedata.normalize("NFKC", text).strip().rstrip(". ").casefold()


class Column(Record):
    """In a raw row, a column is `size` numbers: NaN if empty, and a category as its position."""

    name: str
    kind: Kind
    size: PositiveInt = 1
    categories: tuple[str, ...] = ()
    one_hot: tuple[NonNegativeInt, ...] = ()
    """The positions of the categories that have a feature. Any other gives zeros."""
    flags_empty: bool = False
    """Whether a further feature says that the cell was empty."""

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "category":
            names = [f"{self.name}={self.categories[code]}" for code in self.one_hot]
        elif self.kind == "list":
            names = [f"{self.name}[{index}]" for index in range(self.size)]
        else:
            names = [self.name]
        return names + [f"{self.name} is empty"] * self.flags_empty

    def code(self, text: str | None) -> float:
        return math.nan if text is None else self._codes.get(text, UNSEEN)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.categories)}

    def read(self, value: Any) -> float:
        if value is None or (isinstance(value, str) and not value.strip()):
            return math.nan
        try:
            if self.kind == "category" and (isinstance(value, str) or math.isfinite(value)):
                return self.code(fold(str(value)))
            if isinstance(value, str) and self.kind == "boolean":
                return BOOLEANS[fold(value)]
            if isinstance(value, str) and self.kind == "time":
                moment = datetime.fromisoformat(value)
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            if math.isfinite(value):
                return float(value)
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        expected = "a finite number" if self.kind in ("number", "list") else f"a {self.kind}"
        raise FeatureError(f"{self.name} must be {expected} or null, not {reprlib.repr(value)}")


class Schema(Record):
    columns: tuple[Column, ...]

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @property
    def spans(self) -> list[slice]:
        """Where each column lies in a raw row."""
        stops = accumulate(column.size for column in self.columns)
        return [slice(stop - c.size, stop) for c, stop in zip(self.columns, stops, strict=True)]

    def encode(self, raw: Array) -> Array:
        """Raw rows into unscaled features. An empty number stays NaN."""
        if self._is_plain:
            return raw
        parts = []
        for column, span in zip(self.columns, self.spans, strict=True):
            cells = raw[:, span]
            parts.append(cells == np.array(column.one_hot) if column.kind == "category" else cells)
            if column.flags_empty:
                parts.append(np.isnan(cells).any(axis=1, keepdims=True))
        return np.concatenate(parts, axis=1, dtype=raw.dtype)

    def read(self, features: Features) -> tuple[Array, Texts]:
        """One node's values, in column order or by column name, into a raw row."""
        values = self._flatten(features) if isinstance(features, Mapping) else features
        if len(values) != len(self._cells):
            raise FeatureError(f"a node has {len(self._cells)} feature values, not {len(values)}")
        if not self._categories:
            with suppress(TypeError, OverflowError):  # each value is then read by its column
                if np.isfinite(raw := np.frombuffer(array("d", list(values)))).all():
                    return raw, []
        raw = np.array(
            [column.read(v) for column, v in zip(self._cells, values, strict=True)], float
        )
        return raw, [
            None if np.isnan(raw[at]) else fold(str(values[at])) for at in self._categories
        ]

    def texts(self, raw: Array) -> Texts:
        """Those of a raw row of the build, all of whose categories are listed."""
        cells = ((self._cells[at], raw[at]) for at in self._categories)
        return [None if np.isnan(code) else column.categories[int(code)] for column, code in cells]

    def recoded(self, numbers: Array, texts: Sequence[Texts]) -> Array:
        """Raw rows that another bundle may have made, with this one's numbers for categories."""
        raw = numbers.copy()
        for index, at in enumerate(self._categories):
            raw[:, at] = [self._cells[at].code(row[index]) for row in texts]
        return raw

    def merged(self, raw: Array, texts: Texts, newer: Mapping[str, Any]) -> dict[str, Any]:
        """A node's values by column name, with `newer` laid over them."""
        values: list[Any] = [None if math.isnan(value) else value for value in raw.tolist()]
        for at, text in zip(self._categories, texts, strict=True):
            values[at] = text
        named = {
            column.name: values[span] if column.kind == "list" else values[span.start]
            for column, span in zip(self.columns, self.spans, strict=True)
        }
        return named | {fold(name): value for name, value in newer.items()}

    @property
    def cells(self) -> int:
        return len(self._cells)

    @cached_property
    def _is_plain(self) -> bool:
        return not any(column.kind == "category" or column.flags_empty for column in self.columns)

    @cached_property
    def _cells(self) -> list[Column]:
        return [column for column in self.columns for _ in range(column.size)]

    @cached_property
    def _categories(self) -> list[int]:
        return [at for at, column in enumerate(self._cells) if column.kind == "category"]

    def _flatten(self, features: Mapping[str, Any]) -> list[Any]:
        given = {fold(name): value for name, value in features.items()}
        if odd := given.keys() ^ {column.name for column in self.columns}:
            name = min(odd & given.keys() or odd)
            state = "unknown" if name in given else "missing"
            raise FeatureError(f"the feature column {reprlib.repr(name)} is {state}")
        values = []
        for column in self.columns:
            value = given[column.name]
            if column.kind != "list" or value is None:
                values += [value] * column.size
            elif isinstance(value, list | tuple | np.ndarray) and len(value) == column.size:
                values += list(value)
            else:
                raise FeatureError(f"{column.name} must be a list of {column.size} numbers")
        return values
