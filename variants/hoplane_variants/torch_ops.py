"""Faster forms of the two operations that take most of a training step on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hoplane_engine.arrays import Floats
from hoplane_engine.hash_order import mix
from hoplane_engine.jit import kernel

_LARGE_PRODUCT = 200_000_000  # multiplications; below it, oneDNN's set-up costs more than it saves


def linear(h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As a 1x1 convolution, which torch gives to oneDNN: its BLAS is half as fast on AMD."""
    if len(h) * weight.numel() < _LARGE_PRODUCT:
        return functional.linear(h, weight, bias)
    pixels = h.contiguous().view(1, len(h), 1, -1).permute(0, 3, 1, 2)
    product = functional.conv2d(pixels, weight[:, :, None, None], bias)
    return product.permute(0, 2, 3, 1).reshape(len(h), -1)


def relu_dropout(h: Tensor, dropout: float, seed: int) -> Tensor:
    """dropout(relu(h)) in one pass. Torch's own dropout takes longer than the product before it."""
    return _ReluDropout.apply(h.contiguous(), dropout, seed)  # type: ignore[no-any-return, no-untyped-call]


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, h: Tensor, dropout: float, seed: int) -> Tensor:
        out = torch.empty_like(h)
        _drop(h.detach().numpy().ravel(), dropout, seed, out.numpy().ravel())
        context.save_for_backward(out)
        context.gain = 1 / (1 - dropout)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (out,) = context.saved_tensors
        return torch.ops.aten.threshold_backward(gradient, out, 0).mul_(context.gain), None, None


@kernel
def _drop(values: Floats, dropout: float, seed: int, out: Floats) -> None:
    gain, cut = np.float32(1 / (1 - dropout)), np.uint64(dropout * 2.0**64)
    for i in range(len(values)):
        is_dropped = (mix(np.uint64(seed + i)) < cut) | (values[i] < 0)
        out[i] = np.float32(0) if is_dropped else values[i] * gain
