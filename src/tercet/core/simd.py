"""Short vectors for kernels, where the compiler would not vectorize a loop by itself.

A `Lanes` value is an LLVM vector, which LLVM maps to whatever the processor has (AVX-512, AVX2,
NEON). Python's operators work lane by lane, a scalar operand is spread over the lanes, and a
comparison gives a mask. `load`, `store` and `prefetch` index the flattened array, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

Lanes: TypeAlias = Any

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_FALSE = ir.IntType(1)(0)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


class _LanesModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


extending.register_model(LanesType)(_LanesModel)


def instruction(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function for kernels by the LLVM code that it emits.

    `typer` takes the typing context and the arguments' types, and returns the result's type and
    `emit(context, builder, *values)`, or None if the types do not fit.
    """

    def typed(typing_context: Any, *arguments: Any) -> Any:
        if (found := typer(typing_context, *arguments)) is None:
            return None
        result, emit = found

        def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            value = emit(context, builder, *values)
            return context.get_dummy_value() if result is types.void else value

        return result(*arguments), lower

    typed.__wrapped__ = typer  # type: ignore[attr-defined]  # Numba reads the argument names
    typed.__name__ = typer.__name__
    defined: Callable[..., Any] = extending.intrinsic(prefer_literal=True)(typed)
    return defined


def element_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _spread(context: Any, builder: Any, value: Any, given: Any, lanes: LanesType) -> Any:
    if isinstance(given, LanesType):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, given, lanes.dtype), _INT32(0)
    )
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, lanes.count)(None))


def _common(*operands: Any) -> LanesType | None:
    found = {operand for operand in operands if isinstance(operand, LanesType)}
    return found.pop() if len(found) == 1 else None


@instruction
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Read `count` consecutive elements."""
    if not isinstance(count, types.IntegerLiteral) or array.layout != "C":
        return None
    lanes = LanesType(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, values: Any, start: Any, _count: Any) -> Any:
        start = context.cast(builder, start, index, types.intp)
        address = element_address(context, builder, array, values, start)
        pointer = builder.bitcast(address, context.get_value_type(lanes).as_pointer())
        return builder.load(pointer, align=1)

    return lanes, emit


@instruction
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes to consecutive elements."""
    if getattr(lanes, "dtype", None) != array.dtype or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, values: Any, start: Any, vector: Any) -> None:
        start = context.cast(builder, start, index, types.intp)
        address = element_address(context, builder, array, values, start)
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)

    return types.void, emit


@instruction
def gather(_: Any, array: Any, indices: Any) -> Any:
    """Read the element at each lane's index."""
    lanes = LanesType(array.dtype, indices.count)

    def emit(context: Any, builder: Any, values: Any, positions: Any) -> Any:
        # Plain loads: several processors run their own gather instruction slower than these.
        gathered = ir.Constant(context.get_value_type(lanes), ir.Undefined)
        for at in map(_INT32, range(lanes.count)):
            index = builder.extract_element(positions, at)
            index = context.cast(builder, index, indices.dtype, types.intp)
            element = builder.load(element_address(context, builder, array, values, index))
            gathered = builder.insert_element(gathered, element, at)
        return gathered

    return lanes, emit


@instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element's cache line. An index out of bounds does no harm."""

    def emit(context: Any, builder: Any, values: Any, position: Any) -> None:
        position = context.cast(builder, position, index, types.intp)
        address = element_address(context, builder, array, values, position)
        read, keep, data = _INT32(0), _INT32(3), _INT32(1)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)

    return types.void, emit


@instruction
def splat(_: Any, scalar: Any, count: Any) -> Any:
    """Repeat a scalar in `count` lanes."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = LanesType(types.unliteral(scalar), count.literal_value)
    return lanes, lambda context, builder, value, _: _spread(context, builder, value, scalar, lanes)


@instruction
def lane(_: Any, lanes: Any, index: Any) -> Any:
    """Return one lane as a scalar."""
    return lanes.dtype, lambda _, builder, vector, at: builder.extract_element(vector, at)


@instruction
def select(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Choose lane by lane between two values, one of which may be a scalar."""
    if (lanes := _common(if_true, if_false)) is None:
        return None

    def emit(context: Any, builder: Any, chosen: Any, first: Any, second: Any) -> Any:
        first = _spread(context, builder, first, if_true, lanes)
        return builder.select(chosen, first, _spread(context, builder, second, if_false, lanes))

    return lanes, emit


@instruction
def convert(_: Any, lanes: Any, dtype: Any) -> Any:
    """Convert each lane between float types, or widen an integer."""
    source, target = lanes.dtype, dtype.instance_type
    result = LanesType(target, lanes.count)
    if source == target:
        return result, lambda _context, _builder, vector, _dtype: vector
    if isinstance(source, types.Float):
        widens = source.bitwidth < target.bitwidth
        name = "fptosi" if isinstance(target, types.Integer) else "fpext" if widens else "fptrunc"
    else:
        name = "sext" if getattr(source, "signed", False) else "zext"

    def emit(context: Any, builder: Any, vector: Any, _dtype: Any) -> Any:
        return getattr(builder, name)(vector, context.get_value_type(result))

    return result, emit


@instruction
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """Read the bits of a scalar, or of each lane, as another type of the same width."""
    result = dtype.instance_type
    if isinstance(value, LanesType):
        result = LanesType(result, value.count)

    def emit(context: Any, builder: Any, bits: Any, _dtype: Any) -> Any:
        return builder.bitcast(bits, context.get_value_type(result))

    return result, emit


@instruction
def mask_to_bits(_: Any, mask: Any) -> Any:
    """Pack a mask into a uint64, with lane 0 in the lowest bit."""

    def emit(_context: Any, builder: Any, vector: Any) -> Any:
        return builder.zext(builder.bitcast(vector, ir.IntType(mask.count)), _INT64)

    return types.uint64, emit


@instruction
def bits_to_mask(_: Any, bits: Any, count: Any) -> Any:
    """Unpack the lowest `count` bits of an integer into a mask."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    mask = LanesType(types.boolean, count.literal_value)

    def emit(context: Any, builder: Any, word: Any, _count: Any) -> Any:
        lowest = builder.trunc(word, ir.IntType(mask.count))
        return builder.bitcast(lowest, context.get_value_type(mask))

    return mask, emit


@instruction
def count_ones(_: Any, word: Any) -> Any:
    """Count the set bits of a 64-bit word."""
    return types.int64, lambda _, builder, value: builder.ctpop(value)


@instruction
def lowest_one(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a uint64 or of each lane, or 64 if none is."""
    name = f"llvm.cttz.v{word.count}i64" if isinstance(word, LanesType) else "llvm.cttz.i64"
    return word, lambda _, builder, bits: call_llvm(builder, name, bits.type, bits, _FALSE)


def _float_function(name: str) -> Callable[..., Any]:
    def typer(_: Any, lanes: Any) -> Any:
        function = f"llvm.{name}.v{lanes.count}f{lanes.dtype.bitwidth}"
        return lanes, lambda _, builder, vector: call_llvm(builder, function, vector.type, vector)

    typer.__name__ = name
    return instruction(typer)


absolute = _float_function("fabs")
floor = _float_function("floor")
square_root = _float_function("sqrt")


@instruction
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """Return first * second + addend, in one rounding where the processor can."""
    if (lanes := _common(first, second, addend)) is None:
        return None

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        pairs = zip(values, (first, second, addend), strict=True)
        vectors = [_spread(context, builder, value, given, lanes) for value, given in pairs]
        name = f"llvm.fmuladd.v{lanes.count}f{lanes.dtype.bitwidth}"
        return call_llvm(builder, name, vectors[0].type, *vectors)

    return lanes, emit


def _define_operator(function: Any, for_floats: str, for_signed: str, for_unsigned: str) -> None:
    compares = not for_signed.isidentifier()

    def type_of(_context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            lanes = _common(left, right)
            return LanesType(types.boolean, lanes.count) if lanes and compares else lanes

        return result

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _common(*signature.args)
        assert lanes is not None
        pairs = zip(values, signature.args, strict=True)
        left, right = (_spread(context, builder, value, given, lanes) for value, given in pairs)
        if isinstance(lanes.dtype, types.Float):
            name = for_floats
            compare = builder.fcmp_unordered if name == "!=" else builder.fcmp_ordered
        elif getattr(lanes.dtype, "signed", False):
            name, compare = for_signed, builder.icmp_signed
        else:
            name, compare = for_unsigned, builder.icmp_unsigned
        return compare(name, left, right) if compares else getattr(builder, name)(left, right)

    extending.type_callable(function)(type_of)
    for operands in (LanesType,) * 2, (LanesType, types.Number), (types.Number, LanesType):
        extending.lower_builtin(function, *operands)(lower)


for _name, *_instructions in (
    ("add", "fadd", "add", "add"),
    ("sub", "fsub", "sub", "sub"),
    ("mul", "fmul", "mul", "mul"),
    ("truediv", "fdiv", "sdiv", "udiv"),
    ("and", "and_", "and_", "and_"),
    ("or", "or_", "or_", "or_"),
    ("xor", "xor", "xor", "xor"),
    ("lshift", "shl", "shl", "shl"),
    ("rshift", "ashr", "ashr", "lshr"),
):
    _define_operator(getattr(operator, f"__{_name}__"), *_instructions)
    _define_operator(getattr(operator, f"__i{_name}__"), *_instructions)

for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_operator(getattr(operator, _name), _symbol, _symbol, _symbol)
