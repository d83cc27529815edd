"""A plan's steps, grouped into hops and checked against the shapes of its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.plan import (
    Activate,
    Activation,
    Aggregate,
    Linear,
    Normalisation,
    Normalise,
    Residual,
    Step,
    Weights,
)


@dataclass(frozen=True)
class RowStep:
    name: Activation | Normalisation
    parameter: float
    weight: Floats | None = None
    bias: Floats | None = None


@dataclass
class Dense:
    weight: Floats
    bias: Floats
    groups: tuple[int, ...]
    then: list[RowStep] = field(default_factory=list)
    residual: bool = False


@dataclass
class Layer:
    """One hop: an aggregation of rows `width` wide, then the products that need no neighbour."""

    aggregate: Aggregate
    width: int
    dense: list[Dense] = field(default_factory=list)
    attention: Floats | None = None
    own_column: int = 0
    """Where the node's own term starts in its input row."""
    carries: bool = False
    """Whether that term follows the output too: a row brings its h0 through a run of teleports."""

    @property
    def parts(self) -> list[tuple[float, float]]:
        """For each `width` columns of the aggregate, the own term's weight and the reduction's."""
        own, join = self.aggregate.own_weight, self.aggregate.join
        if join == "teleport":
            return [(own, 1 - own)] + [(1, 0)] * self.carries
        if self.attention is not None:
            return [(own, 1)] * self.attention.shape[1]
        return [(own, 0), (0, 1)] if join == "concat" else [(own, 1)]

    @property
    def adds_on(self) -> bool:
        """Such a layer's input stays in fp32, or rounding would pile up from hop to hop."""
        return self.aggregate.join == "teleport" or any(dense.residual for dense in self.dense)

    @property
    def output_width(self) -> int:
        return len(self.dense[-1].bias) if self.dense else len(self.parts) * self.width


def check_table(table: Array, first: Layer) -> None:
    is_matrix = table.ndim == 2 and table.flags.c_contiguous
    if table.dtype not in (np.float32, np.float16) or not is_matrix:
        raise ValueError("a feature table must be a row-major matrix of fp32 or fp16")
    if not 0 < first.width <= table.shape[1]:
        raise ValueError(f"the table has {table.shape[1]} columns, not {first.width}")


def group_layers(steps: Sequence[Step], weights: Weights, width: int) -> list[Layer]:
    """Group steps into hops. Raises ValueError unless every shape fits the one before it."""
    if not steps or not isinstance(steps[0], Aggregate):
        raise ValueError("a plan must start with an aggregation")
    layers = [_layer(steps[0], weights, width)]
    for step in steps[1:]:
        layer = layers[-1]
        if isinstance(step, Aggregate):
            layers.append(_layer(step, weights, layer.output_width))
            if step.join == layer.aggregate.join == "teleport" and not layer.dense:
                layer.carries, layers[-1].own_column = True, layer.width
        elif isinstance(step, Linear):
            layer.dense.append(_dense(step, weights, layer.output_width))
        elif not layer.dense or layer.dense[-1].residual:
            raise ValueError(f"{step.op} must follow a linear step")
        elif not isinstance(step, Residual):
            layer.dense[-1].then.append(_row_step(step, weights, layer.output_width))
        elif len(layers) > 1 and layer.output_width == layer.width:
            layer.dense[-1].residual = True
        else:
            raise ValueError("a residual needs a hidden row of its own width")
    return layers


def _layer(step: Aggregate, weights: Weights, width: int) -> Layer:
    if step.reduce != "attention":
        return Layer(step, width)
    attention = weights[step.attention or ""]
    if step.join != "add" or attention.ndim != 3 or attention.shape[::2] != (2, width):
        raise ValueError(f"{step.attention} does not fit an input {width} wide")
    return Layer(step, width, attention=attention)


def _dense(step: Linear, weights: Weights, width: int) -> Dense:
    weight, bias = weights[step.weight], weights[step.bias]
    groups = step.groups or (bias.size,)
    shapes = (sum(groups), width / len(groups)), (sum(groups),)
    if (weight.shape, bias.shape) != shapes or not weight.size:
        raise ValueError(f"{step.weight} has shape {weight.shape}, but its input is {width} wide")
    return Dense(weight, bias, groups)


def _row_step(step: Activate | Normalise, weights: Weights, width: int) -> RowStep:
    if isinstance(step, Activate):
        return RowStep(step.function, step.parameter)
    tensors = (weights[name].reshape(width) if name else None for name in (step.weight, step.bias))
    return RowStep(step.kind, step.eps, *tensors)
