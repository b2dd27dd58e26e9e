"""CPU instructions that Numba does not generate from plain loops."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

#: The number of entries that `mask_differences` compares at once.
MASK_WIDTH = 32
_INT32 = ir.IntType(32)


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _define_prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte_pointer = ir.IntType(8).as_pointer()
        llvm_prefetch = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.VoidType(), [byte_pointer, _INT32, _INT32, _INT32]),
            "llvm.prefetch.p0",
        )
        address = builder.bitcast(_get_address(context, builder, array, *args), byte_pointer)
        # The constants mean: for reading, with the highest locality, into the data cache.
        builder.call(llvm_prefetch, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.int64), generate_code


def _define_mask_differences(
    _: Any, first: Any, first_start: Any, second: Any, second_start: Any, bound: Any
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer_type = ir.VectorType(ir.FloatType(), MASK_WIDTH).as_pointer()
        addresses = (
            _get_address(context, builder, first, *args[:2]),
            _get_address(context, builder, second, *args[2:4]),
        )
        vectors = [
            builder.load(builder.bitcast(address, pointer_type), align=4) for address in addresses
        ]
        bounds = builder.insert_element(vectors[0], args[4], _INT32(0))
        bounds = builder.shuffle_vector(bounds, bounds, ir.VectorType(_INT32, MASK_WIDTH)(None))
        is_within = builder.fcmp_ordered("<=", builder.fsub(*vectors), bounds)
        return builder.zext(builder.bitcast(is_within, ir.IntType(MASK_WIDTH)), ir.IntType(64))

    return types.int64(first, types.int64, second, types.int64, types.float32), generate_code


def _define_find_lowest_bit(_: Any, mask: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate_code


#: `prefetch(array, index)` starts to load an entry into the CPU cache. `index` may be out of range.
prefetch: Any = intrinsic(_define_prefetch)
#: `mask_differences(first, i, second, j, bound)` has bit n set if
#: `first[i + n] - second[j + n] <= bound`. It reads `MASK_WIDTH` float32 entries of each.
mask_differences: Any = intrinsic(_define_mask_differences)
#: `find_lowest_bit(mask)` returns the index of the lowest set bit of a mask that is not zero.
find_lowest_bit: Any = intrinsic(_define_find_lowest_bit)
