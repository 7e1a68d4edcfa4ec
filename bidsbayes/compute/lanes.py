"""A SIMD vector of eight floats for numba kernels.

LLVM unrolls a loop over eight columns instead of vectorising it, and cannot prove that the rows of a
stencil do not overlap. With this type a row of a C-contiguous ``(..., 8)`` array is one value, in single or
double precision as the array is, and ``+ - * /`` and ``max`` work on it, with another vector or a scalar.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from bidsbayes.compute.jit import inlined

# An intrinsic is called without its first argument, which numba's own annotations do not express.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

WIDTH = 8
_INDEX = ir.IntType(32)


class _Lanes(types.Type):
    """The numba type of one vector."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.FloatType() if self.dtype == types.float32 else ir.DoubleType(), WIDTH)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def _holds_rows(array: Any) -> bool:
    return isinstance(array, types.Array) and isinstance(array.dtype, types.Float) and array.layout == "C"


def _row_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _Lanes(signature.args[0].dtype).vector.as_pointer()), [row])


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: _Lanes) -> Any:
    if given == wanted:
        return value
    scalar = context.cast(builder, value, given, wanted.dtype)
    first = builder.insert_element(wanted.vector(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)([0] * WIDTH))


@intrinsic
def load(_typing: Any, array: Any, row: Any) -> Any:
    """``load(array, row)``: one row as a vector, counting rows over all leading axes. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, args), align=4)

    return (_Lanes(array.dtype)(array, row), emit) if _holds_rows(array) else None


@intrinsic
def store(_typing: Any, array: Any, row: Any, value: Any) -> Any:
    """``store(array, row, value)``: overwrite one row. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _row_address(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return (types.none(array, row, _Lanes(array.dtype)), emit) if _holds_rows(array) else None


@intrinsic
def fill(_typing: Any, value: Any) -> Any:
    """``fill(value)``: a single-precision vector with the scalar in every lane."""
    lanes = _Lanes(types.float32)
    return lanes(value), lambda context, builder, _, args: _as_vector(context, builder, args[0], value, lanes)


@intrinsic
def total(_typing: Any, lanes: Any) -> Any:
    """``total(vector)``: the sum of its lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for shift in (4, 2, 1):
            order = ir.VectorType(_INDEX, WIDTH)([(lane + shift) % WIDTH for lane in range(WIDTH)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, order))
        return builder.extract_element(value, _INDEX(0))

    return (lanes.dtype(lanes), emit) if isinstance(lanes, _Lanes) else None


def _define(function: Callable[..., Any], build: Callable[[Any, Any, Any], Any]) -> None:
    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, _Lanes) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pair = [_as_vector(context, builder, *arg, lanes) for arg in zip(args, signature.args, strict=True)]
            return build(builder, *pair)

        return lanes(left, right), emit

    def implementation(left: Any, right: Any) -> Any:
        return apply(left, right)

    @overload(function)
    def _(left: Any, right: Any) -> Any:
        return implementation if isinstance(left, _Lanes) or isinstance(right, _Lanes) else None


def _arithmetic(instruction: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=("contract",))


_define(operator.add, _arithmetic("fadd"))
_define(operator.sub, _arithmetic("fsub"))
_define(operator.mul, _arithmetic("fmul"))
_define(operator.truediv, _arithmetic("fdiv"))
_define(max, lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), right, left))


@inlined
def exp(x: Any) -> Any:
    """The exponential of a double-precision vector: within 1e-8 of its value for ``|x| < 10``, and always smooth."""
    small = x * (1 / 256)
    power = 1 + small * (
        1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24 + small * (1 / 120 + small * (1 / 720)))))
    )
    for _ in range(8):
        power = power * power
    return power
