"""Calls between kernels, atomics, and the few things that the driver asks of the system."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ....runtime.native import is_arm
from .memory import peek, poke
from .vectors import INDEX, POINTER, WORD, call, intrinsic, pointer, word

_WHOLE_SYSTEM = 15


def _typed(builder: Any, address: Any, pointee: Any) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


def _stack_words(builder: Any, count: int) -> Any:
    return builder.ptrtoint(cgutils.alloca_once(builder, WORD, count), WORD)


@intrinsic()
def invoke(builder: Any, address: Any, *arguments: Any) -> None:
    """Calls another kernel. Numba's convention puts places for a result and an error first."""
    type = ir.FunctionType(INDEX, [POINTER, POINTER, *[WORD] * len(arguments)])
    ignored = pointer(builder, _stack_words(builder, 1))
    builder.call(_typed(builder, address, type), [ignored, POINTER(None), *map(word, arguments)])


@intrinsic(types.int64)
def acquire(builder: Any, address: Any) -> Any:
    return builder.load_atomic(_typed(builder, address, WORD), "acquire", 8)


@intrinsic()
def release(builder: Any, address: Any, value: Any) -> None:
    builder.store_atomic(word(value), _typed(builder, address, WORD), "release", 8)


@intrinsic(types.int64)
def fetch_add(builder: Any, address: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", _typed(builder, address, WORD), word(amount), "acq_rel")


@intrinsic(types.int64)
def wait(builder: Any, spins: Any, most_spins: int) -> Any:
    """One turn of a wait loop, which yields the core after `most_spins`. Returns `spins + 1`."""
    with builder.if_else(builder.icmp_signed("<", word(spins), WORD(most_spins))) as (spin, rest):
        with spin:
            if builder.module.triple.startswith("x86"):
                call(builder, "llvm.x86.sse2.pause", ir.VoidType())
            elif is_arm(builder.module.triple):
                # Its `yield` takes no time on most cores, whereas this barrier does.
                call(builder, "llvm.aarch64.isb", ir.VoidType(), INDEX(_WHOLE_SYSTEM))
        with rest:
            call(builder, "sched_yield", INDEX)
    return builder.add(word(spins), WORD(1))


@intrinsic(types.int64)
def await_byte(builder: Any, descriptor: Any) -> Any:
    """Sleeps until it has read a byte. Returns the byte, or -1 if a signal came first."""
    buffer = pointer(builder, _stack_words(builder, 1))
    count = call(builder, "read", WORD, builder.trunc(descriptor, INDEX), buffer, WORD(1))
    byte = builder.zext(builder.load(buffer, typ=ir.IntType(8)), WORD)
    return builder.select(builder.icmp_signed("==", count, WORD(1)), byte, WORD(-1))


@intrinsic()
def send(builder: Any, descriptor: Any, *words: Any) -> None:
    """Writes words, with one system call, to a pipe that has room for them."""
    message = _stack_words(builder, len(words))
    for n, value in enumerate(words):
        poke(builder, pointer(builder, message, 8 * n), value)
    arguments = builder.trunc(descriptor, INDEX), pointer(builder, message), WORD(8 * len(words))
    call(builder, "write", WORD, *arguments)


@intrinsic(types.int64)
def clock(builder: Any, which: int) -> Any:
    """The time of one of the system's clocks, in nanoseconds."""
    time = _stack_words(builder, 2)
    call(builder, "clock_gettime", INDEX, INDEX(which), pointer(builder, time))
    seconds, nanoseconds = peek(builder, time), peek(builder, pointer(builder, time, 8))
    return builder.add(builder.mul(seconds, WORD(10**9)), nanoseconds)
