"""A Numba type for a SIMD vector of `LANE_COUNT` float32 values, so that vectorized kernels read like scalar code.

It is an LLVM vector, which LLVM maps onto the processor's registers. Every lane executes the same instructions, so a
run's result does not depend on its lane or on the other lanes. Operators broadcast scalar operands. Arrays have the
lanes on their last axis, which `load` and `store` access as one vector, without bounds checks. On an array without that
axis they access one float32, so a kernel that needs only arithmetic compiles for a tile and for a single run alike.

Multiplications and additions may be fused (LLVM's `contract` flag), so reordering an expression can change results.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.extending import intrinsic, models, register_model, type_callable

from cfbench import Floats, kernel

LANE_COUNT = 16
CACHE_LINE_BYTES = 64
FLOAT32_EXPONENT_BIAS, FLOAT32_MANTISSA_BITS = 127, 23
LOG2_E, LN_2 = math.log2(math.e), math.log(2)

type Vector = Any

inlined_kernel = kernel(_nrt=False, no_cpython_wrapper=True, cache=False, forceinline=True)
# For a sequence of calls. Numba inlines it before compilation, so that LLVM does not compile its callees once more.
expanded_kernel = kernel(inline="always", cache=False)
# For a kernel that also compiles for scalars: they are fused as vectors are, so both round alike.
generic_kernel = kernel(_nrt=False, no_cpython_wrapper=True, cache=False, fastmath={"contract"})


def allocate_vectors(*shape: int) -> Floats:
    """Return zeros of shape (*shape, LANE_COUNT), aligned to a cache line."""
    size = math.prod(shape) * LANE_COUNT
    buffer = np.zeros(size + CACHE_LINE_BYTES, dtype=np.float32)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize :][:size].reshape(*shape, LANE_COUNT)


def pack_tiles(values: Any) -> Floats:
    """Convert shape (run[, n]) to (tile[, n], lane). Unused lanes repeat the last run."""
    count = math.ceil(len(values) / LANE_COUNT)
    padded = values[np.minimum(np.arange(count * LANE_COUNT), len(values) - 1)]
    tiles = allocate_vectors(count, *values.shape[1:])
    tiles[:] = padded.reshape(count, LANE_COUNT, *values.shape[1:]).swapaxes(1, -1)
    return tiles


def unpack_tiles(tiles: Floats, count: int) -> Floats:
    """Convert shape (tile[, n], lane) to (run[, n]), for the first `count` runs."""
    return tiles.swapaxes(1, -1).reshape(len(tiles) * LANE_COUNT, *tiles.shape[1:-1])[:count]


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR, _MASK = _VectorType("focus_lanes"), _VectorType("focus_mask")
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANE_COUNT), ir.VectorType(ir.IntType(32), LANE_COUNT)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        llvm_type = _FLOATS if numba_type == _VECTOR else ir.VectorType(ir.IntType(1), LANE_COUNT)
        super().__init__(manager, numba_type, llvm_type)


def _emit_vector(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Broadcast `value` if it is a scalar."""
    if isinstance(numba_type, _VectorType):
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _make_lowering(emit_ir: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt `emit_ir(builder, *vectors)` to Numba's lowering interface, broadcasting scalar arguments."""

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        return emit_ir(builder, *(_emit_vector(context, builder, *pair) for pair in pairs))

    return emit_call


def _register_operator(function: Any, result: Any, emit_ir: Callable[..., Any]) -> None:
    def infer_type(first: Any, second: Any) -> Any:
        return result if isinstance(first, _VectorType) or isinstance(second, _VectorType) else None

    type_callable(function)(lambda context: infer_type)
    for numba_types in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *numba_types)(_make_lowering(emit_ir))


def _make_arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, first, second: getattr(builder, name)(first, second, flags=["contract"])


def _make_comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, first, second: builder.fcmp_ordered(symbol, first, second)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _register_operator(getattr(operator, _name), _VECTOR, _make_arithmetic(_instruction))
    _register_operator(getattr(operator, f"i{_name}"), _VECTOR, _make_arithmetic(_instruction))
for _name, _symbol in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")):
    _register_operator(getattr(operator, _name), _MASK, _make_comparison(_symbol))
_register_operator(operator.and_, _MASK, ir.IRBuilder.and_)
_register_operator(operator.or_, _MASK, ir.IRBuilder.or_)


def _make_unary(emit_ir: Callable[..., Any], result: Any = _VECTOR) -> Any:
    return intrinsic(lambda typing, value: (result(value), _make_lowering(emit_ir)))


def _wrap_llvm_intrinsic(name: str) -> Any:
    def emit_ir(builder: Any, value: Any) -> Any:
        signature = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANE_COUNT}f32")
        return builder.call(function, [value])

    return _make_unary(emit_ir)


def _make_extremum(symbol: str) -> Any:
    def emit_ir(builder: Any, first: Any, second: Any) -> Any:
        return builder.select(builder.fcmp_ordered(symbol, first, second), first, second)

    return intrinsic(lambda typing, first, second: (_VECTOR(first, second), _make_lowering(emit_ir)))


def _emit_power_of_two(builder: Any, integer: Any) -> Any:
    """Compute 2 ** integer by writing the exponent field of a float32 whose mantissa is zero."""
    biased = builder.add(builder.fptosi(integer, _INTEGERS), _INTEGERS([FLOAT32_EXPONENT_BIAS] * LANE_COUNT))
    return builder.bitcast(builder.shl(biased, _INTEGERS([FLOAT32_MANTISSA_BITS] * LANE_COUNT)), _FLOATS)


def _emit_bitmask(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANE_COUNT)), ir.IntType(64))


sqrt, absolute, rint = _wrap_llvm_intrinsic("sqrt"), _wrap_llvm_intrinsic("fabs"), _wrap_llvm_intrinsic("rint")
minimum, maximum = _make_extremum("<"), _make_extremum(">")
splat = _make_unary(lambda builder, value: value)
"""Broadcast a scalar to all lanes."""
is_nan = _make_unary(lambda builder, value: builder.fcmp_unordered("uno", value, value), _MASK)
to_bitmask = _make_unary(_emit_bitmask, types.int64)
"""Convert a mask to an integer, with bit i for lane i."""
where = intrinsic(
    lambda typing, mask, if_true, if_false: (_VECTOR(mask, if_true, if_false), _make_lowering(ir.IRBuilder.select))
)
power_of_two = _make_unary(_emit_power_of_two)


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (array_type, index_type), (array, index) = signature.args[:2], arguments[:2]
    is_tuple = isinstance(index_type, types.BaseTuple)
    pairs = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True) if is_tuple else [(index, index_type)]
    fields = context.make_array(array_type)(context, builder, array)
    if array_type.ndim == 1:
        index = context.cast(builder, index, index_type, types.intp)
        return cgutils.get_item_pointer(context, builder, array_type, fields, [index])
    offset = context.get_constant(types.intp, 0)
    for (value, numba_type), size in zip(pairs, cgutils.unpack_tuple(builder, fields.shape)[:-1], strict=True):
        offset = builder.add(builder.mul(offset, size), context.cast(builder, value, numba_type, types.intp))
    return builder.gep(builder.bitcast(fields.data, _FLOATS.as_pointer()), [offset])


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return `array[index]`. `array` is float32: C-contiguous with the lanes last, or one-dimensional."""

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=4)

    return (types.float32 if array.ndim == 1 else _VECTOR)(array, index), emit_call


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Assign `array[index] = value`, under the conditions of `load`."""

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if array.ndim == 1:
            element = context.cast(builder, arguments[2], value, types.float32)
        else:
            element = _emit_vector(context, builder, value, arguments[2])
        builder.store(element, _emit_address(context, builder, signature, arguments), align=4)

    return types.none(array, index, value), emit_call


@inlined_kernel
def exp(exponent: Vector) -> Vector:
    """Compute e ** x as 2 ** n times a Taylor series in r = x - n ln 2. The relative error is 4e-6 for |x| <= 80."""
    integer = rint(exponent * LOG2_E)
    r = exponent - integer * LN_2
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120)))))
    return series * power_of_two(integer)
