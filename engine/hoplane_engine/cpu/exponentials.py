"""Functions of one fp32 number that LLVM can vectorise, as it cannot the C library's."""

import math

import numpy as np
from numpy import float32

from hoplane_engine.jit import helper

ONE = float32(1)

_LARGEST = float32(87)  # its exponential and that of its negative are normal numbers
_LOG2_E = float32(math.log2(math.e))
_LN2_HEAD = float32(355 / 512)  # short, so that its multiples are exact
_LN2_TAIL = float32(math.log(2) - 355 / 512)
_TAYLOR = tuple(float32(1 / math.factorial(power)) for power in range(7, 0, -1))
_NO_TAIL = float32(9)  # further out, the normal tail would end in denormals, which are slow
# Abramowitz and Stegun, 26.2.17: the normal tail, to 7.5e-8.
_TAIL_SCALE = float32(0.2316419)
_TAIL = tuple(
    float32(term / math.sqrt(2 * math.pi))
    for term in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
)


@helper
def _series(terms: tuple[float32, ...], x: float32) -> float32:
    """The highest power comes first, and x itself last."""
    total = float32(0)
    for term in terms:
        total = (total + term) * x
    return total


@helper
def _split_exp(x: float32) -> tuple[float32, float32]:
    """A power of two p, and a small r, such that exp(x) = p + p * r. NaN stays NaN."""
    x = _LARGEST if x > _LARGEST else (-_LARGEST if x < -_LARGEST else x)
    twos = np.rint(x * _LOG2_E)
    # The sum's lowest bits are those of the power's exponent.
    bits = np.int32(float32(twos + float32(2**23 + 127)).view(np.int32) << 23)
    return bits.view(float32), _series(_TAYLOR, x - twos * _LN2_HEAD - twos * _LN2_TAIL)


@helper
def exp(x: float32) -> float32:
    power, rest = _split_exp(x)
    return power + power * rest


@helper
def expm1(x: float32) -> float32:
    power, rest = _split_exp(x)
    return power - ONE + power * rest


@helper
def tanh(x: float32) -> float32:
    grown = expm1(x + x)
    return grown / (grown + float32(2))


@helper
def normal_cdf(x: float32) -> float32:
    size = min(abs(x), _NO_TAIL)
    tail = exp(float32(-0.5) * size * size) * _series(_TAIL, ONE / (ONE + _TAIL_SCALE * size))
    tail = tail if size < _NO_TAIL else float32(0)
    return ONE - tail if x > 0 else tail
