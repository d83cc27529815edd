"""A card that computes on the CPU, and refuses what a real one would.

Its tensors claim torch's meta device. They do not mix with the host's, kernels read only them or
pinned memory, fresh memory holds garbage, and a captured graph replays without running Python.
It shows nothing about timing, or about the order of work on two streams.
"""

import threading
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from hoplane_engine.cuda.card import Card

DEVICE = torch.device("meta")
_aten = torch.ops.aten
_COPIES = (_aten._to_copy.default, _aten.copy_.default)


class _State(threading.local):
    recording = None


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise AssertionError(f"{function} was called outside `simulating`")


class SimulatedCard(Card):
    name, device = "A simulated card", DEVICE

    def __init__(self, triton=True):
        self._triton, self._registered, self._state = triton, set(), _State()
        self.free = self.largest_tensor = 1 << 30
        self.allocated = self.replays = 0
        self._interpreting = threading.Lock()  # the interpreter keeps its place in globals

    def runs_triton(self):
        return self._triton

    def launch(self, kernel, grid, *arguments, **constants):
        assert min(grid) > 0
        for tensor in arguments:
            if isinstance(tensor, torch.Tensor) and not isinstance(tensor, OnCard):
                assert tensor.data_ptr() in self._registered, "a kernel read pageable memory"
        call = partial(self.run_kernel, kernel, grid, _unwrapped(arguments), constants)
        call() if self._state.recording is None else self._state.recording.append(call)

    def run_kernel(self, kernel, grid, arguments, constants):
        with self._interpreting, _disable_current_modes(), np.errstate(all="ignore"):
            kernel[grid](*arguments, **constants)

    def new_stream(self):
        return None

    new_pool = trim = new_stream

    def on(self, stream):
        return nullcontext()

    def wait(self):
        assert self._state.recording is None, "a capture waited for the device"

    def pinned(self, shape, dtype):
        return torch.empty(shape, dtype=dtype)

    def registered(self, size):
        memory = torch.zeros(size, dtype=torch.uint8)
        self._registered.add(memory.data_ptr())
        return memory

    def capture(self, work, pool):
        self._state.recording = calls = []
        try:
            result = work()
        finally:
            self._state.recording = None

        def replay():
            self.replays += 1
            for call in calls:
                call()

        return replay, result

    def mark(self):
        return _Event()

    def free_bytes(self):
        return self.free

    def peak_bytes(self, work):
        before = self.allocated
        work()
        return self.allocated - before

    def dispatch(self, function, args, kwargs):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        reads_card = any(isinstance(tensor, OnCard) for tensor in tensors)
        target = kwargs.get("device") or (DEVICE if reads_card else None)
        if not reads_card and target != DEVICE:
            return function(*args, **kwargs)
        on_host = [t for t in tensors if not isinstance(t, OnCard) and t.dim()]
        assert function in _COPIES or not on_host, f"{function} mixes the host and the device"
        held, options = _unwrapped((args, kwargs))
        call = partial(
            function, *held, **options | ({"device": "cpu"} if "device" in kwargs else {})
        )
        if function is _aten._to_copy.default:
            call = partial(lambda copy: copy().clone(), call)
        if "empty" in function.__name__:
            call = partial(lambda make: _with_garbage(make()), call)
        result, recording = call(), self._state.recording
        if recording is not None:
            crosses = on_host or target != DEVICE or function is _aten._local_scalar_dense.default
            assert not crosses, f"a capture held {function}, which involves the host"
            if function._schema.is_mutable:
                recording.append(call)
            elif not function.is_view:
                recording.append(lambda: _refill(result, call()))
        if function._schema.is_mutable and result is not None and result is held[0]:
            return args[0]
        if target != DEVICE:
            return result
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not function.is_view:
                self.allocated += tensor.nbytes
                if tensor.nbytes > self.largest_tensor:
                    raise torch.OutOfMemoryError(f"tried to allocate {tensor.nbytes} bytes")
        return tree_map_only(torch.Tensor, OnCard, result)


class _Event:
    def __init__(self):
        self._time = time.perf_counter()

    def elapsed_time(self, later):
        return 1e3 * (later._time - self._time)


class _Mode(TorchDispatchMode):
    def __init__(self, card):
        super().__init__()
        self._card = card

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return self._card.dispatch(function, args, kwargs or {})


@contextmanager
def simulating(card):
    """In this thread, and in those that start meanwhile."""

    def run(thread, run=threading.Thread.run):
        with _Mode(card):
            run(thread)

    with (
        _Mode(card),
        patch("threading.Thread.run", run),
        patch("torch.optim.adam._device_dtype_check_for_fused"),  # it knows real devices alone
    ):
        yield card


def _unwrapped(tree):
    return tree_map_only(OnCard, lambda tensor: tensor.held, tree)


def _with_garbage(tensor):
    if tensor.dtype == torch.bool:
        return tensor.fill_(True)
    return tensor.fill_(
        torch.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max - 9
    )


def _refill(old, new):
    for target, source in zip(tree_leaves(old), tree_leaves(new), strict=True):
        target.copy_(source)
