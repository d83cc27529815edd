"""Failures whose message is written for the user."""


class HoplaneError(Exception):
    """A cause that the user can mend. Commands print it without a traceback."""


class BundleError(HoplaneError):
    """A bundle is missing, damaged, too new, or cannot be written."""


class DeviceError(HoplaneError):
    """The device that was asked for is missing, or cannot do the work."""


class DeviceMemoryError(DeviceError):
    """The work does not fit in the device's free memory, even in parts."""


class UnknownNodeError(HoplaneError):
    """An id names no node of the graph."""


class UnknownVariantError(HoplaneError):
    """A name matches no variant of the bundle."""


class FeatureError(HoplaneError):
    """A node's feature values do not fit the bundle's input columns."""


class LabelError(HoplaneError):
    """A label is none of the model's classes."""


class UpdateError(HoplaneError):
    """An update, or a request's new nodes and edges, makes no sense."""


class UnseenNodeError(HoplaneError):
    """A PSGNN variant was asked about a node that its build never saw."""


class StateError(HoplaneError):
    """A model's stored updates do not fit this bundle or this release."""
