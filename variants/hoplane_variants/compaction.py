"""Removes the input columns and hidden units that pruning has cut off. No answer changes."""

from dataclasses import dataclass, field

import numpy as np

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.plan import Activate, Aggregate, Linear, Normalise, Residual, Step
from hoplane_variants.lowering import Lowered, reading


@dataclass
class _Units:
    """Columns that stay or go together: the features, a product's outputs, or a residual stream."""

    width: int
    writers: list[Linear]
    readers: list[str] = field(default_factory=list)
    is_rectified: bool = True
    """Whether a ReLU, and no other activation, follows every writer."""
    is_fixed: bool = False


def compact(model: Lowered, width: int) -> tuple[Lowered, Array]:
    """Also return the input columns that the smaller model reads."""
    weights, (features, *hidden) = dict(model.weights), _find_units(model, width)
    rows = {
        step.weight: np.arange(len(weights[step.bias]))
        for units in hidden
        for step in units.writers
    }
    is_shrinking = True
    while is_shrinking:  # a unit that goes may have been the last to read or to feed another
        is_shrinking = False
        for units in hidden:
            if not units.is_fixed and len(kept := _live(units, weights)) < units.width:
                _narrow(units, kept, weights)
                rows |= {step.weight: rows[step.weight][kept] for step in units.writers}
                is_shrinking = True
    columns = _live(features, weights)
    _narrow(features, columns, weights)
    steps = tuple(_regrouped(step, rows) for step in model.plan.steps)
    return Lowered(model.plan.model_copy(update={"steps": steps}), weights), columns


def _find_units(model: Lowered, width: int) -> list[_Units]:
    found = [_Units(width, [])]
    hop_input, steps = found[0], model.plan.steps
    for index, step in enumerate(steps):
        units = found[-1]
        if isinstance(step, Aggregate):
            hop_input = units
            units.readers += [step.attention] if step.attention else []
        elif isinstance(step, Linear):
            units.readers.append(step.weight)
            rectified = [_is_relu(later) for later in steps[index + 1 : index + 2]] == [True]
            found.append(_Units(len(model.weights[step.bias]), [step], is_rectified=rectified))
        elif isinstance(step, Residual):
            found.pop()
            hop_input.writers += units.writers
            hop_input.is_rectified &= units.is_rectified
            hop_input.is_fixed |= units.is_fixed
        elif isinstance(step, Normalise):
            units.is_fixed = True
        else:
            units.is_rectified &= _is_relu(step)
    found[-1].is_fixed = True
    return found


def _is_relu(step: Step) -> bool:
    return isinstance(step, Activate) and step.function == "relu"


def _live(units: _Units, weights: dict[str, Floats]) -> Array:
    """Those that are read and can be other than 0; or the first, since a product needs one."""
    reads = [weights[name].reshape(-1, units.width).any(axis=0) for name in units.readers]
    is_live = np.any(reads, axis=0)
    if units.writers and units.is_rectified:
        feeds = [weights[s.weight].any(axis=1) | (weights[s.bias] > 0) for s in units.writers]
        is_live &= np.any(feeds, axis=0)
    return np.flatnonzero(is_live) if is_live.any() else np.arange(1)


def _narrow(units: _Units, kept: Array, weights: dict[str, Floats]) -> None:
    for name in units.readers:
        weights[name] = reading(weights[name], kept, units.width)
    for step in units.writers:
        weights[step.weight], weights[step.bias] = (
            weights[step.weight][kept],
            weights[step.bias][kept],
        )
    units.width = len(kept)


def _regrouped(step: Step, rows: dict[str, Array]) -> Step:
    if not (isinstance(step, Linear) and step.groups):
        return step
    ends = np.searchsorted(rows[step.weight], np.cumsum(step.groups))
    return step.model_copy(update={"groups": tuple(np.diff(ends, prepend=0).tolist())})
