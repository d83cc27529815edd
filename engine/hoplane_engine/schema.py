"""The input columns, and the features that they become."""

import math
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from hoplane_engine.arrays import Array
from hoplane_engine.errors import FeatureError
from hoplane_engine.plan import Record

Kind: TypeAlias = Literal["number", "boolean", "time", "category", "list"]

BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
UNSEEN = -1


def fold(text: str) -> str:
    """The form in which names and categories are compared."""
    return unicodedata.normalize("NFKC", text).strip().removesuffix(".").casefold()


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

    def read(self, value: Any) -> float:
        if value is None or value == "":
            return math.nan
        if self.kind == "category":
            text = fold(str(value))
            return self.categories.index(text) if text in self.categories else UNSEEN
        try:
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
        if not any(column.kind == "category" or column.flags_empty for column in self.columns):
            return raw
        parts = []
        for column, span in zip(self.columns, self.spans, strict=True):
            cells = raw[:, span]
            parts.append(cells == np.array(column.one_hot) if column.kind == "category" else cells)
            if column.flags_empty:
                parts.append(np.isnan(cells).any(axis=1, keepdims=True))
        return np.concatenate(parts, axis=1, dtype=raw.dtype)

    def read(self, features: Sequence[Any] | Mapping[str, Any]) -> Array:
        """One node's values, in column order or by column name, into a raw row."""
        values = self._flatten(features) if isinstance(features, Mapping) else features
        readers = [column for column in self.columns for _ in range(column.size)]
        if len(values) != len(readers):
            raise FeatureError(f"a node has {len(readers)} feature values, not {len(values)}")
        return np.array([column.read(value) for column, value in zip(readers, values, strict=True)])

    def _flatten(self, features: Mapping[str, Any]) -> list[Any]:
        given = {fold(name): value for name, value in features.items()}
        if odd := given.keys() ^ {column.name for column in self.columns}:
            state = "unknown" if min(odd) in given else "missing"
            raise FeatureError(f"the feature column {reprlib.repr(min(odd))} is {state}")
        values = []
        for column in self.columns:
            value = given[column.name]
            if column.kind != "list" or value is None:
                values += [value] * column.size
            elif np.shape(value) == (column.size,):
                values += list(value)
            else:
                raise FeatureError(f"{column.name} must be a list of {column.size} numbers")
        return values
