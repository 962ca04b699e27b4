"""A SIMD vector type for Numba, written as generic LLVM vectors so that it compiles for any CPU.

Vectors take Python's operators, and a scalar beside a vector is converted to its type. A vector that is
wider than a register becomes several registers, which is how the kernels hold their accumulators.
Integer arithmetic wraps around, and floating-point arithmetic is never reordered.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16  # a cache line of 32-bit numbers
CPU = cpu_target.target_context.codegen().magic_tuple()  # architecture, name and features
PANEL = 128 if "+avx512f" in CPU[2] else 64  # the columns whose sums fit in registers
TWO_ROWS_FIT = "+avx512f" in CPU[2]  # twice over


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class Code:
    """The place where an instruction is being emitted, with the types of its arguments and result."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.result = signature.args, signature.return_type

    def llvm(self, kind: Any) -> Any:
        return self.context.get_value_type(kind)

    def cast(self, value: Any, kind: Any, wanted: Any) -> Any:
        """``value`` as the type ``wanted``. A scalar fills every lane of a vector."""
        if isinstance(kind, Vector):
            return value
        if not isinstance(wanted, Vector):
            return self.context.cast(self.builder, value, kind, wanted)
        empty = ir.Constant(self.llvm(wanted), ir.Undefined)
        first = self.builder.insert_element(empty, self.cast(value, kind, wanted.dtype), cgutils.int32_t(0))
        return self.shuffle(first, empty, [0] * wanted.lanes)

    def operands(self, values: Any, wanted: Any) -> list[Any]:
        return [self.cast(value, kind, wanted) for value, kind in zip(values, self.types, strict=True)]

    def shuffle(self, first: Any, second: Any, lanes: Any) -> Any:
        return self.builder.shuffle_vector(first, second, integers(lanes))

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)


def integers(values: Any) -> Any:
    return ir.Constant(ir.VectorType(cgutils.int32_t, len(values)), list(values))


def suffix(vector: Vector) -> str:
    """How LLVM's intrinsics spell a type."""
    return f"v{vector.lanes}{'f' if vector.dtype in types.real_domain else 'i'}{vector.dtype.bitwidth}"


def instruction(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make ``emit(code, *values)`` callable in compiled code, with the type ``result(*argument types)``."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(Code(context, builder, signature), *values)
            return context.get_dummy_value() if value is None else value

        def typer(context: Any, *kinds: Any) -> Any:
            return result(*kinds)(*kinds), generate

        # Numba reads the parameters from the typer, and would pack ``*kinds`` into one tuple.
        typer.__name__, typer.__wrapped__ = emit.__name__, emit  # type: ignore[attr-defined]
        return intrinsic(prefer_literal=True)(typer)

    return define


def _vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define_operator(name: str, real: str, signed: str, unsigned: str, comparison: str = "") -> None:
    def typer(left: Any, right: Any) -> Any:
        vector = _vector(left, right)
        return Vector(types.boolean, vector.lanes) if vector and comparison else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _vector(*signature.args)
        method = real if vector.dtype in types.real_domain else signed if vector.dtype.signed else unsigned
        operands = Code(context, builder, signature).operands(values, vector)
        return getattr(builder, method)(*([comparison] if comparison else []), *operands)

    for function in (name,) if comparison else (name, f"i{name.rstrip('_')}"):
        type_callable(getattr(operator, function))(lambda context: typer)
        for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(getattr(operator, function), *pair)(lower)


_define_operator("add", "fadd", "add", "add")
_define_operator("sub", "fsub", "sub", "sub")
_define_operator("mul", "fmul", "mul", "mul")
_define_operator("truediv", "fdiv", "", "")
_define_operator("and_", "", "and_", "and_")
_define_operator("or_", "", "or_", "or_")
_define_operator("xor", "", "xor", "xor")
_define_operator("lshift", "", "shl", "shl")
_define_operator("rshift", "", "ashr", "lshr")
_define_operator("lt", "fcmp_ordered", "icmp_signed", "icmp_unsigned", "<")
_define_operator("gt", "fcmp_ordered", "icmp_signed", "icmp_unsigned", ">")
_define_operator("ne", "fcmp_unordered", "icmp_signed", "icmp_unsigned", "!=")


def _define_function(name: str) -> Any:
    @instruction(_vector)
    def function(code: Code, x: Any) -> Any:
        return code.call(f"llvm.{name}.{suffix(code.result)}", x.type, x)

    return function


fabs, rint, sqrt = map(_define_function, ("fabs", "rint", "sqrt"))


@instruction(lambda value, dtype, lanes: Vector(dtype.dtype, lanes.literal_value))
def full(code: Code, value: Any, dtype: Any, lanes: Any) -> Any:
    return code.cast(value, code.types[0], code.result)


@instruction(lambda: Vector(types.int32, LANES))
def lane_numbers(code: Code) -> Any:
    return integers(range(LANES))


@instruction(_vector)
def fma(code: Code, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    operands = code.operands((a, b, c), code.result)
    return code.call(f"llvm.fmuladd.{suffix(code.result)}", code.llvm(code.result), *operands)


@instruction(_vector)
def dot_halves(code: Code, a: Any, b: Any) -> Any:
    """Of int32 words that each hold two int16: low times low, plus high times high."""
    builder, count = code.builder, 2 * code.result.lanes
    short, long = (ir.VectorType(ir.IntType(size), count) for size in (16, 32))
    products = builder.mul(
        *(builder.sext(builder.bitcast(x, short), long) for x in code.operands((a, b), code.result))
    )
    return builder.add(*(code.shuffle(products, products, range(half, count, 2)) for half in range(2)))


@instruction(lambda mask, yes, no: _vector(yes, no) or Vector(types.float32, mask.lanes))
def where(code: Code, mask: Any, yes: Any, no: Any) -> Any:
    return code.builder.select(*code.operands((mask, yes, no), code.result))


@instruction(lambda vector, dtype: Vector(dtype.dtype, vector.lanes))
def convert(code: Code, vector: Any, dtype: Any) -> Any:
    """The same numbers in another type."""
    old, new = code.types[0].dtype, code.result.dtype
    if old in types.real_domain:
        method = "fpext" if new in types.real_domain else "fptosi"
    elif new in types.real_domain:
        method = "sitofp" if old.signed else "uitofp"
    else:
        method = "trunc" if new.bitwidth < old.bitwidth else "sext" if old.signed else "zext"
    return getattr(code.builder, method)(vector, code.llvm(code.result))


@instruction(lambda vector, dtype: Vector(dtype.dtype, vector.lanes))
def view(code: Code, vector: Any, dtype: Any) -> Any:
    """The same bits in another type."""
    return code.builder.bitcast(vector, code.llvm(code.result))


def _define_reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @instruction(lambda vector: vector.dtype)
    def reduction(code: Code, vector: Any) -> Any:
        while half := vector.type.count // 2:
            halves = [code.shuffle(vector, vector, range(start, start + half)) for start in (0, half)]
            vector = combine(code.builder, *halves)
        return code.builder.extract_element(vector, cgutils.int32_t(0))

    return reduction


lane_sum = _define_reduction(lambda builder, a, b: builder.fadd(a, b))
lane_product = _define_reduction(lambda builder, a, b: builder.fmul(a, b))


@instruction(lambda mask: types.int64)
def bits(code: Code, mask: Any) -> Any:
    """A comparison of up to 64 lanes as an integer, with lane 0 in the lowest bit."""
    return code.builder.zext(code.builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@instruction(lambda word: types.int64)
def lowest_bit(code: Code, word: Any) -> Any:
    """The position of the lowest 1 in a word that is not 0."""
    return code.builder.cttz(word, cgutils.true_bit)


@instruction(lambda word: types.int64)
def count_bits(code: Code, word: Any) -> Any:
    return code.builder.ctpop(word)
