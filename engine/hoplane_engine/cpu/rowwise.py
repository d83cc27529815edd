"""Activations and normalisations, on one fp32 row. ReLU alone is fused into the product."""

import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from hoplane_engine.arrays import Floats
from hoplane_engine.jit import helper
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
    for start in range(0, count * (2 + 2 * width), 2 + 2 * width):
        code, parameter = int(packed[start]), packed[start + 1]
        if code < _AFFINE:
            for i in range(width):
                row[i] = _activate(code, row[i], parameter)
            continue
        mean, squares, factor = 0.0, 0.0, 1.0
        for i in range(width if code == _LAYER else 0):
            mean += row[i] / width
        for i in range(width if code != _AFFINE else 0):
            squares += (row[i] - mean) ** 2
        if code == _LAYER:
            factor = 1 / math.sqrt(squares / width + parameter)
        elif code == _L2:
            factor = 1 / max(math.sqrt(squares), parameter)
        for i in range(width):
            gain, offset = packed[start + 2 + i], packed[start + 2 + width + i]
            row[i] = (row[i] - mean) * factor * gain + offset


@helper
def _activate(code: int, x: float, parameter: float) -> float:
    if code == _GELU:
        return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))
    if code == _TANH:
        return math.tanh(x)
    if code in (_SILU, _SIGMOID):
        return (x if code == _SILU else 1) / (1 + math.exp(-x))
    if x > 0:
        return x
    return parameter * (math.expm1(x) if code == _ELU else x)
