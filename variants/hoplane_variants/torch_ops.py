"""Faster forms of the two operations that take most of a training step on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from hoplane_engine.arrays import Floats
from hoplane_engine.hash_order import mix
from hoplane_engine.jit import kernel

_ROWS_AN_IMAGE = 128
_LARGE_PRODUCT = 200_000_000  # multiplications; below it, oneDNN's set-up costs more than it saves


def linear(h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As a 1x1 convolution, which torch gives to oneDNN: its BLAS is half as fast on AMD."""
    if len(h) * weight.numel() < _LARGE_PRODUCT or len(h) < _ROWS_AN_IMAGE:
        return functional.linear(h, weight, bias)
    return _Linear.apply(h.contiguous(), weight, bias)  # type: ignore[no-any-return, no-untyped-call]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(h, weight)
        return _convolve(h, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        (h, weight), gradient = context.saved_tensors, gradient.contiguous()
        wants_h, _, wants_bias = context.needs_input_grad
        # oneDNN shares this sum among threads by image, so one tall image would use one thread.
        whole = len(h) - len(h) % _ROWS_AN_IMAGE
        inputs, outputs = (_images(rows[:whole], _ROWS_AN_IMAGE) for rows in (h, gradient))
        of_weight = conv2d_weight(inputs, (*weight.shape, 1, 1), outputs)  # type: ignore[no-untyped-call]
        return (
            _convolve(gradient, weight.T, None) if wants_h else None,
            of_weight.reshape(weight.shape).addmm_(gradient[whole:].T, h[whole:]),
            gradient.sum(dim=0) if wants_bias else None,
        )


def _images(rows: Tensor, height: int) -> Tensor:
    """The same memory as channels-last images, one pixel wide."""
    return rows.view(-1, height, 1, rows.shape[1]).permute(0, 3, 1, 2)


def _convolve(h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = functional.conv2d(_images(h, len(h)), weight[:, :, None, None], bias)
    return product.permute(0, 2, 3, 1).reshape(len(h), -1)


def relu_dropout(h: Tensor, dropout: float, seed: int) -> Tensor:
    """dropout(relu(h)) in one pass. Torch's own dropout takes longer than the product before it."""
    return _ReluDropout.apply(h.contiguous(), dropout, seed)  # type: ignore[no-any-return, no-untyped-call]


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, h: Tensor, dropout: float, seed: int) -> Tensor:
        out = torch.from_numpy(np.empty(h.shape, np.float32))  # NumPy asks for huge pages
        _drop(h.detach().numpy().ravel(), dropout, seed, out.numpy().ravel())
        context.save_for_backward(out)
        context.gain = 1 / (1 - dropout)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (out,) = context.saved_tensors
        passed = np.empty(out.shape, np.float32)
        _pass_back(
            out.detach().numpy().ravel(), context.gain, gradient.numpy().ravel(), passed.ravel()
        )
        return torch.from_numpy(passed), None, None


@kernel
def _drop(values: Floats, dropout: float, seed: int, out: Floats) -> None:
    gain, cut = np.float32(1 / (1 - dropout)), np.uint64(dropout * 2.0**64)
    for i in range(len(values)):
        is_dropped = (mix(np.uint64(seed + i)) < cut) | (values[i] < 0)
        out[i] = np.float32(0) if is_dropped else values[i] * gain


@kernel
def _pass_back(kept: Floats, gain: float, gradient: Floats, out: Floats) -> None:
    for i in range(len(kept)):
        out[i] = gradient[i] * np.float32(gain if kept[i] > 0 else 0)
