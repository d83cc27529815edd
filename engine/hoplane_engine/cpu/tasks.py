"""A kernel's call as two addresses, so that compiled code can hand it to another thread."""

from typing import Any

import numba
from llvmlite import ir
from numba import int64, void
from numba.core import cgutils

from hoplane_engine.cpu.formats import I32, I64, Builder, Value, call
from hoplane_engine.jit import intrinsic

_TASK = ir.FunctionType(I64, [I64])


def _make_task(typing: Any, work: Any, arguments: Any) -> Any:
    """The addresses of code that calls work(*arguments), and of the arguments, on this stack."""
    signature = work.get_call_type(typing, tuple(arguments), {})
    compiled = work.dispatcher.overloads[signature.args]

    def generate(context: Any, builder: Builder, own: Any, values: Any) -> Value:
        context.add_linking_libs([compiled.library])
        packed = cgutils.alloca_once_value(builder, values[1])
        code = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
        code.linkage = "internal"
        inner = ir.IRBuilder(code.append_basic_block())
        unpacked = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(*code.args, packed.type)))
        status, _ = context.call_internal_no_propagate(inner, compiled.fndesc, signature, unpacked)
        inner.ret(inner.zext(status.is_error, I64))
        addresses = [builder.ptrtoint(pointer, I64) for pointer in (code, packed)]
        return context.make_tuple(builder, own.return_type, addresses)

    return numba.types.UniTuple(int64, 2)(work, arguments), generate


make_task = numba.extending.intrinsic(_make_task)


@intrinsic(int64(int64, int64))
def run_task(builder: Builder, code: Value, arguments: Value) -> Value:
    """Return whether it raised."""
    return builder.call(builder.inttoptr(code, _TASK.as_pointer()), [arguments])


@intrinsic(void())
def yield_core(builder: Builder) -> None:
    call(builder, "sched_yield", I32)
