"""Moving vectors to and from C-ordered arrays. An index is an integer or a tuple, and is not checked."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from gpuboltz.backends.jit.vectors import LANES, Code, Vector, instruction, integers, suffix

LINE = 64  # bytes in a cache line


def _loaded(array: Any, index: Any, lanes: Any) -> Vector:
    return Vector(array.dtype, lanes.literal_value)


def nothing(*kinds: Any) -> Any:
    return types.none


def locate(code: Code, array: Any, index: Any) -> tuple[Any, Any]:
    """A pointer to ``array[index]``, which are the first two arguments, and the items left in that row."""
    builder, (kind, index_kind) = code.builder, code.types[:2]
    if isinstance(index_kind, types.Tuple | types.UniTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, index), index_kind.types, strict=True))
    else:
        parts = [(index, index_kind)]
    assert len(parts) == kind.ndim
    indices = [code.cast(value, part, types.intp) for value, part in parts]
    fields = code.context.make_array(kind)(code.context, builder, array)
    pointer = cgutils.get_item_pointer(code.context, builder, kind, fields, indices)
    return pointer, builder.sub(builder.extract_value(fields.shape, kind.ndim - 1), indices[-1])


def _pointer_to(code: Code, pointer: Any, kind: Any) -> Any:
    return code.builder.bitcast(pointer, kind.as_pointer())


def _read(code: Code, pointer: Any, vector: Vector) -> Any:
    return code.builder.load(_pointer_to(code, pointer, code.llvm(vector)), align=1)


def _write(code: Code, pointer: Any, value: Any) -> None:
    code.builder.store(value, _pointer_to(code, pointer, value.type), align=1)


def _first_lanes(code: Code, count: Any, lanes: int) -> Any:
    limit = code.cast(count, types.intp, Vector(types.int32, lanes))
    return code.builder.icmp_signed("<", integers(range(lanes)), limit)


@instruction(_loaded)
def load(code: Code, array: Any, index: Any, lanes: Any) -> Any:
    return _read(code, locate(code, array, index)[0], code.result)


@instruction(nothing)
def store(code: Code, array: Any, index: Any, vector: Any) -> None:
    assert code.types[0].dtype == code.types[2].dtype
    _write(code, locate(code, array, index)[0], vector)


@instruction(nothing)
def accumulate(code: Code, array: Any, index: Any, integers: Any) -> None:
    pointer, _ = locate(code, array, index)
    _write(code, pointer, code.builder.add(_read(code, pointer, code.types[2]), integers))


def _define_prefetch(for_writing: bool, locality: int) -> Any:
    @instruction(nothing)
    def prefetch(code: Code, array: Any, index: Any) -> None:
        pointer = code.builder.bitcast(locate(code, array, index)[0], cgutils.voidptr_t)
        hints = map(cgutils.int32_t, (int(for_writing), locality, 1))
        code.call("llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

    return prefetch


# Start to fetch a line into the second-level cache, or to take it from other cores. Any index is safe.
prefetch, claim = _define_prefetch(False, 2), _define_prefetch(True, 3)


@instruction(_loaded)
def load_clipped(code: Code, array: Any, index: Any, lanes: Any) -> Any:
    """Lanes past the end of the row are 0."""
    builder, vector = code.builder, code.result
    pointer, left = locate(code, array, index)
    zeros = ir.Constant(code.llvm(vector), None)
    result = cgutils.alloca_once(builder, zeros.type)
    with builder.if_else(builder.icmp_signed(">=", left, left.type(vector.lanes)), True) as (whole, part):
        with whole:
            builder.store(_read(code, pointer, vector), result)
        with part:
            pointer = _pointer_to(code, pointer, zeros.type)
            operands = pointer, cgutils.int32_t(1), _first_lanes(code, left, vector.lanes), zeros
            builder.store(code.call(f"llvm.masked.load.{suffix(vector)}.p0", zeros.type, *operands), result)
    return builder.load(result)


@instruction(nothing)
def store_clipped(code: Code, array: Any, index: Any, value: Any) -> None:
    """Lanes past the end of the row are dropped."""
    builder, vector = code.builder, code.types[2]
    assert code.types[0].dtype == vector.dtype
    pointer, left = locate(code, array, index)
    with builder.if_else(builder.icmp_signed(">=", left, left.type(vector.lanes)), True) as (whole, part):
        with whole:
            _write(code, pointer, value)
        with part:
            pointer = _pointer_to(code, pointer, value.type)
            operands = value, pointer, cgutils.int32_t(1), _first_lanes(code, left, vector.lanes)
            code.call(f"llvm.masked.store.{suffix(vector)}.p0", ir.VoidType(), *operands)


@instruction(nothing)
def store_transposed(code: Code, array: Any, index: Any, square: Any) -> None:
    """Write the transpose of a (LANES, LANES) array with its corner at ``array[index]``."""
    builder, half = code.builder, LANES // 2
    source = code.context.make_array(code.types[2])(code.context, builder, square).data
    vector = Vector(code.types[2].dtype, LANES)
    rows = [_read(code, cgutils.gep(builder, source, LANES * row), vector) for row in range(LANES)]
    interleaved = [lane for i in range(LANES) for lane in (i, LANES + i)]
    for _ in range(half.bit_length()):  # each perfect shuffle moves one bit of the row into the column
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [code.shuffle(a, b, interleaved[i : i + LANES]) for a, b in pairs for i in (0, LANES)]
    pointer, _ = locate(code, array, index)
    shape = code.context.make_array(code.types[0])(code.context, builder, array).shape
    for row in rows:
        _write(code, pointer, row)
        pointer = builder.gep(pointer, [builder.extract_value(shape, code.types[0].ndim - 1)])


def _matrix(code: Code, data: Any, rows: Any, columns: Any) -> Any:
    element = code.context.get_data_type(code.result.dtype)
    size = cgutils.intp_t(code.context.get_abi_sizeof(element))
    array = code.context.make_array(code.result)(code.context, code.builder)
    data = _pointer_to(code, data, element)
    populate_array(array, data, [rows, columns], [code.builder.mul(columns, size), size], size, None)
    return array._getvalue()


@instruction(lambda dtype, rows, columns: types.Array(dtype.dtype, 2, "C"))
def on_stack(code: Code, dtype: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised matrix of constant shape that starts on a cache line."""
    shape = [kind.literal_value for kind in code.types[1:]]
    data = cgutils.alloca_once(code.builder, code.llvm(code.result.dtype), shape[0] * shape[1])
    data.align = LINE
    return _matrix(code, data, *map(cgutils.intp_t, shape))


@instruction(lambda address, rows, columns: types.Array(types.float32, 2, "C"))
def matrix_at(code: Code, address: Any, rows: Any, columns: Any) -> Any:
    return _matrix(code, code.builder.inttoptr(address, cgutils.voidptr_t), rows, columns)
