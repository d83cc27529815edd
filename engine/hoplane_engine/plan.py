"""The one description of a model that every back end runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from hoplane_engine.arrays import Floats

Arithmetic: TypeAlias = Literal["fp32", "bf16"]
"""What a product's operands and the hidden rows are rounded to. Sums are always in fp32."""

Reduce: TypeAlias = Literal["mean", "sum", "max"]
Activation: TypeAlias = Literal["relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh"]
Normalisation: TypeAlias = Literal["affine", "layer", "l2"]
Join: TypeAlias = Literal["concat", "add"]
Weights: TypeAlias = Mapping[str, Floats]


def logits_agree(actual: Floats, expected: Floats, arithmetic: Arithmetic) -> bool:
    """Whether two runs of one plan differ by no more than the order of their sums explains."""
    # In bf16, a last-bit difference in a sum can round a hidden value the other way.
    relative = 1e-4 if arithmetic == "fp32" else 2e-2
    allowed = relative * np.abs(expected).max(axis=1, keepdims=True, initial=1.0)
    return bool((np.abs(actual - expected) <= allowed).all())


class Record(BaseModel):
    """An immutable part of a bundle's manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Aggregate(Record):
    """Join w * h[v] with the mean, sum or maximum of h[u] over v's first `fanout` sources u."""

    op: Literal["aggregate"] = "aggregate"
    reduce: Reduce
    join: Join
    own_weight: float = 1.0
    fanout: PositiveInt | None

    def output_width(self, width: int) -> int:
        return 2 * width if self.join == "concat" else width


class Linear(Record):
    """h @ weight.T + bias, with weight [out, in]. Both name tensors of the variant."""

    op: Literal["linear"] = "linear"
    weight: str
    bias: str


class Activate(Record):
    op: Literal["activate"] = "activate"
    function: Activation
    parameter: float = 0.0
    """Leaky ReLU's slope, or ELU's alpha."""


class Normalise(Record):
    """weight * n(h) + bias, where n leaves the row alone, standardises it, or gives it length 1."""

    op: Literal["normalise"] = "normalise"
    kind: Normalisation
    eps: float = 0.0
    weight: str | None = None
    bias: str | None = None


Step: TypeAlias = Annotated[Aggregate | Linear | Activate | Normalise, Field(discriminator="op")]


class Plan(Record):
    """Steps from features to logits. The first `embedding_steps` of them give the embedding."""

    steps: tuple[Step, ...]
    embedding_steps: NonNegativeInt


@dataclass(frozen=True)
class RowStep:
    name: Activation | Normalisation
    parameter: float
    weight: Floats | None = None
    bias: Floats | None = None


@dataclass(frozen=True)
class Dense:
    weight: Floats
    bias: Floats
    then: list[RowStep]


@dataclass(frozen=True)
class Layer:
    """One hop: an aggregation of rows `width` wide, then the products that need no neighbour."""

    aggregate: Aggregate
    width: int
    dense: list[Dense]

    @property
    def output_width(self) -> int:
        return len(self.dense[-1].bias) if self.dense else self.aggregate.output_width(self.width)


def group_layers(steps: Sequence[Step], weights: Weights, width: int) -> list[Layer]:
    """Group steps into hops. Raises ValueError unless every shape fits the one before it."""
    if not steps or not isinstance(steps[0], Aggregate):
        raise ValueError("a plan must start with an aggregation")
    layers = [Layer(steps[0], width, [])]
    for step in steps[1:]:
        layer = layers[-1]
        if isinstance(step, Aggregate):
            layers.append(Layer(step, layer.output_width, []))
        elif isinstance(step, Linear):
            layer.dense.append(_dense(step, weights, layer.output_width))
        elif layer.dense:
            layer.dense[-1].then.append(_row_step(step, weights, layer.output_width))
        else:
            raise ValueError(f"{step.op} must follow a linear step")
    return layers


def _dense(step: Linear, weights: Weights, width: int) -> Dense:
    weight, bias = weights[step.weight], weights[step.bias]
    if bias.ndim != 1 or weight.shape != (len(bias), width) or not weight.size:
        raise ValueError(f"{step.weight} has shape {weight.shape}, but its input is {width} wide")
    return Dense(weight, bias, [])


def _row_step(step: Activate | Normalise, weights: Weights, width: int) -> RowStep:
    if isinstance(step, Activate):
        return RowStep(step.function, step.parameter)
    tensors = (weights[name].reshape(width) if name else None for name in (step.weight, step.bias))
    return RowStep(step.kind, step.eps, *tensors)
