"""A layer's weights, resident on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hoplane_engine.arrays import Array
from hoplane_engine.cuda.card import Card
from hoplane_engine.layers import Dense, Layer, RowStep
from hoplane_engine.plan import Sampling

VECTOR_BYTES = 16
"""Rows are shipped in whole vectors, which is how a GPU reads host memory fastest."""

_RowFunction: TypeAlias = Callable[[Tensor], Tensor]


class Product(NamedTuple):
    """out[:, outputs] = rows[:, inputs] @ weight + bias."""

    weight: Tensor
    bias: Tensor
    inputs: slice
    outputs: slice
    rounds: bool
    """Whether the rows are rounded to bf16 first."""
    is_bf16: bool
    """Whether the weights were too."""
    relu: bool = False


class Stage(NamedTuple):
    products: list[Product]
    width: int
    then: list[_RowFunction]
    residual: bool


@dataclass(frozen=True, slots=True)
class Program:
    layer: Layer
    sampling: Sampling
    dtype: torch.dtype
    """Of its input rows. Hidden rows are always fp32, and with `rounds` are read as bf16."""
    rounds: bool
    gains: Tensor
    scores: Product | None
    """Attention's two terms for each row and head."""
    stages: list[Stage]
    resident_bytes: int

    @property
    def input_width(self) -> int:
        return self.layer.own_column + self.layer.width

    @property
    def row_bytes(self) -> int:
        """What is shipped of each input row."""
        return in_vectors(self.input_width * self.dtype.itemsize)


def in_vectors(size: int) -> int:
    return size + -size % VECTOR_BYTES


def to_bf16(rows: Tensor) -> Tensor:
    return rows.bfloat16().float()


def assemble(card: Card, layer: Layer, dtype: torch.dtype, rounds: bool, is_bf16: bool) -> Program:
    resident: list[Tensor] = []

    def put(array: Array) -> Tensor:
        resident.append(card.upload(array.astype(np.float32)))
        return resident[-1]

    scores = None
    if layer.attention is not None:
        vectors = layer.attention.reshape(-1, layer.width).T
        bias = np.zeros(vectors.shape[1])
        scores = Product(put(vectors), put(bias), slice(layer.width), slice(None), rounds, False)
    gains, stages = put(np.array(layer.parts)), [_stage(d, is_bf16, put) for d in layer.dense]
    size = sum(tensor.nbytes for tensor in resident)
    return Program(layer, layer.aggregate.sampling, dtype, rounds, gains, scores, stages, size)


def _stage(dense: Dense, is_bf16: bool, put: Callable[[Array], Tensor]) -> Stage:
    weight = to_bf16(torch.tensor(dense.weight)).numpy() if is_bf16 else dense.weight
    relu, depth, products = [step.name for step in dense.then] == ["relu"], weight.shape[1], []
    for group, (size, stop) in enumerate(zip(dense.groups, accumulate(dense.groups), strict=True)):
        inputs, outputs = slice(group * depth, (group + 1) * depth), slice(stop - size, stop)
        if size:
            tensors = put(weight[outputs].T), put(dense.bias[outputs])
            products.append(Product(*tensors, inputs, outputs, is_bf16, is_bf16, relu))
    then = [] if relu else [function for s in dense.then for function in _row_functions(s, put)]
    return Stage(products, len(dense.bias), then, dense.residual)


def _row_functions(step: RowStep, put: Callable[[Array], Tensor]) -> list[_RowFunction]:
    with_parameter: dict[str, _RowFunction] = {
        "leaky_relu": partial(functional.leaky_relu, negative_slope=step.parameter),
        "elu": partial(functional.elu, alpha=step.parameter),
        "layer": lambda rows: functional.layer_norm(rows, rows.shape[1:], eps=step.parameter),
        "l2": partial(functional.normalize, eps=step.parameter),
    }
    functions: list[_RowFunction] = []
    if step.name != "affine":
        functions.append(with_parameter.get(step.name) or getattr(functional, step.name))
    for operation, operand in ((torch.mul, step.weight), (torch.add, step.bias)):
        if operand is not None:
            functions.append(partial(operation, other=put(operand)))
    return functions
