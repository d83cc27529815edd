"""Faster forms of the operations that take most of a training step on a CPU.

On a GPU, each is torch's own.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.backend import Block
from hoplane_engine.cpu.formats import FP32
from hoplane_engine.cpu.gather import dot_row
from hoplane_engine.cpu.memory import address_of
from hoplane_engine.hash_order import mix
from hoplane_engine.jit import kernel

_ROWS_AN_IMAGE = 128
_LARGE_PRODUCT = 200_000_000  # multiplications; below it, oneDNN's set-up costs more than it saves


def linear(h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As a 1x1 convolution, which torch gives to oneDNN: its BLAS is half as fast on AMD."""
    if not h.is_cpu or len(h) * weight.numel() < _LARGE_PRODUCT or len(h) < _ROWS_AN_IMAGE:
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


def dropout(h: Tensor, share: float, seed: int, after_relu: bool = False) -> Tensor:
    """In one pass, with the ReLU if asked. Torch's own takes longer than the product before it."""
    if not (share or after_relu):
        return h
    if not h.is_cpu:
        return functional.dropout(h.relu() if after_relu else h, share)
    return _Dropout.apply(h.contiguous(), share, seed, after_relu)  # type: ignore[no-any-return, no-untyped-call]


def dropped_rows(table: Floats, rows: Rows, share: float, seed: int) -> Floats:
    """dropout(table[rows])."""
    copied = table.take(rows, axis=0)
    _drop(copied.ravel(), share, seed, -np.inf)
    return copied


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, h: Tensor, share: float, seed: int, after_relu: bool) -> Tensor:
        out = np.array(h.detach().numpy())  # NumPy asks for huge pages
        _drop(out.ravel(), share, seed, 0.0 if after_relu else -np.inf)
        context.save_for_backward(result := torch.from_numpy(out))
        context.gain = 1 / (1 - share)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (out,) = context.saved_tensors
        passed = np.empty(out.shape, np.float32)
        _pass_back(
            out.detach().numpy().ravel(), context.gain, gradient.numpy().ravel(), passed.ravel()
        )
        return torch.from_numpy(passed), None, None, None


@kernel
def _drop(values: Floats, share: float, seed: int, floor: float) -> None:
    gain, cut = np.float32(1 / (1 - share)), np.uint64(share * 2.0**64)
    for i in range(len(values)):
        is_dropped = (mix(np.uint64(seed + i)) < cut) | (values[i] < np.float32(floor))
        values[i] = np.float32(0) if is_dropped else values[i] * gain


@kernel
def _pass_back(kept: Floats, gain: float, gradient: Floats, out: Floats) -> None:
    for i in range(len(kept)):
        out[i] = gradient[i] * np.float32(gain if kept[i] != 0 else 0)


def weighted_sum(h: Tensor, weights: Tensor, block: Block) -> Tensor:
    """Sum each output's sources: h is [inputs, heads, width], and `weights` is [edges, heads].

    Unlike torch's scatter, it copies no row for each edge.
    """
    if not h.is_cpu:
        lists = block.sources.astype(np.int64), block.offsets[:-1]
        sources, starts = (torch.from_numpy(array).to(h.device) for array in lists)
        heads = [
            functional.embedding_bag(
                sources,
                rows.contiguous(),
                starts,
                mode="sum",
                per_sample_weights=shares.contiguous(),
            )
            for rows, shares in zip(h.unbind(1), weights.unbind(1), strict=True)
        ]
        return torch.stack(heads, dim=1)
    return _WeightedSum.apply(h.contiguous(), weights.contiguous(), block)  # type: ignore[no-any-return, no-untyped-call]


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, h: Tensor, weights: Tensor, block: Block) -> Tensor:
        context.sources = block.sources
        context.targets = np.repeat(
            np.arange(len(block.own), dtype=np.int32), np.diff(block.offsets)
        )
        context.save_for_backward(h, weights)
        arrays = h.detach().numpy(), weights.detach().numpy()
        return torch.from_numpy(_send(*arrays, context.sources, context.targets, len(block.own)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        h, weights = (tensor.detach().numpy() for tensor in context.saved_tensors)
        sources, targets, back = context.sources, context.targets, gradient.contiguous().numpy()
        wants_h, wants_weights, _ = context.needs_input_grad
        return (
            torch.from_numpy(_send(back, weights, targets, sources, len(h))) if wants_h else None,
            torch.from_numpy(_dots(h, back, sources, targets)) if wants_weights else None,
            None,
        )


@kernel
def _send(h: Floats, weights: Floats, sources: Rows, targets: Rows, outputs: int) -> Floats:
    out = np.zeros((outputs, h.shape[1], h.shape[2]), np.float32)
    for edge in range(len(sources)):
        source, target = np.uint32(sources[edge]), np.uint32(targets[edge])
        for head in range(h.shape[1]):
            weight = weights[edge, head]
            for i in range(h.shape[2]):
                out[target, head, i] += weight * h[source, head, i]
    return out


@kernel
def _dots(h: Floats, gradient: Floats, sources: Rows, targets: Rows) -> Floats:
    _, heads, width = h.shape
    out = np.empty((len(sources), heads), np.float32)
    for edge in range(len(sources)):
        for head in range(heads):
            left = address_of(h) + 4 * width * (sources[edge] * heads + head)
            right = address_of(gradient) + 4 * width * (targets[edge] * heads + head)
            out[edge, head] = dot_row(left, FP32, right, width)
    return out
