"""Every call into the CUDA runtime. The rest of the back end only makes tensors and launches."""

import gc
import logging
import mmap
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from hoplane_engine.arrays import Array
from hoplane_engine.errors import DeviceError
from hoplane_engine.mapping import prefer_huge_pages

T = TypeVar("T")

_PORTABLE_AND_MAPPED = 1 | 2
_OLDEST_FOR_TRITON = (8, 0)
_capturing = threading.Lock()  # torch allows one capture at a time
# torch deals out 32 streams in turn, and another thread's work on one would spoil a capture.
_stream_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
_WRITTEN_AT_ONCE = 16 << 20
_cuda: Any = torch.cuda  # its streams, events and graphs have no types


class Card:
    def __init__(self, index: int) -> None:
        self.device = torch.device("cuda", index)
        try:
            self.name: str = _cuda.get_device_name(index)
            self._exercise()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise DeviceError(
                f"torch cannot use cuda:{index}: {cause}. Pass --device cpu"
            ) from None

    def runs_triton(self) -> bool:
        """Triton builds its launcher on first use, with a C compiler and Python's headers."""
        if _cuda.get_device_capability(self.device) < _OLDEST_FOR_TRITON:
            return False
        try:
            from hoplane_engine.cuda.kernels import claim

            nodes, holders = torch.zeros((2, 4), dtype=torch.int32, device=self.device)
            self.launch(claim, (1,), nodes, holders, 1, tile=32)
        except Exception as error:  # each missing part raises another kind
            logging.getLogger("hoplane").warning("Triton cannot run, so torch will: %s", error)
            return False
        return True

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        with _cuda.device(self.device):
            kernel[grid](*arguments, **constants)

    def new_stream(self) -> Any:
        return _cuda.Stream(self.device)

    @contextmanager
    def on(self, stream: Any) -> Iterator[None]:
        with _stream_locks[stream.cuda_stream], _cuda.device(self.device), _cuda.stream(stream):
            yield

    def wait(self) -> None:
        _cuda.current_stream(self.device).synchronize()

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """From torch's pool, which keeps it until the copies that use it have finished."""
        with _cuda.device(self.device):
            return torch.empty(shape, dtype=dtype, pin_memory=True)

    def registered(self, size: int) -> Tensor:
        """Zeroed bytes that kernels can read. The pool would round the size up to a power of 2."""
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        prefer_huge_pages(memory)
        array, runtime = np.frombuffer(memory, np.uint8), _cuda.cudart()
        with _cuda.device(self.device):
            code = int(runtime.cudaHostRegister(array.ctypes.data, size, _PORTABLE_AND_MAPPED))
        if code:
            with suppress(RuntimeError):  # the error stays pending, for the next kernel to raise
                self._exercise()
            raise DeviceError(
                f"cannot pin {size / 2**20:,.0f} MB of host memory for {self.name} (CUDA error "
                f"{code}); free some memory, or pass --device cpu"
            )
        weakref.finalize(array, _unregister, array.ctypes.data, memory).atexit = False
        return torch.from_numpy(array)

    def new_pool(self) -> Any:
        return _cuda.graph_pool_handle()

    def capture(self, work: Callable[[], T], pool: Any) -> tuple[Callable[[], None], T]:
        """Record `work` on the current stream. Return what replays it, and what it will fill."""
        graph = _cuda.CUDAGraph()
        with _capturing, _without_collection():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
        return graph.replay, result

    def mark(self) -> Any:
        """An event on the current stream. `elapsed_time` gives the milliseconds to a later one."""
        event = _cuda.Event(enable_timing=True)
        event.record(_cuda.current_stream(self.device))
        return event

    def free_bytes(self) -> int:
        return int(_cuda.mem_get_info(self.device)[0])

    def peak_bytes(self, work: Callable[[], object]) -> int:
        _cuda.reset_peak_memory_stats(self.device)
        before = _cuda.memory_allocated(self.device)
        work()
        return int(_cuda.max_memory_allocated(self.device) - before)

    def trim(self) -> None:
        with _capturing:
            _cuda.empty_cache()

    def upload(self, array: Array) -> Tensor:
        """Asynchronously, on the current stream."""
        staged = self.pinned(array.shape, getattr(torch, array.dtype.name))
        staged.numpy()[...] = array
        return staged.to(self.device, non_blocking=True)

    def put_rows(
        self, tensor: Tensor, rows: Array, values: Array, origins: Array | None = None
    ) -> None:
        """tensor[rows] = values, or values[origins], in pieces that need little memory."""
        step = max(_WRITTEN_AT_ONCE // (values[:1].nbytes + 8), 1)
        for piece in (slice(start, start + step) for start in range(0, len(rows), step)):
            chosen = values[piece if origins is None else origins[piece]]
            tensor.index_copy_(0, self.upload(rows[piece].astype(np.int64)), self.upload(chosen))
            self.wait()

    def download(self, *tensors: Tensor) -> list[Array]:
        """Waits for the current stream."""
        copies = [self.pinned(t.shape, t.dtype).copy_(t, non_blocking=True) for t in tensors]
        self.wait()
        return [copy.numpy().copy() for copy in copies]

    def _exercise(self) -> None:
        torch.ones(1, device=self.device).add_(1).item()


def _unregister(address: int, _still_mapped: mmap.mmap) -> None:
    _cuda.cudart().cudaHostUnregister(address)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing an old graph or table in the middle of a capture would spoil it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
