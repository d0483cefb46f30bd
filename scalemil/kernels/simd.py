"""A float32 vector type for numba kernels.

The compiler vectorises long loops well, but it will not keep a tile of sums in registers, and BLAS is
slow on products as thin as instances × components. These few operations let a kernel do so. LLVM lowers
them to whatever the processor has. Indices are flat and unchecked: callers pad with `padded`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from scalemil.kernels.jit import kernel

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
_WIDEST = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


@kernel
def padded(length: int) -> int:
    """The least whole number of vectors that holds `length` values, on any processor."""
    return -(-length // _WIDEST) * _WIDEST


@kernel
def aligned_zeros(length: int) -> np.ndarray:
    """float32 zeros that start on a cache line, with room for a vector that overhangs the end."""
    buffer = np.zeros(length + 2 * _WIDEST, np.float32)
    return buffer[-np.int64(buffer.ctypes.data // 4) % _WIDEST :]


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [args[1]], inbounds=True)


def broadcast(builder: Any, value: Any) -> Any:
    """For an intrinsic: a value of any type in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def _holds_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `index`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), _FLOATS.as_pointer())
        return builder.load(address, align=4)

    return (VECTOR(array, types.intp), build) if _holds_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector at `index`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), _FLOATS.as_pointer())
        builder.store(args[2], address, align=4)

    return (types.void(array, types.intp, VECTOR), build) if _holds_floats(array) else None


@intrinsic
def spread(_: Any, array: Any, index: Any) -> Any:
    """The value at `index` in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, builder.load(_address(context, builder, signature, args)))

    return (VECTOR(array, types.intp), build) if _holds_floats(array) else None


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A number in every lane."""
    return VECTOR(types.float32), lambda context, builder, signature, args: broadcast(builder, args[0])


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller value of each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return VECTOR(VECTOR, VECTOR), build


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger value of each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return VECTOR(VECTOR, VECTOR), build


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in args])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, args, fastmath=("nnan", "reassoc"))


@intrinsic
def root(_: Any, vector: Any) -> Any:
    """The square root of each lane."""
    return VECTOR(VECTOR), lambda context, builder, signature, args: _call(builder, "sqrt", _FLOATS, args[0])


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fmin", ir.FloatType(), args[0])

    return types.float32(VECTOR), build


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), args[0])

    return types.float32(VECTOR), build


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """2 to the power of each lane, for lanes up to 0. Below -40 it is 0, so that no denormal arises."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(_INT32, LANES)
        whole = _call(builder, "rint", _FLOATS, args[0])
        fraction, power = builder.fsub(args[0], whole, flags=("contract",)), _FLOATS([0.0] * LANES)
        for degree in range(7, -1, -1):
            taylor = _FLOATS([math.log(2) ** degree / math.factorial(degree)] * LANES)
            power = _call(builder, "fmuladd", _FLOATS, power, fraction, taylor)
        exponent = builder.shl(builder.fptosi(whole, integers), integers([23] * LANES))
        scaled = builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), _FLOATS)
        large = builder.fcmp_ordered(">", args[0], _FLOATS([-40.0] * LANES))
        return builder.select(large, scaled, _FLOATS([0.0] * LANES))

    return VECTOR(VECTOR), build


@intrinsic
def lanes_at_most(_: Any, vector: Any, limit: Any) -> Any:
    """A bit for each lane that is at most `limit`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered("<=", args[0], broadcast(builder, args[1]))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(VECTOR, types.float32), build


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), build


@intrinsic
def half_to_float(_: Any, bits: Any) -> Any:
    """The float16 with these bits, which numba cannot hold in an array of its own type."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(builder.bitcast(args[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), build


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))

        return VECTOR(VECTOR, VECTOR), build

    @overload(symbol)
    def choose(a, b):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda a, b: apply(a, b)) if a == b == VECTOR else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
