"""A small builder for Numba intrinsics that operate on SIMD vectors of 16 floats.

Numba's auto-vectorizer cannot keep a block of rows in registers. These intrinsics emit portable LLVM vector
code, which compiles to AVX-512, AVX2, SSE or NEON. They dereference raw addresses without bounds checks.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

SIMD_WIDTH = 16
VECTOR_BYTES = 4 * SIMD_WIDTH
"""The size of one SIMD vector, which is also the size of a cache line."""

Int64 = Any
"""An address or a count, as a 64-bit `ir.Value`."""

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_FLOAT, SIMD_WIDTH)


@dataclass(frozen=True)
class SimdVector:
    """An LLVM vector value. Its operators emit instructions through `builder`."""

    builder: Any
    value: Any

    def __add__(self, other: "SimdVector | float") -> "SimdVector":
        return self._emit_operation(self.builder.fadd, other)

    def __sub__(self, other: "SimdVector | float") -> "SimdVector":
        return self._emit_operation(self.builder.fsub, other)

    def __mul__(self, other: "SimdVector | float") -> "SimdVector":
        return self._emit_operation(self.builder.fmul, other)

    def __truediv__(self, other: "SimdVector | float") -> "SimdVector":
        return self._emit_operation(self.builder.fdiv, other)

    def clip_lanes(self, limit: float) -> "SimdVector":
        """Clip each lane to [-limit, limit]. NaN is preserved."""
        builder, value = self.builder, self.value
        for comparison, bound in ((">", _build_constant(limit)), ("<", _build_constant(-limit))):
            value = builder.select(builder.fcmp_ordered(comparison, value, bound), bound, value)
        return SimdVector(builder, value)

    def shuffle_lanes(self, other: "SimdVector", lanes: Sequence[int]) -> "SimdVector":
        """Select `lanes` from the concatenation of this vector and `other`."""
        mask = ir.Constant(ir.VectorType(_INT32, SIMD_WIDTH), list(lanes))
        return SimdVector(self.builder, self.builder.shuffle_vector(self.value, other.value, mask))

    def _emit_operation(self, operation: Any, other: "SimdVector | float") -> "SimdVector":
        operand = other.value if isinstance(other, SimdVector) else _build_constant(other)
        return SimdVector(self.builder, operation(self.value, operand, flags=("contract",)))


@dataclass(frozen=True)
class SimdBuilder:
    """Emits the body of one intrinsic. A memory operand is a base `address` and an element `index`."""

    builder: Any

    def broadcast_constant(self, number: float) -> SimdVector:
        return SimdVector(self.builder, _build_constant(number))

    def load_vector(self, address: Int64, index: Int64 = 0) -> SimdVector:
        pointer = self._get_pointer(_VECTOR, address, index)
        return SimdVector(self.builder, self.builder.load(pointer, align=4))

    def store_vector(self, vector: SimdVector, address: Int64, index: Int64 = 0) -> None:
        self.builder.store(vector.value, self._get_pointer(_VECTOR, address, index), align=4)

    def add_vector(self, vector: SimdVector, address: Int64, index: Int64 = 0) -> None:
        """Add `vector` in place to the vector in memory."""
        self.store_vector(self.load_vector(address, index) + vector, address, index)

    def broadcast_lane(self, address: Int64, index: Int64, lane: int) -> SimdVector:
        """Load one `lane` of a vector in memory into all lanes."""
        builder = self.builder
        first_lane = builder.bitcast(self._get_pointer(_VECTOR, address, index), _FLOAT.as_pointer())
        scalar = builder.load(builder.gep(first_lane, [_INT64(lane)]))
        vector = SimdVector(builder, builder.insert_element(_build_constant(0), scalar, _INT32(0)))
        return vector.shuffle_lanes(vector, [0] * SIMD_WIDTH)

    def load_address(self, addresses: Int64, index: Int64) -> Int64:
        """Load one element of an array of addresses."""
        return self.builder.load(self._get_pointer(_INT64, addresses, index))

    def prefetch_vector(self, address: Int64, index: Int64) -> None:
        pointer = self.builder.bitcast(self._get_pointer(_VECTOR, address, index), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, "llvm.prefetch.p0")
        # The arguments request write access, the highest locality and the data cache.
        self.builder.call(function, [pointer, _INT32(1), _INT32(3), _INT32(1)])

    def allocate_accumulator(self) -> Int64:
        """Return the address of a zeroed vector on the stack, which LLVM promotes to a register."""
        slot = cgutils.alloca_once(self.builder, _VECTOR)
        self.store_vector(self.broadcast_constant(0), slot)
        return slot

    @contextmanager
    def emit_loop(self, count: Int64) -> Iterator[Int64]:
        """Emit the `with` block as the body of a loop over `range(count)`, and yield the loop index."""
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index

    def _get_pointer(self, element_type: Any, address: Int64, index: Int64) -> Any:
        base = (
            self.builder.inttoptr(address, element_type.as_pointer()) if address.type == _INT64 else address
        )
        return self.builder.gep(base, [_INT64(index) if isinstance(index, int) else index])


def define_intrinsic(emit_body: Callable[..., None]) -> Callable[..., None]:
    """Turn `emit_body(simd, *integers)` into a function of `*integers` that Numba code can call.

    An array argument is passed as the address of its data.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = [
            builder.ptrtoint(context.make_array(argument_type)(context, builder, value).data, _INT64)
            if isinstance(argument_type, types.Array)
            else context.cast(builder, value, argument_type, types.int64)
            for argument_type, value in zip(signature.args, arguments, strict=True)
        ]
        emit_body(SimdBuilder(builder), *integers)
        return context.get_dummy_value()

    def resolve_signature(context: Any, *argument_types: Any) -> Any:
        return types.void(*argument_types), generate_code

    resolve_signature.__signature__ = inspect.signature(emit_body)  # type: ignore[attr-defined]
    function: Callable[..., None] = intrinsic(resolve_signature)
    return function


def _build_constant(number: float) -> Any:
    return ir.Constant(_VECTOR, [number] * SIMD_WIDTH)
