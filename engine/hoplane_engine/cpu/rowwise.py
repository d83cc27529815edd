"""Activations and normalisations, on one fp32 row. ReLU alone is fused into the product."""

import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from hoplane_engine.arrays import Floats
from hoplane_engine.cpu.exponentials import ONE, exp, expm1, normal_cdf, tanh
from hoplane_engine.jit import helper, summing_helper
from hoplane_engine.layers import RowStep
from hoplane_engine.plan import Activation, Normalisation

_NAMES = (*get_args(Activation), *get_args(Normalisation))
_RELU, _LEAKY_RELU, _ELU, _GELU, _SILU, _SIGMOID, _TANH, _AFFINE, _LAYER, _L2 = range(len(_NAMES))


def pack_row_steps(steps: Sequence[RowStep], width: int) -> Floats:
    """Each step becomes its number, its parameter, `width` gains and `width` offsets."""
    packed = np.zeros((len(steps), 2 + 2 * width), np.float32)
    for record, step in zip(packed, steps, strict=True):
        record[:2] = _NAMES.index(step.name), step.parameter
        record[2 : 2 + width] = 1 if step.weight is None else step.weight
        record[2 + width :] = 0 if step.bias is None else step.bias
    return packed.ravel()


@helper
def run_row_steps(row: Floats, packed: Floats, count: int) -> None:
    width = len(row)
    for step in range(count):
        record = packed[step * (2 + 2 * width) :]
        code, parameter = int(record[0]), record[1]
        if code < _AFFINE:
            _activate(row, code, parameter)
        else:
            _normalise(row, code, parameter, record[2:], record[2 + width :])


@helper
def _activate(row: Floats, code: int, parameter: np.float32) -> None:
    if code == _GELU:
        for i in range(len(row)):
            row[i] *= normal_cdf(row[i])
    elif code == _TANH:
        for i in range(len(row)):
            row[i] = tanh(row[i])
    elif code in (_SILU, _SIGMOID):
        for i in range(len(row)):
            row[i] = (row[i] if code == _SILU else ONE) / (ONE + exp(-row[i]))
    elif code == _ELU:
        for i in range(len(row)):
            row[i] = row[i] if row[i] > 0 else parameter * expm1(row[i])
    else:
        for i in range(len(row)):
            row[i] *= ONE if row[i] > 0 else parameter


@helper
def _normalise(row: Floats, code: int, eps: np.float32, gains: Floats, offsets: Floats) -> None:
    mean, factor = 0.0, 1.0
    if code == _LAYER:
        mean = _moments(row, mean)[0] / len(row)
        factor = 1 / math.sqrt(_moments(row, mean)[1] / len(row) + eps)
    elif code == _L2:
        factor = 1 / max(math.sqrt(_moments(row, mean)[1]), float(eps))
    for i in range(len(row)):
        row[i] = (row[i] - mean) * factor * gains[i] + offsets[i]


@summing_helper
def _moments(row: Floats, centre: float) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(len(row)):
        total += row[i] - centre
        squares += (row[i] - centre) ** 2
    return total, squares
