"""The one description of a model that every back end runs."""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from hoplane_engine.arrays import Floats

Arithmetic: TypeAlias = Literal["fp32", "bf16"]
"""What a product's operands and the hidden rows are rounded to. Sums are always in fp32."""

Reduce: TypeAlias = Literal["mean", "sum", "max", "gcn", "attention"]
Activation: TypeAlias = Literal["relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh"]
Normalisation: TypeAlias = Literal["affine", "layer", "l2"]
Join: TypeAlias = Literal["concat", "add", "teleport"]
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


class Sampling(NamedTuple):
    """A hop reads each node's first `fanout` sources; None is all of them."""

    fanout: int | None
    loops: bool = False
    """Whether each node is also its own source, once, and edges carry GCN's weights."""


class Aggregate(Record):
    """Join w * h[v] with a reduction r of h[u] over v's first `fanout` sources u.

    `gcn` and `attention` count v among its sources. `gcn` sums h[u] / sqrt(d[u] d[v]), with the
    whole graph's degrees, and scales a sample up to all the sources. `attention` gives a row for
    each head, weighted by the softmax of leaky_relu(a[0] . h[u] + a[1] . h[v]).

    `teleport` gives (1 - w) * r + w * h0[v], where h0 entered the first of a run of such steps.
    """

    op: Literal["aggregate"] = "aggregate"
    reduce: Reduce
    join: Join
    own_weight: float = 1.0
    fanout: NonNegativeInt | None
    attention: str | None = None
    """Names the tensor a: [2, heads, width]."""
    slope: float = 0.0

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.fanout, self.reduce in ("gcn", "attention"))


OWN_ROW = Aggregate(reduce="sum", join="add", fanout=0)
"""Starts a plan whose first product needs no neighbour."""


class Linear(Record):
    """h @ weight.T + bias, with weight [out, in]. Both name tensors of the variant."""

    op: Literal["linear"] = "linear"
    weight: str
    bias: str
    groups: tuple[NonNegativeInt, ...] = ()
    """With these, h is in equal parts, and the next groups[g] outputs read part g alone."""


class Residual(Record):
    """Add the row that the node had before the last aggregation."""

    op: Literal["residual"] = "residual"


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


Step: TypeAlias = Annotated[
    Aggregate | Linear | Activate | Normalise | Residual, Field(discriminator="op")
]


class Plan(Record):
    """Steps from features to logits. The first `embedding_steps` of them give the embedding."""

    steps: tuple[Step, ...]
    embedding_steps: NonNegativeInt
