"""The builder's failures."""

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
