"""Fixed-width vectors for Numba, which LLVM maps onto whatever the processor has.

Numba's loop vectoriser gives up on short rows and never keeps a tile of sums in registers. Inside a
kernel, a `Vector` takes + - * / >> & > and mixes with scalars. Offsets count elements from an array's start,
and are not checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

I32 = ir.IntType(32)


def register_floats() -> int:
    """How many float32 one vector register holds, on the processor that Numba compiles for."""
    return 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), vector.lanes))


def _lanes(like: Any) -> int:
    return like.lanes if isinstance(like, Vector) else like.literal_value


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), order))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.dtype), I32(0))
    return _shuffle(builder, first, empty, [0] * wanted.lanes)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, to: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(to).as_pointer())


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **flags: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on its last argument, a vector."""
    kind = arguments[-1].type
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **flags)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """`like` is a constant number of lanes, or a vector with as many."""
    result = Vector(array.dtype, _lanes(like))

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values[0], values[1], result), align=1)

    return result(array, types.intp, like), build


@intrinsic
def load_word(_: Any, array: Any, offset: Any) -> Any:
    """Eight bytes as one little-endian integer."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values[0], values[1], types.int64), align=1)

    return types.int64(array, types.intp), build


@intrinsic
def gather(_: Any, array: Any, start: Any, offsets: Any, word: Any) -> Any:
    """For each lane, the word of that type at its offset from `start`."""
    result = Vector(word.instance_type, offsets.lanes)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in map(I32, range(offsets.lanes)):
            offset = builder.add(values[1], builder.extract_element(values[2], lane))
            pointer = _pointer(context, builder, array, values[0], offset, result.dtype)
            vector = builder.insert_element(vector, builder.load(pointer, align=1), lane)
        return vector

    return result(array, types.intp, offsets, word), build


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, values[0], values[1], vector), align=1)

    return (types.none(array, types.intp, vector), build) if array.dtype == vector.dtype else None


@intrinsic(prefer_literal=True)
def splat(_: Any, scalar: Any, like: Any) -> Any:
    result = Vector(types.unliteral(scalar), _lanes(like))
    return result(scalar, like), lambda c, builder, _, values: _as_vector(c, builder, values[0], scalar, result)


@intrinsic
def lanes_of(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@intrinsic
def from_tuple(_: Any, items: Any) -> Any:
    """A tuple's length is part of its type, so it can carry a size that is constant when compiling."""
    result = Vector(items.dtype, items.count)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in range(items.count):
            vector = builder.insert_element(vector, builder.extract_value(values[0], lane), I32(lane))
        return vector

    return result(items), build


@intrinsic
def padded(_: Any, vector: Any) -> Any:
    """Zeros appended up to a power of two. LLVM takes other lengths apart wherever they cross a branch."""
    result = Vector(vector.dtype, 1 << (vector.lanes - 1).bit_length())
    order = [min(lane, vector.lanes) for lane in range(result.lanes)]
    return result(vector), lambda c, builder, _, v: _shuffle(builder, v[0], ir.Constant(v[0].type, None), order)


@intrinsic
def cast(_: Any, vector: Any, to: Any) -> Any:
    """Convert as C does."""
    source = vector.dtype
    result = Vector(to.instance_type, vector.lanes)
    if (
        isinstance(source, types.Float) == isinstance(result.dtype, types.Float)
        and source.bitwidth == result.dtype.bitwidth
    ):
        name = "bitcast"
    elif isinstance(source, types.Float) and isinstance(result.dtype, types.Float):
        name = "fpext" if result.dtype.bitwidth > source.bitwidth else "fptrunc"
    elif isinstance(source, types.Float):
        name = "fptosi" if result.dtype.signed else "fptoui"
    elif isinstance(result.dtype, types.Float):
        name = "sitofp" if source.signed else "uitofp"
    elif result.dtype.bitwidth < source.bitwidth:
        name = "trunc"
    else:
        name = "sext" if source.signed else "zext"
    return result(vector, to), lambda c, builder, _, v: getattr(builder, name)(v[0], c.get_value_type(result))


def _reduction(on_integers: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lane = values[0].type.element
            if isinstance(vector.dtype, types.Float):  # only sums are taken of floats
                return _call(builder, "vector.reduce.fadd", lane, [lane(-0.0), *values], fastmath=["reassoc"])
            return _call(builder, f"vector.reduce.{on_integers}", lane, list(values))

        return vector.dtype(vector), build

    return intrinsic(typer)


total, least, greatest = _reduction("add"), _reduction("umin"), _reduction("umax")


@intrinsic
def pick(_: Any, table: Any, indices: Any) -> Any:
    """table[index] for a table of 16 bytes, and 0 where an index is past it. Lanes come in 32s."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entries, chosen = values
        result = ir.Constant(chosen.type, None)
        if "+avx2" not in context.codegen().magic_tuple()[2]:
            for lane in map(I32, range(indices.lanes)):
                index = builder.extract_element(chosen, lane)
                entry = builder.extract_element(entries, builder.and_(index, index.type(15)))
                inside = builder.icmp_unsigned("<", index, index.type(16))
                result = builder.insert_element(result, builder.select(inside, entry, index.type(0)), lane)
            return result
        # The byte shuffle gives 0 where an index has its top bit set.
        chosen = _call(builder, "uadd.sat", chosen.type, [chosen, chosen.type([0x70] * indices.lanes)])
        entries = _shuffle(builder, entries, entries, list(range(32)))
        signature = ir.FunctionType(entries.type, [entries.type] * 2)
        shuffle = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.pshuf.b")
        for start in range(0, indices.lanes, 32):
            part = builder.call(shuffle, [entries, _shuffle(builder, chosen, chosen, [*range(start, start + 32)])])
            part = _shuffle(builder, part, part, [lane % 32 for lane in range(indices.lanes)])
            order = [lane + indices.lanes * (start <= lane < start + 32) for lane in range(indices.lanes)]
            result = _shuffle(builder, result, part, order)
        return result

    return indices(table, indices), build


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda c, builder, _, values: _call(builder, "sqrt", values[0].type, list(values))


@intrinsic
def fetch_add(_: Any, array: Any, offset: Any, amount: Any) -> Any:
    """Add to an int64 that threads share, and return what it held. Earlier writes become visible with it."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = _pointer(context, builder, array, values[0], values[1], types.int64)
        return builder.atomic_rmw("add", counter, values[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), build


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """Read a counter of `fetch_add`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_pointer(context, builder, array, values[0], values[1], types.int64), "acquire", 8)

    return types.int64(array, types.intp), build


def _binary(on_floats: Any, on_integers: Any) -> Any:
    """A lane-wise operation, given as functions of (builder, left, right). Integers, bytes aside, are signed."""

    def typer(_: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Vector) else right

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pair = [_as_vector(context, builder, v, t, result) for v, t in zip(values, (left, right), strict=True)]
            return (on_floats if isinstance(result.dtype, types.Float) else on_integers)(builder, *pair)

        return result(left, right), build

    return intrinsic(typer)


def _operator(symbol: Any, on_floats: Any, on_integers: Any) -> None:
    operation = _binary(on_floats, on_integers)

    @overload(symbol, jit_options={"forceinline": True, "_nrt": False})
    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: operation(left, right)
        return None


def _fusable(name: str) -> Any:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


def _extreme(sign: str) -> Any:
    def on_integers(builder: Any, x: Any, y: Any) -> Any:
        compare = builder.icmp_unsigned if x.type.element.width == 8 else builder.icmp_signed
        return builder.select(compare(sign, x, y), x, y)

    return _binary(lambda builder, x, y: builder.select(builder.fcmp_ordered(sign, x, y), x, y), on_integers)


_operator(operator.add, _fusable("fadd"), ir.IRBuilder.add)
_operator(operator.sub, _fusable("fsub"), ir.IRBuilder.sub)
_operator(operator.mul, _fusable("fmul"), ir.IRBuilder.mul)
_operator(operator.truediv, ir.IRBuilder.fdiv, None)
_operator(operator.rshift, None, ir.IRBuilder.ashr)
_operator(operator.and_, None, ir.IRBuilder.and_)
_operator(operator.gt, None, lambda builder, x, y: builder.zext(builder.icmp_signed(">", x, y), x.type))
maximum, minimum = _extreme(">"), _extreme("<")
