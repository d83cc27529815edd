"""What a model predicts, and how its logits become probabilities and labels."""

import reprlib
from functools import cached_property
from itertools import compress
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import PositiveFloat, StrictInt, StrictStr, model_validator

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.errors import LabelError
from hoplane_engine.plan import Record

Label: TypeAlias = StrictInt | StrictStr
Metric: TypeAlias = Literal["accuracy", "micro-f1", "macro-f1", "roc-auc", "average-precision"]


class Calibration(Record):
    """One variant's probabilities come from scale * logits + shift."""

    scale: PositiveFloat = 1.0
    shift: tuple[float, ...] = (0.0,)


class Task(Record):
    classes: tuple[Label, ...]
    metric: Metric
    multilabel: bool = False
    positive: int | None = None
    """With two classes, the position of the one that `thresholds` is about."""
    thresholds: tuple[float, ...] = ()
    """The probability from which a class is given: one if binary, one a class if multi-label."""

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        expected = len(self.classes) if self.multilabel else int(self.positive is not None)
        if len(self.thresholds) != expected or self.positive not in (None, 0, 1):
            raise ValueError("the thresholds do not fit the classes")
        return self

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {str(label): position for position, label in enumerate(self.classes)}

    def decode(self, decisions: Array) -> list[Any]:
        """The user's labels for the rows of `decide`."""
        classes, rows = self.classes, decisions.tolist()
        if self.multilabel:
            return [list(compress(classes, row)) for row in rows]
        return [classes[index] for index in rows]

    def encode(self, label: Label | list[Label]) -> int | Array:
        """A user's label in the form of a row of `decide`."""
        if isinstance(label, list) != self.multilabel:
            wanted = "a list of classes" if self.multilabel else "one class"
            raise LabelError(f"{reprlib.repr(label)} is not {wanted}")
        try:
            if isinstance(label, list):
                row = np.zeros(len(self.classes), bool)
                row[[self._positions[str(x)] for x in label]] = True
                return row
            return self._positions[str(label)]
        except KeyError as error:
            raise LabelError(
                f"{reprlib.repr(error.args[0])} is none of the classes {reprlib.repr(self.classes)}"
            ) from None

    def probabilities(self, logits: Floats, calibration: Calibration) -> Floats:
        z: Floats = logits * calibration.scale + np.array(calibration.shift, np.float32)
        if self.multilabel:
            return np.exp(-np.logaddexp(0, -z))
        odds: Floats = np.exp(z - z.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def decide(self, logits: Floats, calibration: Calibration) -> Array:
        """Each row's class number or, if multi-label, a bool for each class."""
        if not self.thresholds:
            return np.asarray(logits.argmax(axis=1))
        reached = self.probabilities(logits, calibration) >= np.array(self.thresholds, np.float32)
        if self.positive is None:
            return reached
        return np.where(reached[:, self.positive], self.positive, 1 - self.positive)
