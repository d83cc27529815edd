"""The builder's failures, and how their messages list things."""

import reprlib
from collections.abc import Sequence

from hoplane_engine.errors import HoplaneError


class DataError(HoplaneError):
    """The data cannot be read, or is not a labelled graph."""


class SettingsError(HoplaneError):
    """An option has a value that cannot be built."""


class TrainingError(HoplaneError):
    """Training gave no model that the engine can serve."""


class DivergedError(TrainingError):
    """Training went astray, as it can with any code."""


class ModelError(HoplaneError):
    """The user's model cannot be run exactly, or does not fit the data."""


def brief(items: Sequence[object]) -> str:
    shown = [reprlib.repr(item) for item in items]
    return ", ".join(shown if len(shown) <= 16 else [*shown[:8], "...", *shown[-3:]])
