"""What one running batch has of its own, so that its transfers overlap another's compute."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.backend import Block
from hoplane_engine.cpu.copying import copy_rows
from hoplane_engine.cuda.card import Card
from hoplane_engine.cuda.program import Program


class Lane:
    def __init__(self, card: Card) -> None:
        self.card, self.stream = card, card.new_stream()
        self.pulled = torch.zeros(1, dtype=torch.int64, device=card.device)
        """The bytes that kernels have read from the host."""
        self.transfers: list[tuple[Any, Any]] | None = None
        """While it is a list, each transfer's first and last event go into it."""
        self._pushed = self._reported = 0
        self._last_block: tuple[Block, Block] | None = None
        card.wait()

    def take_shipped(self) -> int:
        before, self._reported = self._reported, self._pushed + int(self.pulled.item())
        return self._reported - before

    @contextmanager
    def transferring(self) -> Iterator[None]:
        if self.transfers is None:
            yield
            return
        start = self.card.mark()
        yield
        self.transfers.append((start, self.card.mark()))

    def push(self, layer: Program, table: Array, rows: Rows) -> torch.Tensor:
        """The CPU gathers the layer's columns into pinned memory; the copy is asynchronous."""
        with self.transferring():
            staging = self.card.pinned((len(rows), layer.row_bytes), torch.uint8)
            used = layer.input_width * layer.dtype.itemsize
            copy_rows(table, rows, used, staging.numpy())
            self._pushed += staging.nbytes
            return staging.to(self.card.device, non_blocking=True).view(layer.dtype)

    def send(self, block: Block) -> Block:
        """The hops of a deep model read prefixes of one block, which is sent once."""
        if self._last_block and _starts_with(self._last_block[0], block):
            sent, edges = self._last_block[1], len(block.sources)
            weights = None if sent.weights is None else sent.weights[:edges]
            own, offsets = sent.own[: len(block.own)], sent.offsets[: len(block.offsets)]
            return Block(own, offsets, sent.sources[:edges], weights)
        sent = Block(*(None if part is None else self.card.upload(part) for part in block))
        self._last_block = block, sent
        return sent

    def forget_block(self) -> None:
        self._last_block = None


def _starts_with(whole: Block, part: Block) -> bool:
    return all(
        a is b or (a is not None and b is not None and _is_prefix(a, b))
        for a, b in zip(whole, part, strict=True)
    )


def _is_prefix(whole: Array, part: Array) -> bool:
    return bool(whole.ctypes.data == part.ctypes.data) and len(part) <= len(whole)
