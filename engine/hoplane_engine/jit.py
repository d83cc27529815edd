"""How kernels are compiled and cached."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import xxhash

P = ParamSpec("P")
R = TypeVar("R")

# numba watches only the file that defines a kernel, not the files that it inlines.
_HERE = Path(__file__).parent
_SHARED = ("hash_order.py", "jit.py", "lists.py")
_INLINED = (*sorted(_HERE.glob("cpu/*.py")), *(_HERE / name for name in _SHARED))
_SOURCE_DIGEST = xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in _INLINED))


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use: serial, without the GIL and without bounds checks."""
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    # The last two are spelled out, or a helper that calls the kernel would pass its own on.
    dispatcher = numba.njit(nogil=True, error_model="numpy", forceinline=False, _nrt=True)(function)
    with suppress(RuntimeError):  # no folder is writable: compile in every process
        dispatcher.enable_caching()
    return cast(Callable[P, R], dispatcher)


def helper(function: Callable[P, R], fastmath: Iterable[str] = ()) -> Callable[P, R]:
    """Compile a function that only kernels call. It counts no references, so cannot allocate."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(
        error_model="numpy", forceinline=True, _nrt=False, fastmath=set(fastmath), **wrappers
    )
    return cast(Callable[P, R], compiled(function))


def summing_helper(function: Callable[P, R]) -> Callable[P, R]:
    """A helper whose sums may be split among a vector's lanes."""
    return helper(function, {"reassoc"})


def intrinsic(signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(builder, *arguments)`, which writes LLVM IR, callable from kernels."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return emit(builder, *arguments)

        def resolve(*argument_types: Any) -> Any:
            return signature, generate

        resolve.__name__ = emit.__name__
        resolve.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        return cast(Callable[..., Any], numba.extending.intrinsic(resolve))

    return define
