"""Machine instructions that Numba has no function for. Only kernels can call these.

They take an index in the array's own elements, and check no bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function

from tokenmill.engines.kernels import instruction

BLOCK = 64
"""Bytes that are compared or copied at once."""
_BLOCK = ir.VectorType(ir.IntType(8), BLOCK)
LANES = 64
"""Numbers that `lowest_lane` compares."""


def _address(context: Any, builder: Any, kind: Any, place: Any, pointee: Any) -> Any:
    array, index = place
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _block(context: Any, builder: Any, kind: Any, place: Any) -> Any:
    return builder.load(_address(context, builder, kind, place, _BLOCK), align=1)


def _repeated(builder: Any, value: Any, lanes: Any) -> Any:
    first = builder.insert_element(lanes(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes.count)(None))


@instruction
def load64(_: Any, array: Any, index: Any) -> Any:
    """Return the eight bytes from `array[index]` on, which need not be aligned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments, ir.IntType(64)), align=1)

    return types.uint64(array, types.int64), generate


@instruction
def publish(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a uint32 so that a thread that reads it also sees all that was written before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments[:2], ir.IntType(32))
        builder.store_atomic(arguments[2], address, "release", 4)

    return types.void(array, types.int64, types.uint32), generate


@instruction
def published(_: Any, array: Any, index: Any) -> Any:
    """Return a uint32 that another thread may write with `publish`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments, ir.IntType(32))
        return builder.zext(builder.load_atomic(address, "acquire", 4), ir.IntType(64))

    return types.int64(array, types.int64), generate


@instruction
def copy_block(_: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """Copy a block from `source[start]` to `target[at]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = _block(context, builder, source, arguments[:2])
        builder.store(block, _address(context, builder, target, arguments[2:], _BLOCK), align=1)

    return types.void(source, types.int64, target, types.int64), generate


@instruction
def differing_bytes(_: Any, one: Any, start: Any, other: Any, at: Any) -> Any:
    """Return a bit for each byte in which the blocks at `one[start]` and `other[at]` differ."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = _block(context, builder, one, arguments[:2])
        right = _block(context, builder, other, arguments[2:])
        return builder.bitcast(builder.icmp_unsigned("!=", left, right), ir.IntType(BLOCK))

    return types.int64(one, types.int64, other, types.int64), generate


@instruction
def bytes_between(_: Any, array: Any, start: Any, low: Any, high: Any) -> Any:
    """Return a bit for each byte of the block at `array[start]` that is from `low` to `high`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = _block(context, builder, array, arguments[:2])
        lows, highs = (_repeated(builder, byte, _BLOCK) for byte in arguments[2:])
        inside = builder.icmp_unsigned("<=", builder.sub(block, lows), builder.sub(highs, lows))
        return builder.bitcast(inside, ir.IntType(BLOCK))

    return types.int64(array, types.int64, types.uint8, types.uint8), generate


@instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments, ir.IntType(8))
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])

    return types.void(array, types.int64), generate


def _lowest(builder: Any, numbers: Any) -> Any:
    lanes = numbers.type
    name = f"llvm.vector.reduce.umin.v{lanes.count}i{lanes.element.width}"
    kind = ir.FunctionType(lanes.element, [lanes])
    return builder.call(get_or_insert_function(builder.module, kind, name), [numbers])


@instruction
def lowest_lane(_: Any, array: Any, start: Any) -> Any:
    """Return the lowest of the `LANES` numbers from `array[start]` on, in an array of uint32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(32), LANES)
        address = _address(context, builder, array, arguments, lanes)
        return _lowest(builder, builder.load(address, align=4))

    return types.uint32(array, types.int64), generate


@instruction
def lowest_xor(_: Any, array: Any, start: Any, value: Any) -> Any:
    """Return the lowest `word ^ value` in the block at `array[start]`, in an array of uint64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(64), BLOCK // 8)
        words = builder.load(_address(context, builder, array, arguments[:2], lanes), align=8)
        return _lowest(builder, builder.xor(words, _repeated(builder, arguments[2], lanes)))

    return types.uint64(array, types.int64, types.uint64), generate


@instruction
def lowest_bit(_: Any, number: Any) -> Any:
    """Return the position of the lowest bit that is set. There must be one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@instruction
def highest_bit(_: Any, number: Any) -> Any:
    """Return the position of the highest bit that is set. There must be one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(ir.IntType(64)(63), builder.ctlz(arguments[0], ir.IntType(1)(1)))

    return types.int64(types.int64), generate
